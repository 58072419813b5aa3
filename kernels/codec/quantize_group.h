// Quantizing one group a value at a time: the definition that every faster kernel must match.
#pragma once

#include "kernels/codec/group.h"

namespace lowbit {

// Rows [top, bottom) and columns [left, right) of a plain matrix.
struct Region {
  int64_t top;
  int64_t bottom;
  int64_t left;
  int64_t right;
};

LOWBIT_INLINE GroupStats stats_in(const Dense& x, const Region& region) {
  if (region.left == region.right) return {.low = 0, .high = 0};
  GroupStats stats;
  for (int64_t row = region.top; row < region.bottom; ++row) {
    for (int64_t col = region.left; col < region.right; ++col) stats.add(x.get(row, col));
  }
  return stats;
}

LOWBIT_INLINE float mean_magnitude_in(const Dense& x, const Region& region, float peak) {
  int64_t units = 0;
  for (int64_t col = region.left; col < region.right; ++col) {
    units += int64_t(round_even(abs(x.get(region.top, col)) / peak * kMagnitudeUnits));
  }
  return mean_of_units(units, region.right - region.left, peak);
}

// The band starts at row `top`, and its codes' bytes must start as zero. False if the format cannot
// hold the group.
template <class Codec>
LOWBIT_INLINE bool quantize_group(const Dense& x, const Matrix& out, const QuantizeOptions& options,
                                  int64_t top, int64_t group) {
  const int64_t left = group * out.group_cols;
  const Region region = {top, top + out.group_rows, left, min(left + out.group_cols, out.cols)};
  GroupStats stats = stats_in(x, region);
  if (needs_mean_magnitude(out.format, stats)) {
    stats.mean_magnitude = mean_magnitude_in(x, region, stats.peak());
  }
  const Encoder encoder = Codec(out, top).fit(group, stats, options);
  if (!encoder.valid) return false;
  for (int64_t row = top; row < region.bottom; ++row) {
    const Codec codec(out, row);
    for (int64_t col = region.left; col < region.right; ++col) {
      codec.set_code(col, codec.encode(x.get(row, col), encoder));
    }
  }
  return true;
}

}  // namespace lowbit
