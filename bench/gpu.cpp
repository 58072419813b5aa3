// A GPU's kernels beside a device copy and the vendor's GEMM. docs/gpu.md gives the method.
//
//   bench cuda|rocm
#include <dlfcn.h>

#include <cmath>
#include <cstdio>

#include "bench/timing.h"
#include "tests/gpu/device.h"

namespace bench {
namespace {

using namespace support;

constexpr int64_t kStreamedBytes = 512 << 20;  // far more than any L2
constexpr int64_t kBag = 40;

using Enqueue = std::function<void(size_t copy)>;

// Seconds for one call of each. A turn is a graph of `calls`, so that launching is not what is
// timed.
std::vector<double> seconds_of(const Gpu& gpu, size_t calls, const std::vector<Enqueue>& rivals) {
  std::vector<Contender> contenders;
  for (const Enqueue& enqueue : rivals) {
    enqueue(0);  // a vendor's library sets itself up in its first call
    gpu.synchronize();
    const auto graph = gpu.capture([&] {
      for (size_t call = 0; call < calls; ++call) enqueue(call);
    });
    contenders.emplace_back([&gpu, graph](size_t /*call*/) {
      MUST(GraphLaunch, graph.get(), gpu.stream());
      MUST(StreamSynchronize, gpu.stream());
    });
  }
  std::vector<double> seconds;
  for (const Timing& timing : time_in_turns(contenders, 0.1))
    seconds.push_back(timing.median() / double(calls));
  gpu.synchronize();
  return seconds;
}

// Bytes read and written in a second.
double copy_bandwidth(Gpu& gpu) {
  void* from = gpu.allocate(kStreamedBytes);
  void* to = gpu.allocate(kStreamedBytes);
  const Enqueue copy = [&](size_t /*copy*/) {
    MUST(MemcpyAsync, to, from, kStreamedBytes, RUNTIME(MemcpyDefault), gpu.stream());
  };
  return 2 * double(kStreamedBytes) / seconds_of(gpu, 4, {copy})[0];
}

// Random rows, repeated.
lowbit_dense random_on(Gpu& gpu, int32_t dtype, int64_t rows, int64_t cols) {
  const lowbit_dense all = gpu.empty(dtype, rows, cols);
  const Plain some = normal(dtype, std::min<int64_t>(rows, 61), cols);
  gpu.copy(all.data, some.memory.data(), some.memory.bytes());
  for (auto done = uint64_t(some.memory.bytes()); done < all.bytes; done *= 2) {
    gpu.copy(static_cast<char*>(all.data) + done, all.data,
             int64_t(std::min(done, all.bytes - done)));
  }
  return all;
}

struct Table {
  const lowbit_tensor* tensor;
  int64_t bytes = 0;
  lowbit_quantize_args quantize = sized<lowbit_quantize_args>();

  Table(Gpu& gpu, const char* format, const lowbit_dense& x) {
    tensor = gpu.empty(format, x.rows, x.cols, bytes);
    quantize.x = x;
    quantize.out = tensor;
    quantize.exec = &gpu.exec();
    must(lowbit_quantize, gpu.context(), &quantize);
  }
};

void time_codecs(const std::string& vendor, double bandwidth, const char* format, int64_t cols) {
  Gpu gpu(vendor);
  const int64_t rows = kStreamedBytes / 2 / cols;
  const lowbit_dense x = random_on(gpu, LOWBIT_F16, rows, cols);
  const Table table(gpu, format, x);
  const lowbit_dense out = gpu.empty(LOWBIT_F16, rows, cols);
  std::vector<int64_t> picks(rows / kBag * kBag);
  std::mt19937 random(1);
  for (int64_t& row : picks) row = int64_t(random() % rows);
  std::vector<int64_t> starts;
  for (int64_t start = 0; start <= std::ssize(picks); start += kBag) starts.push_back(start);

  const lowbit_dequantize_args dequantize = {sizeof dequantize, table.tensor, out, &gpu.exec()};
  auto lookup = sized<lowbit_embedding_args>();
  lookup.table = table.tensor;
  lookup.indices = gpu.upload(index_list(picks, LOWBIT_I32));
  lookup.out = out;
  lookup.out.rows = std::ssize(picks);
  lookup.exec = &gpu.exec();
  const lowbit_feature feature = {table.tensor, {}, 0, 0, 0};
  auto bags = sized<lowbit_embedding_bag_args>();
  bags.features = &feature;
  bags.feature_count = 1;
  bags.indices = lookup.indices;
  bags.offsets = gpu.upload(index_list(starts));
  bags.out = out;
  bags.out.rows = std::ssize(starts) - 1;
  bags.exec = &gpu.exec();
  const auto seconds =
      seconds_of(gpu, 2,
                 {[&](size_t) { must(lowbit_quantize, gpu.context(), &table.quantize); },
                  [&](size_t) { must(lowbit_dequantize, gpu.context(), &dequantize); },
                  [&](size_t) { must(lowbit_embedding, gpu.context(), &lookup); },
                  [&](size_t) { must(lowbit_embedding_bag, gpu.context(), &bags); }});
  std::printf("| %s | %d |", format, int(cols));
  for (size_t i = 0; i < seconds.size(); ++i) {
    const auto moved = double(table.bytes) + double(kStreamedBytes) / (i == 3 ? kBag : 1);
    std::printf(" %.0f us, %.0f%% |", seconds[i] * 1e6, 100 * moved / seconds[i] / bandwidth);
  }
  std::printf("\n");
}

// cuBLAS or hipBLAS, if it is installed. Their f16 GEMMs differ only in names and constants.
class VendorGemm {
 public:
  VendorGemm(const Gpu& gpu, bool is_rocm)
      : prefix_(is_rocm ? "hipblas" : "cublas"), plain_(is_rocm ? 111 : 0) {
    for (const char* version : {"", ".13", ".12"}) {
      if (library_ == nullptr)
        library_ = dlopen(("lib" + prefix_ + ".so" + version).c_str(), RTLD_NOW);
    }
    if (library_ == nullptr) return;
    call(is_rocm ? "Create" : "Create_v2", &handle_);
    call(is_rocm ? "SetStream" : "SetStream_v2", handle_, gpu.stream());
  }

  bool is_present() const { return handle_ != nullptr; }

  void multiply(const lowbit_dense& x, const lowbit_dense& weights, const lowbit_dense& out) const {
    const uint16_t one = 0x3C00;
    const uint16_t zero = 0;
    call("Hgemm", handle_, plain_ + 1, plain_, int(out.cols), int(out.rows), int(x.cols), &one,
         weights.data, int(x.cols), x.data, int(x.cols), &zero, out.data, int(out.cols));
  }

 private:
  template <class... Arguments>
  void call(const char* name, Arguments... arguments) const {
    const auto function =
        reinterpret_cast<int (*)(Arguments...)>(dlsym(library_, (prefix_ + name).c_str()));
    if (function == nullptr || function(arguments...) != 0)
      throw std::runtime_error(prefix_ + name + " failed");
  }

  std::string prefix_;
  int plain_;  // "not transposed"; transposed is the next
  void* library_ = nullptr;
  void* handle_ = nullptr;
};

void time_gemm(const std::string& vendor, double bandwidth, const char* format, int64_t n,
               int64_t k) {
  Gpu gpu(vendor);
  gpu.give_workspace(256 << 20);
  const VendorGemm vendor_gemm(gpu, vendor == "rocm");
  const size_t copies = std::max<size_t>(kStreamedBytes / (n * k), 2);
  std::vector<lowbit_dense> halves;
  std::vector<Table> tables;
  tables.reserve(copies);
  for (size_t i = 0; i < copies; ++i)
    tables.emplace_back(gpu, format, halves.emplace_back(random_on(gpu, LOWBIT_F16, n, k)));
  lowbit_exec forced = gpu.exec();
  forced.kernel = "matmul.cublaslt.cuda";
  for (const int64_t m : {1, 16, 64, 128, 1024}) {
    auto args = sized<lowbit_matmul_args>();
    args.x = random_on(gpu, LOWBIT_F16, m, k);
    args.out = gpu.empty(LOWBIT_F16, m, n);
    args.activations = std::string(format).starts_with("fp8") ? LOWBIT_ACTIVATIONS_FP8 : 0;
    const auto with = [&](const lowbit_exec* exec, size_t copy) {
      args.exec = exec;
      args.weights = tables[copy].tensor;
      return &args;
    };
    std::vector<Enqueue> rivals = {
        [&](size_t i) { must(lowbit_matmul, gpu.context(), with(&gpu.exec(), i)); }};
    if (vendor_gemm.is_present())
      rivals.emplace_back([&](size_t i) { vendor_gemm.multiply(args.x, halves[i], args.out); });
    auto plan = sized<lowbit_plan>();
    const bool has_lt =
        lowbit_matmul_query(gpu.context(), with(&forced, 0), &plan, nullptr) == LOWBIT_OK;
    if (has_lt)
      rivals.emplace_back([&](size_t i) { must(lowbit_matmul, gpu.context(), with(&forced, i)); });
    must(lowbit_matmul_query, gpu.context(), with(&gpu.exec(), 0), &plan);
    const auto seconds = seconds_of(gpu, copies, rivals);
    std::printf("| %s | %d x %d | %d | %.1f | %.0f%% | %.2fx | %.2fx | %s |\n", format, int(n),
                int(k), int(m), seconds[0] * 1e6,
                100 * double(tables[0].bytes) / seconds[0] / bandwidth,
                vendor_gemm.is_present() ? seconds[1] / seconds[0] : NAN,
                has_lt ? seconds.back() / seconds[0] : NAN, plan.kernel);
  }
}

void time_all(const std::string& vendor) {
  const double bandwidth = [&] {
    Gpu gpu(vendor);
    return copy_bandwidth(gpu);
  }();
  std::printf("\nA device copy moves %.0f GB/s. Shares are of that; floats are f16.\n\n",
              bandwidth / 1e9);
  std::printf(
      "| format | columns | quantize | dequantize | lookup | bags of 40 "
      "|\n|---|---|---|---|---|---|\n");
  for (const char* format : {"fbgemm:params=front,align=16", "fbgemm:bits=8", "torchao:group=32",
                             "mx4", "deepspeed:bits=4", "fp8_e4m3"}) {
    for (const int64_t cols : {128, 4096}) time_codecs(vendor, bandwidth, format, cols);
  }
  time_codecs(vendor, bandwidth, "mx4", 4081);
  std::printf(
      "\n| weights | N x K | M | us | of the copy | against f16 GEMM | against cuBLASLt FP8 | "
      "kernel |\n|---|---|---|---|---|---|---|---|\n");
  for (const char* format : {"fp8_e4m3", "fp8_e4m3fnuz", "int4"}) {
    for (const auto& [n, k] : {std::pair{1280, 8192}, {7168, 8192}, {16384, 16384}})
      time_gemm(vendor, bandwidth, format, n, k);
  }
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  try {
    bench::time_all(argc > 1 ? argv[1] : "cuda");
  } catch (const std::exception& failure) {
    std::fprintf(stderr, "bench: %s\n", failure.what());
    return 1;
  }
}
