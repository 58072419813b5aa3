#include "kernels/cpu/quantize/stats.h"

namespace lowbit::LOWBIT_ISA {
namespace {

// GroupStats keeps the first of 0 and -0. A vector minimum does not, so this looks for it.
LOWBIT_INLINE void take_first_zero(const float* x, GroupStats& stats) {
  if (stats.low != 0 && stats.high != 0) return;
  while (*x != 0) ++x;
  if (stats.low == 0) stats.low = *x;
  if (stats.high == 0) stats.high = *x;
}

// Sharing the horizontal steps among the groups makes them three times cheaper.
template <int64_t GroupCols>
LaneStats stats_by_lanes(const float* x) {
  static_assert(GroupCols % (2 * kLanes) == 0 || GroupCols == kLanes);
  F32 low[kLanes];
  F32 high[kLanes];
  I32 nan = {};
#pragma GCC unroll 16
  for (int64_t group = 0; group < kLanes; ++group) {
#pragma GCC unroll 8
    for (int64_t i = 0; i < GroupCols; i += 2 * kLanes) {
      const F32 a = in_register(load<F32>(x + group * GroupCols + i));
      const F32 b = in_register(load<F32>(x + group * GroupCols + (i + kLanes) % GroupCols));
      low[group] = i == 0 ? lesser(a, b) : lesser(lesser(a, b), low[group]);
      high[group] = i == 0 ? greater(a, b) : greater(greater(a, b), high[group]);
      nan = in_register(nan | either_is_nan(a, b));
    }
  }
  LaneStats stats = {combine_lanes_of_each(low, [](F32 a, F32 b) { return lesser(a, b); }),
                     combine_lanes_of_each(high, [](F32 a, F32 b) { return greater(a, b); }),
                     false};
  stats.finite = !any(nan | (stats.low == -kInfinity) | (stats.high == kInfinity));
  if (stats.finite && any((stats.low == 0) | (stats.high == 0))) {
#pragma GCC unroll 1
    for (int64_t group = 0; group < kLanes; ++group) {
      GroupStats one = stats.of(group);
      take_first_zero(x + group * GroupCols, one);
      stats.low[group] = one.low;
      stats.high[group] = one.high;
    }
  }
  return stats;
}

}  // namespace

GroupStats stats_of(const float* x, int64_t count) {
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
  take_first_zero(x, stats);
  return stats;
}

LaneStats lane_stats_of(const float* x, int64_t group_cols) {
  assert(group_cols == 16 || group_cols == 32 || group_cols == 64);
  if (group_cols == 16) return stats_by_lanes<16>(x);
  return group_cols == 32 ? stats_by_lanes<32>(x) : stats_by_lanes<64>(x);
}

GroupStats stats_of(const Dense& x, int64_t row, int64_t begin, int64_t end) {
  GroupStats stats;
  alignas(kVectorBytes) float buffer[kChunk];
  for (int64_t col = begin; col < end; col += kChunk) {
    const int64_t count = min(kChunk, end - col);
    stats.add(stats_of(floats_of(x, row, col, count, buffer), count));
  }
  return stats;
}

float mean_magnitude_of(const Dense& x, int64_t row, int64_t begin, int64_t end, float peak) {
  static_assert(kChunk * int64_t{1 << 20} <= INT32_MAX, "a chunk's units must fit one lane");
  int64_t units = 0;
  alignas(kVectorBytes) float buffer[kChunk];
  for (int64_t col = begin; col < end; col += kChunk) {
    const int64_t count = min(kChunk, end - col);
    const float* values = floats_of(x, row, col, count, buffer);
    I32 sums = {};
    for (int64_t i = 0; i < count; i += kLanes) {
      sums += round_to_int(magnitude_of(load<F32>(values + i)) / peak * kMagnitudeUnits);
    }
    units += sum_of_lanes(sums);
  }
  return mean_of_units(units, end - begin, peak);
}

}  // namespace lowbit::LOWBIT_ISA
