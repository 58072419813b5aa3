// The library is loaded at run time, so the program builds with a toolkit that lacks it.
#include "bench/gpu/vendor_gemm.h"

#include <dlfcn.h>

#include <numeric>

#include "bench/gpu/product.h"

namespace bench {
namespace {

struct Vendor {
  const char* name;
  std::vector<const char*> files;
  const char* create;
  const char* destroy;
  const char* set_stream;
  const char* set_workspace;
  std::vector<const char*> gemm;  // the first of these that the library has
  int as_it_is;
  int transposed;
  int sums_in_f32;
  int default_algorithm;
};

#ifdef __HIP_PLATFORM_AMD__
// ROCm 6 keeps the plain name for an older GemmEx, with other constants.
const Vendor kVendor = {.name = "hipBLAS",
                        .files = {"libhipblas.so.3", "libhipblas.so.2"},
                        .create = "hipblasCreate",
                        .destroy = "hipblasDestroy",
                        .set_stream = "hipblasSetStream",
                        .set_workspace = "hipblasSetWorkspace",
                        .gemm = {"hipblasGemmEx_v2", "hipblasGemmEx"},
                        .as_it_is = 111,
                        .transposed = 112,
                        .sums_in_f32 = 2,
                        .default_algorithm = 160};
#else
const Vendor kVendor = {.name = "cuBLAS",
#ifdef LOWBIT_ON_SHIM
                        .files = {nullptr},  // the program itself has a stand-in
#else
                        .files = {"libcublas.so.13", "libcublas.so.12"},
#endif
                        .create = "cublasCreate_v2",
                        .destroy = "cublasDestroy_v2",
                        .set_stream = "cublasSetStream_v2",
                        .set_workspace = "cublasSetWorkspace_v2",
                        .gemm = {"cublasGemmEx"},
                        .as_it_is = 0,
                        .transposed = 1,
                        .sums_in_f32 = 68,
                        .default_algorithm = -1};
#endif

constexpr int kF16Type = 2;                    // in both libraries
constexpr int64_t kWorkspaceBytes = 32 << 20;  // what cuBLAS's manual advises for Hopper

template <class... Arguments>
void call(void* function, Arguments... arguments) {
  if (function == nullptr) throw std::runtime_error(std::string(kVendor.name) + " is too old");
  if (const int status = reinterpret_cast<int (*)(Arguments...)>(function)(arguments...))
    throw std::runtime_error(std::string(kVendor.name) + " gave status " + std::to_string(status));
}

void* find_gemm(void* library) {
  for (const char* name : kVendor.gemm) {
    if (void* function = dlsym(library, name)) return function;
  }
  return nullptr;
}

}  // namespace

std::unique_ptr<VendorGemm> VendorGemm::load(const Bench& bench) {
  for (const char* file : kVendor.files) {
    if (void* library = dlopen(file, RTLD_NOW))
      return std::make_unique<VendorGemm>(bench.gpu, library);
  }
  bench.report.add_refusal({std::string(kVendor.name) + " f16", 0, {}}, dlerror());
  return nullptr;
}

VendorGemm::VendorGemm(Gpu& gpu, void* library) : library_(library), gemm_(find_gemm(library)) {
  call(dlsym(library, kVendor.create), &handle_);
  call(dlsym(library, kVendor.set_stream), handle_, static_cast<void*>(gpu.stream()));
  // Without one, a captured call allocates or settles for a slower kernel. Setting the stream
  // forgets it, so this comes second. An older hipBLAS has no such call, and keeps its own.
  if (void* set_workspace = dlsym(library, kVendor.set_workspace))
    call(set_workspace, handle_, gpu.allocate(kWorkspaceBytes), size_t{kWorkspaceBytes});
}

VendorGemm::~VendorGemm() {
  reinterpret_cast<int (*)(void*)>(dlsym(library_, kVendor.destroy))(handle_);
}

// It is column-major, so this is transpose(out) = weights * transpose(x).
void VendorGemm::enqueue(const lowbit_dense& x, const lowbit_dense& weights,
                         const lowbit_dense& out) const {
  const float one = 1;
  const float zero = 0;
  const auto input = [](const void* pointer) { return pointer; };
  const int m = int(out.rows);
  const int n = int(out.cols);
  const int k = int(x.cols);
  call(gemm_, handle_, kVendor.transposed, kVendor.as_it_is, n, m, k, input(&one),
       input(weights.data), kF16Type, k, input(x.data), kF16Type, k, input(&zero), out.data,
       kF16Type, n, kVendor.sums_in_f32, kVendor.default_algorithm);
}

DenseWeights::DenseWeights(const Bench& bench, const VendorGemm& gemm, const Shape& shape)
    : gpu_(bench.gpu),
      gemm_(gemm),
      x_(normal(LOWBIT_F16, kPeriodOfX, shape.k, {}, /*seed=*/2)),
      out_(kPeriodOfX) {
  const Plain period = normal(LOWBIT_F16, std::min(period_of("f16"), shape.n), shape.k);
  const std::vector<float> x = x_.values();
  const std::vector<float> weights = period.values();
  for (int64_t row = 0; row < kPeriodOfX; ++row) {
    const float* first = &x[row * shape.k];
    for (int64_t col = 0; col < period.rows; ++col)
      out_[row].push_back(
          std::inner_product(first, first + shape.k, &weights[col * shape.k], 0.0F));
  }
  copies_.resize(bench.copies_of(shape.n * shape.k * size_of(period.dtype)));
  for (lowbit_dense& copy : copies_) copy = repeated(gpu_, period, shape.n);
}

Entrant DenseWeights::entrant(int64_t m) const {
  const lowbit_dense x = repeated(gpu_, x_, m);
  const lowbit_dense out = gpu_.empty(LOWBIT_F16, m, copies_[0].rows);
  return {std::string(kVendor.name) + " f16",
          Entrant::Role::kBaseline,
          copies_.size(),
          [this, x, out](size_t copy) { gemm_.enqueue(x, copies_[copy], out); },
          {within(kProductTolerance, out, [this](int64_t row) { return out_[row % kPeriodOfX]; })}};
}

}  // namespace bench
