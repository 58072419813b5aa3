// int4 weights with float activations, beside oneDNN. docs/performance.md gives the method.
//
//   float_matmul [threads]
#include <cmath>
#include <cstdio>
#include <cstdlib>

#include "bench/onednn_peer.h"
#include "bench/timing.h"
#include "tests/support/operands.h"

namespace bench {
namespace {

using namespace support;

constexpr int64_t kN = 4096;
constexpr int64_t kK = 4096;
constexpr size_t kCopies = 56;  // 500 MB for each side; far more than any last-level cache
constexpr double kSecondsPerCell = 1.5;

void check_product(const std::string& who, const float* found, const Plain& x,
                   const std::vector<float>& weights) {
  const std::vector<float> values = x.values();
  double error = 0;
  double size = 0;
  for (int64_t m = 0; m < x.rows; ++m) {
    for (int64_t n = m % 17; n < kN; n += 17) {
      double exact = 0;
      for (int64_t k = 0; k < kK; ++k) exact += double(values[m * kK + k]) * weights[n * kK + k];
      error += std::pow(found[m * kN + n] - exact, 2);
      size += exact * exact;
    }
  }
  if (!(std::sqrt(error / size) < 0.01)) throw std::runtime_error(who + " is wrong");
}

void compare(int threads) {
  const Context context = make_context(threads);
  const Plain weights = normal(LOWBIT_F32, kN, kK);
  const Quantized source = quantized(context, weights, "int4:group=32");
  const std::vector<float> our_values = dequantized(context, source).values();
  std::vector<Quantized> ours;
  ours.reserve(kCopies);
  for (size_t i = 0; i < kCopies; ++i) ours.push_back(prepacked(context, source));
  const auto peer = make_onednn_peer({weights.values(), kN, kK}, kCopies);

  std::printf("\nf32 times int4, %d x %d, threads: %d\n\n", int(kN), int(kK), threads);
  std::printf("| M | lowbit ms | %s ms | ratio |\n|---|---|---|---|\n", peer->name().c_str());
  for (const int64_t m : {1, 4, 16, 128}) {
    const Plain x = normal(LOWBIT_F32, m, kK, {}, 2);
    const Plain y(LOWBIT_F32, m, kN);
    auto args = matmul_args(x, ours[0], y, LOWBIT_ACTIVATIONS_FLOAT);
    peer->plan(x.values(), m, threads);

    // A peer's threads spin for some milliseconds after a call. Long turns keep that from counting.
    const auto timings = time_in_turns({[&](size_t call) {
                                          args.weights = ours[call % kCopies].handle.get();
                                          must(lowbit_matmul, context.get(), &args);
                                        },
                                        [&](size_t call) { peer->multiply(call); }},
                                       kSecondsPerCell * threads, threads > 1 ? 0.05 : 0);
    check_product("lowbit", y.values().data(), x, our_values);
    check_product(peer->name(), peer->multiply(0), x, peer->dequantized());
    std::printf("| %d | %.2f | %.2f | %.2fx |\n", int(m), timings[0].median() * 1e3,
                timings[1].median() * 1e3, timings[1].median() / timings[0].median());
  }
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  try {
    bench::compare(argc > 1 ? std::stoi(argv[1]) : 1);
  } catch (const std::exception& failure) {
    std::fprintf(stderr, "float_matmul: %s\n", failure.what());
    return 1;
  }
}
