// Rounding a step of x in registers, as `Activations` asks.
#pragma once

#include "kernels/formats/fit/activations.h"
#include "kernels/gpu/common/floats.h"

namespace lowbit::gpu {

// Replaces the values by their codes, and gives the scale. Neighbouring threads must have a row's
// neighbouring steps, from the start of an activation block, and the whole wave must call this.
LOWBIT_DEVICE float round_to_int8(Values& x, const Format& weights) {
  float peak = 0;
  LOWBIT_UNROLL
  for (const float value : x) peak = max_or_nan(peak, abs(value));
  peak = combine_lanes(peak, int(activation_block_cols(weights) / kCols),
                       [](float a, float b) { return max_or_nan(a, b); });
  const float scale = int8_block_scale({0, peak, is_nan(peak)});
  const float multiplier = 1 / scale;
  LOWBIT_UNROLL
  for (float& value : x) value = value * multiplier + kRoundingAnchor - kRoundingAnchor;
  return scale;
}

}  // namespace lowbit::gpu
