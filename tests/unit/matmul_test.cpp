// Every matmul kernel, the reference too, against f64 sums over the quantized operands.
#include <span>

#include "tests/unit/walk.h"

namespace support {
namespace {

std::vector<float> rounded_to_int8(const Plain& x) {
  std::vector<float> values = x.values();
  for (int64_t row = 0; row < x.rows; ++row) {
    for (int64_t left = 0; left < x.cols; left += 32) {
      const std::span block(&values[row * x.cols + left], std::min<int64_t>(32, x.cols - left));
      float scale = 0;
      for (const float value : block) scale = std::max(scale, std::abs(value) / 127);
      for (float& value : block) value = scale == 0 ? 0 : std::rint(value * (1 / scale)) * scale;
    }
  }
  return values;
}

void expect_product(const Plain& out, const std::vector<float>& x,
                    const std::vector<float>& weights, const Plain* bias) {
  const int64_t k = out.cols == 0 ? 0 : int64_t(weights.size()) / out.cols;
  for (int64_t m = 0; m < out.rows; ++m) {
    for (int64_t n = 0; n < out.cols; ++n) {
      double exact = bias != nullptr ? bias->get(0, n) : 0;
      double size = std::abs(exact);
      for (int64_t i = 0; i < k; ++i) {
        const double term = double(x[m * k + i]) * weights[n * k + i];
        exact += term;
        size += std::abs(term);
      }
      const double bound = 1e-6 * size + rounding_error(out, exact);
      ASSERT_NEAR(out.get(m, n), exact, bound) << "at [" << m << ", " << n << "]";
    }
  }
  EXPECT_TRUE(out.memory.untouched_outside_rows());
}

class Matmul : public KernelTest {
 protected:
  // Tries each kind of activations, on the weights as they are and prepacked.
  void check(const Case& c, int64_t m) {
    const Quantized source =
        quantized(scalar, normal(LOWBIT_F32, c.rows, c.cols, {}, c.seed), c.format, c.placement);
    const std::vector<float> w = dequantized(scalar, source).values();
    const Plain x = normal(c.dtype, m, c.cols, c.placement, c.seed + 1);
    const Plain bias = normal(int32_t(1 + c.seed / 3 % 3), 1, c.rows, c.placement);
    const bool has_bias = c.seed % 4 != 0;
    const bool is_fp8 = c.format.starts_with("fp8");
    const Quantized x_quantized = quantized(scalar, x, is_fp8 ? c.format : "int8:group=7");
    const std::vector<float> x_values = dequantized(scalar, x_quantized).values();

    for (const Quantized& weights : {source, prepacked(context, source, c.placement)}) {
      const auto check_with = [&](int32_t activations, const std::vector<float>& rounded_x) {
        const Plain out(int32_t(1 + c.seed % 3), m, c.rows, c.placement);
        auto args = matmul_args(x, weights, out, activations);
        if (has_bias) args.bias = bias.dense();
        if (activations == 0) {
          args.x = {};
          args.x_quantized = x_quantized.handle.get();
        }
        if (run(lowbit_matmul, args)) expect_product(out, rounded_x, w, has_bias ? &bias : nullptr);
      };
      check_with(LOWBIT_ACTIVATIONS_FLOAT, x.values());
      check_with(LOWBIT_ACTIVATIONS_INT8, rounded_to_int8(x));
      check_with(0, x_values);
      if (is_fp8) check_with(LOWBIT_ACTIVATIONS_FP8, x_values);
    }
  }

  // Calls visit(weights, activations) for one format of each kind that this kernel takes.
  template <class Visit>
  void for_each_kind(const Plain& weights, Visit visit) {
    for (const std::string format :
         {"int4:group=32", "int4:zeros=yes", "int8", "mx4", "fp8_e4m3"}) {
      const Quantized packed = prepacked(context, quantized(scalar, weights, format));
      visit(packed, LOWBIT_ACTIVATIONS_FLOAT);
      visit(packed, LOWBIT_ACTIVATIONS_INT8);
      if (format == "fp8_e4m3") visit(packed, LOWBIT_ACTIVATIONS_FP8);
    }
  }
};

TEST_P(Matmul, IsRightForEveryFormat) {
  for_each_case(18, [&](const Case& c) { check(c, 1 + c.seed / 16 % 5); });
}

TEST_P(Matmul, IsRightAroundEveryTileAndBlock) {
  uint32_t seed = 0;
  for (const char* format : {"int4:group=32", "int4:group=64,zeros=yes,scale=f32", "fp8_e5m2"}) {
    for (const int64_t m : {0, 1, 2, 3, 4, 5, 7, 13, 17, 67, 133}) {
      for (const int64_t n : {0, 1, 7, 8, 9, 16, 23, 65, 130}) {
        SCOPED_TRACE(std::string(format) + ", M " + std::to_string(m) + ", N " + std::to_string(n));
        ++seed;
        check({format, n, 70, LOWBIT_F32, {seed % 2 * 5, seed % 2}, seed}, m);
      }
    }
  }
  check({"int4:group=32", 150, 4100, LOWBIT_F32, {}, 3}, 6);
}

TEST_P(Matmul, DoesNotSaturateOnTheLargestCodes) {
  constexpr int64_t kK = 1024;
  for (const auto& [format, weight] : {std::pair{"int4:group=row,scale=f32", 7.0F},
                                       {"int4:group=32,zeros=yes,scale=f32", 15.0F},
                                       {"int8:group=row,scale=f32", 127.0F}}) {
    const Quantized source(format, 1, kK);
    std::fill_n(source.memory[0].data(), source.memory[0].bytes(), 0xFF);
    for (int64_t at = 0; at < source.memory[1].bytes(); at += 4) {
      lowbit::store(source.memory[1].data() + at, 1.0F);
    }
    if (source.memory.size() > 2) std::fill_n(source.memory[2].data(), kK / 32, 0);
    const Plain x(LOWBIT_F32, 2, kK);
    for (int64_t i = 0; i < 2 * kK; ++i) x.set(i / kK, i % kK, i < kK ? 127 : -127);
    const Plain out(LOWBIT_F32, 2, 1);
    const Quantized weights = prepacked(context, source);
    if (!run(lowbit_matmul, matmul_args(x, weights, out, LOWBIT_ACTIVATIONS_INT8))) continue;
    EXPECT_EQ(out.values(), (std::vector<float>{127 * weight * kK, -127 * weight * kK})) << format;
  }
}

TEST_P(Matmul, KeepsANaNOrAZeroRowToItself) {
  for_each_kind(normal(LOWBIT_F32, 20, 70), [&](const Quantized& weights, int32_t activations) {
    const Plain x = normal(LOWBIT_F32, 6, 70);
    const Plain expected(LOWBIT_F32, 6, 20);
    if (!run(lowbit_matmul, matmul_args(x, weights, expected, activations))) return;
    x.set(1, 69, lowbit::kNaN);
    for (int64_t col = 0; col < x.cols; ++col) x.set(2, col, 0);
    for (int64_t n = 0; n < expected.cols; ++n) {
      expected.set(1, n, lowbit::kNaN);
      expected.set(2, n, 0);
    }
    const Plain out(LOWBIT_F32, 6, 20);
    run(lowbit_matmul, matmul_args(x, weights, out, activations));
    EXPECT_TRUE(same_values(out, expected));
  });
}

TEST_P(Matmul, GivesARowTheSameBitsInAnyBatch) {
  for_each_kind(normal(LOWBIT_F32, 20, 600), [&](const Quantized& weights, int32_t activations) {
    const Plain alone(LOWBIT_F32, 1, 20);
    if (!run(lowbit_matmul, matmul_args(normal(LOWBIT_F32, 1, 600), weights, alone, activations))) {
      return;
    }
    for (const int64_t m : {2, 17, 256}) {
      const Plain out(LOWBIT_F32, m, 20);
      run(lowbit_matmul, matmul_args(normal(LOWBIT_F32, m, 600), weights, out, activations));
      EXPECT_TRUE(same_values(out, alone));
    }
  });
}

WALK_REGISTRY(Matmul, lowbit::MatmulProblem);

}  // namespace
}  // namespace support
