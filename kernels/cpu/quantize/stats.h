// The GroupStats of values, a vector at a time.
#pragma once

#include "kernels/cpu/simd/floats.h"

namespace lowbit::LOWBIT_ISA {

// Reads x[0, count) and nothing more.
GroupStats stats_of(const float* x, int64_t count);

// The stats of kLanes groups that follow each other, a lane for each.
struct LaneStats {
  F32 low;
  F32 high;
  bool finite;  // if not, the others mean nothing

  LOWBIT_INLINE GroupStats of(int64_t lane) const { return {low[lane], high[lane]}; }
  LOWBIT_INLINE F32 peak() const { return greater(magnitude_of(low), magnitude_of(high)); }
};

// For groups of 16, 32 or 64 columns.
LaneStats lane_stats_of(const float* x, int64_t group_cols);

// For columns [begin, end) of a row, of any length and dtype.
GroupStats stats_of(const Dense& x, int64_t row, int64_t begin, int64_t end);

float mean_magnitude_of(const Dense& x, int64_t row, int64_t begin, int64_t end, float peak);

}  // namespace lowbit::LOWBIT_ISA
