// The first and last steps that every matmul kernel shares.
#pragma once

#include "kernels/codec/activations.h"
#include "kernels/cpu/floats.h"

namespace lowbit::LOWBIT_ISA {

constexpr int64_t kInt8BlockVectors = kInt8Block / kLanes;

struct Int8Block {
  I32 codes[kInt8BlockVectors];
  float scale;
};

// Rounds kInt8Block values. If one is not finite, the scale is NaN and the codes mean nothing.
LOWBIT_INLINE Int8Block round_to_int8(const float* x) {
  F32 peak = {};
  I32 nan = {};
  for (int64_t v = 0; v < kInt8BlockVectors; ++v) {
    const auto values = load<F32>(x + v * kLanes);
    peak = greater(magnitude_of(values), peak);
    nan |= either_is_nan(values, values);
  }
  Int8Block block;
  block.scale = int8_block_scale({.low = 0, .high = greatest_lane(peak), .has_nan = any(nan)});
  const float multiplier = 1 / block.scale;
  for (int64_t v = 0; v < kInt8BlockVectors; ++v) {
    block.codes[v] = round_to_int(load<F32>(x + v * kLanes) * multiplier);
  }
  return block;
}

// A chunk of a row of x, with zeros up to a whole number of int8 blocks.
LOWBIT_INLINE void widen_to_int8_blocks(const Dense& x, int64_t row, int64_t col, int64_t count,
                                        float* to) {
  if (count % kInt8Block != 0) {
    std::memset(to + count / kInt8Block * kInt8Block, 0, kInt8Block * sizeof(float));
  }
  widen_floats(x.dtype, x.at(row, col), count, to);
}

// Adds the bias to `count` sums, which are whole vectors, and writes them from out[m, n] on.
LOWBIT_INLINE void write_sums(const MatmulProblem& p, int64_t m, int64_t n, int64_t count,
                              float* sums) {
  if (p.bias.present()) {
    for (int64_t i = 0; i < count; i += kLanes) {
      alignas(kVectorBytes) float buffer[kLanes];
      const float* bias = floats_of(p.bias, 0, n + i, min(kLanes, count - i), buffer);
      store(sums + i, load<F32>(sums + i) + load<F32>(bias));
    }
  }
  narrow_floats(sums, count, p.out.dtype, p.out.at(m, n));
}

}  // namespace lowbit::LOWBIT_ISA
