// One ggml graph with ggml's own matmul and lookup, and with lowbit's in their place.
//
//   ggml_graph [threads]
#include <cstdio>

#include "bench/timing.h"
#include "tests/support/ggml_model.h"

namespace bench {
namespace {

using namespace support;

constexpr int64_t kWidth = 2048;
constexpr size_t kLayers = 48;  // over 100 MB at 4 bits, so the weights come from memory

void compare(ggml_type type, int threads) {
  const GgmlWeights plain(type, kWidth, kLayers);
  const bool can_repack = type == GGML_TYPE_Q4_0 || type == GGML_TYPE_Q4_K;
  const GgmlWeights best(type, kWidth, kLayers,
                         can_repack ? repack_buffer_type() : ggml_backend_cpu_buffer_type());
  const Ops in_place = make_ops(threads);
  const Ops prepacked = make_ops(threads);
  for (ggml_tensor* matrix : plain.matrices) {
    if (lowbit_ggml_prepack(prepacked.get(), matrix, nullptr) != LOWBIT_OK) throw std::bad_alloc();
  }
  ggml_tensor* table = plain.matrices[0];
  for (const int tokens : {1, 16}) {
    GgmlModel models[] = {{nullptr, table, plain.matrices, tokens, threads},
                          {in_place.get(), table, plain.matrices, tokens, threads},
                          {nullptr, table, best.matrices, tokens, threads},
                          {prepacked.get(), table, plain.matrices, tokens, threads}};
    const std::vector<int32_t> rows(tokens, 5);
    std::vector<Contender> contenders;
    for (GgmlModel& model : models)
      contenders.emplace_back([&](size_t /*call*/) { model.compute(rows); });
    const auto timings = time_in_turns(contenders, 2);
    for (const GgmlModel& model : models) {
      if (!(distance(model.state(), models[0].state()) < 0.02))
        throw std::runtime_error("the graphs disagree");
    }
    std::printf("| %s | %d |", ggml_type_name(type), tokens);
    for (const int theirs : {0, 2}) {
      const double ggml = timings[theirs].median();
      const double ours = timings[theirs + 1].median();
      std::printf(" %.1f | %.2fx |", ours * 1e3, ggml / ours);
    }
    std::printf("\n");
  }
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) try {
  ggml_log_set([](ggml_log_level, const char*, void*) {}, nullptr);
  ggml_cpu_init();
  std::puts("A ggml graph: speed against ggml's\n");
  std::puts("| type | tokens | in place, ms | speed | prepacked, ms | speed |");
  std::puts("|---|---|---|---|---|---|");
  for (const ggml_type type : {GGML_TYPE_Q4_0, GGML_TYPE_Q4_K, GGML_TYPE_Q8_0}) {
    bench::compare(type, argc > 1 ? std::stoi(argv[1]) : 2);
  }
} catch (const std::exception& failure) {
  std::fprintf(stderr, "ggml_graph: %s\n", failure.what());
  return 1;
}
