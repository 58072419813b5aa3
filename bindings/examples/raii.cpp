// Quantizes, looks up and multiplies through the C++ wrapper.
#include <cstdio>
#include <lowbit/lowbit.hpp>

int main() try {
  constexpr int kN = 4;
  constexpr int kK = 32;
  std::vector<float> weights(kN * kK);
  for (int n = 0; n < kN; ++n) {
    for (int k = 0; k < kK; ++k) weights[n * kK + k] = float((n + 1) * (k % 16 - 8));
  }

  const lowbit::Context context;
  const lowbit::Tensor q =
      context.prepack(context.quantize(lowbit::dense(weights, kN, kK), "q4_0"));

  const int32_t indices[] = {2};
  float row[kK] = {};
  context.embedding(q, lowbit::list(indices), lowbit::dense(row, 1, kK));

  const std::vector<float> x(kK, 1);
  float y[kN] = {};
  context.matmul(lowbit::dense(x, 1, kK), q, lowbit::dense(y, 1, kN));
  std::printf("y = %g %g %g %g; row 2 = %g %g ...\n", y[0], y[1], y[2], y[3], row[0], row[1]);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
