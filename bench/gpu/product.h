// One period of a product's operands, and of its result as the CPU gives it.
#pragma once

#include "bench/gpu/bench.h"

namespace bench {

constexpr int64_t kPeriodOfX = 17;

// A kernel may round weights to 16 bits, and its output is rounded too. bf16 needs most of this.
constexpr float kProductTolerance = 1e-2F;

// What multiplies the weights. out has x's dtype.
struct Input {
  const char* name;
  int32_t dtype;
  int32_t activations = 0;
  const char* format = nullptr;  // if x comes quantized
};

constexpr Input kF16Input = {"f16", LOWBIT_F16};
constexpr Input kInt8Input = {"f16 as int8", LOWBIT_F16, LOWBIT_ACTIVATIONS_INT8};
constexpr Input kFp8Input = {"f16 as FP8", LOWBIT_F16, LOWBIT_ACTIVATIONS_FP8};

inline Quantized period_of_weights(const Context& cpu, const char* format, const Shape& shape) {
  return quantized(cpu, normal(LOWBIT_F16, std::min(period_of(format), shape.n), shape.k), format);
}

struct ProductPeriod {
  ProductPeriod(const Context& cpu, const Input& input, const Quantized& weights)
      : x(normal(input.dtype, kPeriodOfX, weights.cols, {}, /*seed=*/2)),
        out(LOWBIT_F32, kPeriodOfX, weights.rows) {
    auto args = matmul_args(x, weights, out, input.activations);
    if (input.format != nullptr) {
      args.x = {};
      args.x_quantized = x_quantized.emplace(quantized(cpu, x, input.format)).handle.get();
    }
    must(lowbit_matmul, cpu.get(), &args);
  }

  // One period of x's row times the weights' rows from `first` on.
  std::vector<float> row(int64_t x_row, int64_t first = 0) const {
    std::vector<float> values(out.cols);
    for (int64_t i = 0; i < out.cols; ++i)
      values[i] = out.get(x_row % kPeriodOfX, (first + i) % out.cols);
    return values;
  }

  Plain x;
  std::optional<Quantized> x_quantized;
  Plain out;
};

inline std::string describe(const char* format, const Shape& shape) {
  return std::string(format) + ", " + std::to_string(shape.n) + " x " + std::to_string(shape.k);
}

}  // namespace bench
