// Large FP8 products through cuBLASLt, which has rowwise scales on Hopper alone. The library is
// loaded if it is there. No other kernel ever runs under its name: if it turns a product
// down, the call fails.
#include <dlfcn.h>

#include "kernels/gpu/common/records.h"
#include "kernels/gpu/matmul/gemm.h"

// clang-format off
#include <cublasLt.h>
// clang-format on

namespace lowbit::gpu {
namespace {

constexpr int64_t kScratchBytes = 32 << 20;  // what its documentation advises for Hopper
constexpr int64_t kScratchAlignment = 256;
constexpr size_t kFirstWithRowScales = 120900;

#define LOWBIT_TEXT(number) #number
#define LOWBIT_LIBRARY_NAME(major) "libcublasLt.so." LOWBIT_TEXT(major)

void* find(const char* name) {
  static void* const library = dlopen(LOWBIT_LIBRARY_NAME(CUBLAS_VER_MAJOR), RTLD_NOW | RTLD_LOCAL);
  return library != nullptr ? dlsym(library, name) : nullptr;
}

// True on success. Descriptors live on the stack, so a call allocates nothing.
#define LOWBIT_LT(name, ...)                                                      \
  [&] {                                                                           \
    static const auto function =                                                  \
        reinterpret_cast<decltype(&cublasLt##name)>(find("cublasLt" #name));      \
    return function != nullptr && function(__VA_ARGS__) == CUBLAS_STATUS_SUCCESS; \
  }()

bool suits(const Matrix& operand) {
  return operand.format.group == kGroupIsRow &&
         has_aligned_rows(operand.data.data, operand.data.stride) &&
         is_aligned(operand.scales.data, kPacketBytes) && operand.scales.stride == sizeof(float);
}

// It is column-major, so this is transpose(out) = weights * transpose(x), with the weights as A.
bool multiply(const MatmulProblem& p, const Matrix& x, const Dense& out, const Launch& launch,
              uint8_t* scratch) {
  const auto handle = static_cast<cublasLtHandle_t>(launch.gpu.vendor_gemm);
  cublasLtMatmulDescOpaque_t product;
  const auto set = [&](cublasLtMatmulDescAttributes_t attribute, auto value) {
    return LOWBIT_LT(MatmulDescSetAttribute, &product, attribute, static_cast<const void*>(&value),
                     sizeof value);
  };
  const auto lay_out = [](cublasLtMatrixLayoutOpaque_t& layout, cudaDataType type, int64_t rows,
                          int64_t cols, int64_t leading) {
    return LOWBIT_LT(MatrixLayoutInit_internal, &layout, sizeof layout, type, rows, cols, leading);
  };
  const cudaDataType out_type = out.dtype == DType::kF32   ? CUDA_R_32F
                                : out.dtype == DType::kF16 ? CUDA_R_16F
                                                           : CUDA_R_16BF;
  const auto rowwise = int32_t(CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F);
  cublasLtMatrixLayoutOpaque_t a, b, d;
  cublasLtMatmulPreferenceOpaque_t preference;
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    return LOWBIT_LT(MatmulPreferenceSetAttribute, &preference, attribute, &value, sizeof value);
  };
  cublasLtMatmulHeuristicResult_t best;
  int found = 0;
  const float one = 1;
  const float zero = 0;
  return LOWBIT_LT(MatmulDescInit_internal, &product, sizeof product, CUBLAS_COMPUTE_32F,
                   CUDA_R_32F) &&
         set(CUBLASLT_MATMUL_DESC_TRANSA, int32_t(CUBLAS_OP_T)) &&
         set(CUBLASLT_MATMUL_DESC_A_SCALE_MODE, rowwise) &&
         set(CUBLASLT_MATMUL_DESC_B_SCALE_MODE, rowwise) &&
         set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, p.weights.scales.data) &&
         set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, x.scales.data) &&
         lay_out(a, CUDA_R_8F_E4M3, p.k(), p.n(), p.weights.data.stride) &&
         lay_out(b, CUDA_R_8F_E4M3, p.k(), p.m(), x.data.stride) &&
         lay_out(d, out_type, p.n(), p.m(), out.stride / size_of(out.dtype)) &&
         LOWBIT_LT(MatmulPreferenceInit_internal, &preference, sizeof preference) &&
         prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{kScratchBytes}) &&
         prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, uint32_t{kPacketBytes}) &&
         prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, uint32_t{kPacketBytes}) &&
         prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, uint32_t{kPacketBytes}) &&
         prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, uint32_t{kPacketBytes}) &&
         LOWBIT_LT(MatmulAlgoGetHeuristic, handle, &product, &a, &b, &d, &d, &preference, 1, &best,
                   &found) &&
         found > 0 &&
         LOWBIT_LT(Matmul, handle, &product, &one, p.weights.data.data, &a, x.data.data, &b, &zero,
                   out.data, &d, out.data, &d, &best.algo, scratch, kScratchBytes,
                   static_cast<cudaStream_t>(launch.stream));
}

// Its sums go through the workspace if there is a bias, which it would round to 16 bits, or if
// out's rows are not aligned. The size must not depend on out's address, which a query may lack.
bool writes_to_workspace(const MatmulProblem& p) {
  return p.bias.present() || p.out.stride % kPacketBytes != 0;
}

int64_t sum_bytes(const MatmulProblem& p) {
  return writes_to_workspace(p) ? p.m() * p.n() * int64_t{sizeof(float)} : 0;
}

struct FinishSums : PlainBlocks {
  Output output;
  const float* sums;

  LOWBIT_DEVICE void operator()(int64_t block) const {
    const auto [m, n] = divide(thread_of(block), output.out.cols);
    if (m < output.out.rows) output.finish(m, n, sums[thread_of(block)]);
  }
};

const char* why_not(const MatmulProblem& p) {
  if (const char* reason = why_not_rowwise_fp8(p)) return reason;
  if (p.weights.format.elements != Elements::kE4m3) return "the type is not fp8_e4m3";
  const bool aligned = p.k() > 0 && p.k() % kPacketBytes == 0 && p.n() % kPacketBytes == 0 &&
                       suits(p.weights) &&
                       (p.activations == Activations::kFp8 || suits(p.x_quantized)) &&
                       (writes_to_workspace(p) || is_aligned(p.out.data, kPacketBytes));
  return aligned ? nullptr
                 : "N, K and the operands are not all aligned to 16, with a scale for each row";
}

Schedule schedule(const MatmulProblem& p) {
  const double flops = 2 * element_count(p.out) * double(p.k());
  const double handicap =
      p.m() <= 64 ? 1e9 : 0;  // small batches are what lowbit's own tiles are for
  const double quantizing = fp8_x_bytes(p) > 0 ? nanoseconds_to_move(double(fp8_x_bytes(p))) : 0;
  const double multiplying =
      max(nanoseconds_to_move(double(p.n()) * double(p.k())), flops / 1300e3);
  return {.run = {1, handicap + quantizing + multiplying},
          .workspace_bytes = fp8_x_bytes(p) + sum_bytes(p) + kScratchAlignment + kScratchBytes};
}

const char* run(const MatmulProblem& p, const Launch& launch) {
  if (p.m() == 0 || p.n() == 0) return nullptr;
  Queue queue(launch);
  const Matrix x = quantized_x(p, queue);
  if (queue.failure() != nullptr) return queue.failure();
  uint8_t* sums = launch.workspace + fp8_x_bytes(p);
  uint8_t* scratch = sums + sum_bytes(p);
  scratch += -reinterpret_cast<uintptr_t>(scratch) % kScratchAlignment;
  const Dense in_workspace = {sums, DType::kF32, p.m(), p.n(), 4 * p.n()};
  if (!multiply(p, x, writes_to_workspace(p) ? in_workspace : p.out, launch, scratch)) {
    return "cuBLASLt turned the product down; force another kernel, or tune";
  }
  if (!writes_to_workspace(p)) return nullptr;
  const Output output = {p.out, p.bias, {}, {}, 1, p.k(), nullptr, nullptr, 0};
  const FinishSums body = {{}, output, reinterpret_cast<const float*>(sums)};
  return queue.run(body, ceil_div(p.m() * p.n(), kThreads)).failure();
}

}  // namespace

void open_cublas_lt(int major, Gpu& gpu) {
  cublasLtHandle_t handle = nullptr;
  // The process may hold an older copy of the library already, such as PyTorch's.
  const auto version = reinterpret_cast<decltype(&cublasLtGetVersion)>(
      major == 9 ? find("cublasLtGetVersion") : nullptr);
  if (version == nullptr || version() < kFirstWithRowScales || !LOWBIT_LT(Create, &handle)) return;
  gpu.vendor_gemm = handle;
  gpu.isas |= kVendorGemm;
}

void close_cublas_lt(const Gpu& gpu) {
  if (gpu.vendor_gemm != nullptr)
    LOWBIT_LT(Destroy, static_cast<cublasLtHandle_t>(gpu.vendor_gemm));
}

constinit Kernel<MatmulProblem> kMatmulCublasLt = {.name = "matmul.cublaslt.cuda",
                                                   .needs = kVendorGemm,
                                                   .why_not = why_not,
                                                   .schedule = schedule,
                                                   .launch = run};

}  // namespace lowbit::gpu
