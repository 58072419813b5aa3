// GroupStats of runs of values.
#pragma once

#include "kernels/cpu/floats.h"

namespace lowbit::LOWBIT_ISA {

// Reads x[0, count) and nothing more.
LOWBIT_INLINE GroupStats stats_of(const float* x, int64_t count) {
  GroupStats stats;
  if (count < kLanes) {
    for (int64_t i = 0; i < count; ++i) stats.add(x[i]);
    return stats;
  }
  F32 low = splat(kInfinity);
  F32 high = splat(-kInfinity);
  I32 nan = {};
  const auto add = [&](F32 a, F32 b) {
    low = lesser(b, lesser(a, low));
    high = greater(b, greater(a, high));
    nan |= either_is_nan(a, b);
  };
  int64_t i = 0;
  for (; i + 2 * kLanes <= count; i += 2 * kLanes) add(load<F32>(x + i), load<F32>(x + i + kLanes));
  // Seeing a value twice does no harm, so the last vectors overlap the ones before.
  if (i < count) add(load<F32>(x + min(i, count - kLanes)), load<F32>(x + count - kLanes));

  stats = {.low = -greatest_lane(-low), .high = greatest_lane(high), .has_nan = any(nan)};
  if (stats.low == 0 || stats.high == 0) {  // the lanes have lost track of which zero came first
    while (*x != 0) ++x;
    if (stats.low == 0) stats.low = *x;
    if (stats.high == 0) stats.high = *x;
  }
  return stats;
}

// For columns [begin, end) of a row, of any length and dtype.
GroupStats stats_of(const Dense& x, int64_t row, int64_t begin, int64_t end);

float mean_magnitude_of(const Dense& x, int64_t row, int64_t begin, int64_t end, float peak);

}  // namespace lowbit::LOWBIT_ISA
