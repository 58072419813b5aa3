// A ValueSource whose squared errors are weighted by column, for the searches of
// kernels/formats/fit.
#pragma once

#include "kernels/formats/fit/grids.h"

namespace lowbit {

// Adds `count` values to each grid's sums.
using AddResiduals = void (*)(const float* values, const float* weights, int64_t count,
                              const Grids& grids, GridResiduals& residuals);

// Vector is a float, or a vector of them with a lane for each of several grids. A lane's arithmetic
// is the same either way.
template <class Vector>
LOWBIT_INLINE void add_residuals_with(const float* values, const float* weights, int64_t count,
                                      const Grids& grids, GridResiduals& residuals) {
  constexpr int kWidth = sizeof(Vector) / sizeof(float);  // NOLINT(*-sizeof-expression)
  const Vector none = {};
  float midpoints[kLevelCount - 1] = {};
  for (int code = 0; grids.levels != nullptr && code + 1 < kLevelCount; ++code) {
    midpoints[code] = grids.levels->midpoint_above(code);
  }
  for (int first = 0; first < kGrids; first += kWidth) {
    const auto scale = load<Vector>(grids.scale + first);
    const auto base = load<Vector>(grids.base + first);
    const Vector reciprocal = 1 / scale;
    Vector sums[5] = {};
    for (int64_t i = 0; i < count; ++i) {
      const Vector above = values[i] - base;
      const Vector scaled = above * reciprocal;
      Vector q = scaled > none ? scaled : none;
      q = round_small(q < grids.top ? q : none + grids.top);
      if (grids.levels != nullptr) {
        q = none + grids.levels->of[0];
        LOWBIT_UNROLL
        for (int code = 1; code < kLevelCount; ++code) {
          q = scaled > midpoints[code - 1] ? grids.levels->of[code] - none : q;
        }
      }
      const Vector r = above - q * scale;
      const Vector weighted_r = weights[i] * r;
      const Vector weighted_q = weights[i] * q;
      sums[0] += weighted_r * r;
      sums[1] += weighted_r * q;
      sums[2] += weighted_r;
      sums[3] += weighted_q * q;
      sums[4] += weighted_q;
    }
    float lanes[5][kWidth];
    std::memcpy(lanes, sums, sizeof lanes);
    for (int lane = 0; lane < kWidth; ++lane) {
      Residuals<float>& own = residuals[first + lane];
      own = {own.rr + lanes[0][lane], own.rq + lanes[1][lane], own.r + lanes[2][lane],
             own.qq + lanes[3][lane], own.q + lanes[4][lane]};
    }
  }
}

struct WeightedValues : ScalarValues {
  // Some rows of x from `top` on, in aligned f32. Regions lie within them.
  const Dense& floats;
  int64_t top;
  // For each column. A group's have a mean of 1, so that a search may take its size for their sum.
  const float* weights;
  AddResiduals add_residuals;

  void measure(const Region& region, const Grids& grids, GridResiduals& residuals) const {
    for (Residuals<float>& sums : residuals) sums = {};
    for (int64_t row = region.top; row < region.bottom; ++row) {
      const auto* values = reinterpret_cast<const float*>(floats.at(row - top, region.left));
      add_residuals(values, weights + region.left, region.right - region.left, grids, residuals);
    }
  }

  int closest(const Region& region, const Grids& grids) const {
    GridResiduals residuals;
    measure(region, grids, residuals);
    return least_of_grids([&](int i) { return residuals[i].rr; });
  }
};

}  // namespace lowbit
