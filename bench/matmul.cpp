// lowbit's int4 matmul beside ggml's q4_0. docs/performance.md gives the method.
//
//   matmul [threads]
#include <cmath>
#include <cstdio>
#include <cstdlib>

#include "bench/ggml_peer.h"
#include "bench/limits.h"
#include "bench/timing.h"
#include "tests/support/operands.h"

namespace bench {
namespace {

using namespace support;

constexpr int64_t kN = 4096;
constexpr int64_t kK = 4096;
constexpr int64_t kStreamedBytes = 512 << 20;  // for each side; far more than any last-level cache
constexpr double kSecondsPerRow = 6;

// Rounding x to int8 alone costs about 0.5%.
void check_product(const char* who, const float* found, const Plain& x,
                   const std::vector<float>& weights) {
  double error = 0;
  double size = 0;
  for (int64_t m = 0; m < x.rows; ++m) {
    for (int64_t n = m % 7; n < kN; n += 7) {
      double exact = 0;
      for (int64_t k = 0; k < kK; ++k) exact += double(x.get(m, k)) * weights[n * kK + k];
      error += std::pow(found[m * kN + n] - exact, 2);
      size += exact * exact;
    }
  }
  if (!(std::sqrt(error / size) < 0.01)) throw std::runtime_error(who + std::string(" is wrong"));
}

void compare(int threads) {
  const Context context = make_context(threads);
  const Plain weights = normal(LOWBIT_F32, kN, kK);
  const Quantized source = quantized(context, weights, "int4:group=32");
  const std::vector<float> our_values = dequantized(context, source).values();
  const int64_t bytes = source.memory[0].bytes() + source.memory[1].bytes();
  const size_t copies = kStreamedBytes / std::max<int64_t>(bytes, 1);

  std::vector<Quantized> ours;
  for (size_t i = 0; i < copies; ++i) ours.push_back(prepacked(context, source));
  GgmlWeights theirs("q4_0", weights.values(), kN, kK, copies, /*repack=*/true);
  const Rows filler(int64_t(copies), bytes);

  std::printf("int4:group=32 against ggml %s q4_0 (%s), %d x %d, threads: %d\n\n",
              GgmlWeights::version().c_str(), theirs.repacked() ? "repacked" : "not repacked",
              int(kN), int(kK), threads);
  std::printf(
      "| M | lowbit ms | ggml ms | ratio | of one core's read rate | of its int8 rate | "
      "kernel |\n|---|---|---|---|---|---|---|\n");
  for (const int64_t m : {1, 4, 16, 128}) {
    const Plain x = normal(LOWBIT_F32, m, kK, {}, 2);
    const Plain y(LOWBIT_F32, m, kN);
    auto args = matmul_args(x, ours[0], y, LOWBIT_ACTIVATIONS_INT8);
    auto plan = sized<lowbit_plan>();
    must(lowbit_matmul_query, context.get(), &args, &plan);
    theirs.plan(x.values(), m, threads);

    const auto timings = time_in_turns(
        {[&](size_t round) {
           args.weights = ours[round % copies].handle.get();
           must(lowbit_matmul, context.get(), &args);
         },
         [&](size_t round) { theirs.multiply(round); },
         [&](size_t round) { read_bytes(filler.row(int64_t(round % copies)), bytes); },
         [&](size_t /*round*/) { multiply_int8(m * kN * kK); }},
        kSecondsPerRow);
    check_product("lowbit", y.values().data(), x, our_values);
    check_product("ggml", theirs.multiply(0), x, theirs.dequantized());

    const double seconds = timings[0].median();
    std::printf("| %d | %.2f | %.2f | %.2fx | %.0f%% of %.1f GB/s | %.0f%% of %.0f GOPS | %s |\n",
                int(m), seconds * 1e3, timings[1].median() * 1e3, timings[1].median() / seconds,
                100 * timings[2].median() / seconds, double(bytes) / timings[2].median() / 1e9,
                100 * timings[3].median() / seconds,
                2 * double(m * kN * kK) / timings[3].median() / 1e9, plan.kernel);
    std::fflush(stdout);
  }
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  try {
    bench::compare(argc > 1 ? std::stoi(argv[1]) : 1);
  } catch (const std::exception& failure) {
    std::fprintf(stderr, "matmul: %s\n", failure.what());
    return 1;
  }
}
