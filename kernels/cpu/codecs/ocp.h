// OcpCodec's choice of scales, a lane for each group.
#pragma once

#include "kernels/cpu/codecs/vector_codec.h"
#include "kernels/formats/codecs/ocp.h"

namespace lowbit::LOWBIT_ISA {

struct OcpLanes : OcpCodec {
  static constexpr Fitting kFitting = Fitting::kByLanes;
  using OcpCodec::OcpCodec;

  LOWBIT_INLINE LaneEncoders fit_lanes(int64_t first, const LaneStats& stats,
                                       const QuantizeOptions& options) const {
    if (!has_exponents) return fit_nvfp4_lanes(first, stats.peak(), options);
    const I32 exponents = exponents_for(stats.peak(), options.rounding);
    store_scales(first, exponents);
    const I32 power =
        greater((254 - exponents) << kFloatFractionBits, splat(0x400000));  // 2^-127 is subnormal
    return {true, exponents == 255 ? F32{} : F32(power), F32{}};
  }

 private:
  LOWBIT_INLINE void store_scales(int64_t first, I32 bytes) const {
    if (four_scales == kSwizzledGroups) return narrow_to_u8(first_scale + first, bytes);
    for (int64_t i = 0; i < kLanes; ++i) *scale_of(first + i) = uint8_t(bytes[i]);
  }

  LOWBIT_INLINE I32 exponents_for(F32 peak, Rounding rounding) const {
    if (rounding == Rounding::kRceil) {
      const F32 share = peak * (1 / largest_element());
      return share <= 0x1p-127F ? I32{} : I32((U32(share) + (kBinade - 1)) >> kFloatFractionBits);
    }
    const auto binade = I32((U32(peak) + round_up_margin(rounding)) >> kFloatFractionBits);
    const I32 exponents = greater(binade - binades_of_elements(), I32{});
    return rounding == Rounding::kEven ? (binade == 255 ? binade : exponents) : exponents;
  }

  LOWBIT_INLINE LaneEncoders fit_nvfp4_lanes(int64_t first, F32 peak,
                                             const QuantizeOptions& options) const {
    constexpr Fp8Type kType = fp8_type(Elements::kE4m3);
    constexpr int kDropped = kFloatFractionBits - kType.fraction_bits;
    const float whole = options.tensor_scale > 0 ? options.tensor_scale : stored_tensor_scale();
    if (!(whole > 0) || !is_finite(whole)) return fit_each(first, peak, options);
    // These are normal in E4M3, so rounding them is only dropping bits.
    const auto wanted =
        U32(lesser(greater(peak / 6 / whole, splat(0x1p-6F)), splat(kType.largest)));
    const U32 kept = (wanted + ((1U << (kDropped - 1)) - 1) + (wanted >> kDropped & 1)) >> kDropped;
    store_scales(first, I32(kept) - ((127 - kType.bias) << kType.fraction_bits));
    const F32 multiplier = 1 / whole / F32(kept << kDropped);
    return {!any(multiplier == kInfinity), multiplier, F32{}};
  }

  LaneEncoders fit_each(int64_t first, F32 peak, const QuantizeOptions& options) const {
    LaneEncoders lanes = {true, F32{}, F32{}};
    for (int64_t i = 0; i < kLanes; ++i) {
      const Encoder encoder = fit(first + i, {.low = 0, .high = peak[i]}, options);
      lanes.valid = lanes.valid && encoder.valid;
      lanes.multiplier[i] = encoder.multiplier;
    }
    return lanes;
  }
};

}  // namespace lowbit::LOWBIT_ISA
