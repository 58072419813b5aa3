// Checks a GPU: that its first ever calls can be captured in a graph, and then every kernel.
//
//   check cuda|rocm [capture|selftest|kernels]
//
// `kernels` only lists them.
#include <cstdio>

#include "tests/gpu/device.h"

namespace support {
namespace {

constexpr int64_t kM = 8;
constexpr int64_t kN = 64;
constexpr int64_t kK = 1024;
constexpr int64_t kFeatures = 16;  // more than one launch's arguments hold

// Quantizes x into a table, and then uses that table in every other operation.
class Pipeline {
 public:
  Pipeline(Gpu& gpu, const char* format)
      : gpu_(gpu),
        values_(gpu.empty(LOWBIT_F16, kN, kK)),
        table_(gpu.empty(format, kN, kK).handle),
        indices_(gpu.upload(index_list({3, 1, 4, 1, 5, 9, 2, 6}))),
        is_fp8_(std::string(format).starts_with("fp8")) {
    std::vector<int64_t> offsets;
    for (int64_t bag = 0; bag <= kFeatures; ++bag) offsets.push_back(bag / 2);
    offsets_ = gpu.upload(index_list(offsets));
    outputs_ = {gpu.empty(LOWBIT_F32, kN, kK), gpu.empty(LOWBIT_F16, kM, kK),
                gpu.empty(LOWBIT_F32, 1, kFeatures * kK), gpu.empty(LOWBIT_BF16, kM, kN)};
  }

  void set_input(uint32_t seed) const {
    const Plain values = normal(LOWBIT_F16, kN, kK, {}, seed);
    gpu_.copy(values_.data, values.memory.data(), values.memory.bytes());
  }

  void enqueue() const {
    auto quantize = args<lowbit_quantize_args>();
    quantize.x = values_;
    quantize.out = table_;
    must(lowbit_quantize, gpu_.context(), &quantize);
    const lowbit_dequantize_args dequantize = {sizeof dequantize, table_, outputs_[0],
                                               &gpu_.exec()};
    must(lowbit_dequantize, gpu_.context(), &dequantize);
    auto embedding = args<lowbit_embedding_args>();
    embedding.table = table_;
    embedding.indices = indices_;
    embedding.out = outputs_[1];
    must(lowbit_embedding, gpu_.context(), &embedding);
    const std::vector<lowbit_feature> features(kFeatures, {table_, {}, 0, 0, 0});
    auto bags = args<lowbit_embedding_bag_args>();
    bags.features = features.data();
    bags.feature_count = kFeatures;
    bags.indices = indices_;
    bags.offsets = offsets_;
    bags.out = outputs_[2];
    must(lowbit_embedding_bag, gpu_.context(), &bags);
    auto matmul = args<lowbit_matmul_args>();
    matmul.x = outputs_[1];
    matmul.weights = table_;
    matmul.activations = is_fp8_ ? LOWBIT_ACTIVATIONS_FP8 : 0;
    matmul.out = outputs_[3];
    must(lowbit_matmul, gpu_.context(), &matmul);
  }

  std::vector<std::vector<uint8_t>> results() const {
    gpu_.synchronize();
    std::vector<std::vector<uint8_t>> all;
    all.reserve(outputs_.size());
    for (const lowbit_dense& output : outputs_) all.push_back(gpu_.download(output));
    return all;
  }

 private:
  template <class Args>
  Args args() const {
    auto args = sized<Args>();
    args.exec = &gpu_.exec();
    return args;
  }

  Gpu& gpu_;
  lowbit_dense values_;
  const lowbit_tensor* table_;
  lowbit_dense indices_;
  lowbit_dense offsets_;
  std::vector<lowbit_dense> outputs_;
  bool is_fp8_;
};

void check_capture(Gpu& gpu, const char* format) {
  const Pipeline pipeline(gpu, format);
  pipeline.set_input(1);
  const auto graph = gpu.capture([&] { pipeline.enqueue(); });
  pipeline.set_input(2);
  MUST(GraphLaunch, graph.get(), gpu.stream());
  const auto replayed = pipeline.results();
  for (const uint32_t seed : {1, 2}) {
    pipeline.set_input(seed);
    pipeline.enqueue();
    const auto direct = pipeline.results();
    for (size_t i = 0; i < direct.size(); ++i) {
      if ((direct[i] == replayed[i]) == (seed == 2)) continue;
      throw std::runtime_error("a replayed graph does not follow its input, with " +
                               std::string(format));
    }
  }
  std::printf("ok    graph capture, %s, %s a workspace\n", format,
              gpu.exec().workspace != nullptr ? "with" : "without");
}

void report(void* untested, const char* kernel, int64_t cases, const char* failure) {
  if (failure != nullptr) std::printf("FAIL  %s\n", failure);
  if (failure == nullptr)
    std::printf("%s  %s, %d cases\n", cases > 0 ? "ok  " : "FAIL", kernel, int(cases));
  if (cases == 0) *static_cast<bool*>(untested) = true;
  std::fflush(stdout);
}

void check(const std::string& vendor, const std::string& part) {
  Gpu gpu(vendor);
  std::printf("%s\n", lowbit_context_device_name(gpu.context()));
  if (part == "kernels") {
    for (int64_t i = 0; const char* kernel = lowbit_context_kernel_name(gpu.context(), i); ++i)
      std::printf("%s\n", kernel);
    return;
  }
  if (part != "selftest") {
    gpu.give_workspace(64 << 20);
    for (const char* format : {"mx4", "fp8_e4m3"}) check_capture(gpu, format);
    gpu.exec().workspace = nullptr;
    gpu.exec().workspace_bytes = 0;
    check_capture(gpu, "int4:group=32");
  }
  if (part == "capture") return;
  bool untested = false;
  const lowbit_selftest_args args = {sizeof args, nullptr, report, &untested};
  must(lowbit_selftest, gpu.context(), &args);
  if (untested) throw std::runtime_error("a kernel took none of the self-test's cases");
}

}  // namespace
}  // namespace support

int main(int argc, char** argv) {
  try {
    support::check(argc > 1 ? argv[1] : "cuda", argc > 2 ? argv[2] : "");
  } catch (const std::exception& failure) {
    std::fprintf(stderr, "check: %s\n", failure.what());
    return 1;
  }
}
