// FP8 elements two at a time, in one instruction where the chip has it.
#pragma once

#include "kernels/formats/elements/fp8.h"
#include "kernels/gpu/common/bytes.h"

namespace lowbit::gpu {

// The two elements in one half of a word, as f16, which holds them exactly. The multiply makes up
// for the exponent's different bias, and leaves no subnormal for a matrix core to flush.
template <Elements Type>
LOWBIT_DEVICE uint32_t widen_fp8_pair(uint32_t word, int half) {
  constexpr Fp8Type kType = fp8_type(Type);
  if (Type == Elements::kE4m3 ? kWidensE4m3 : Type == Elements::kE4m3Fnuz && kWidensE4m3Fnuz) {
    return widen_native_fp8(uint16_t(word >> 16 * half));
  }
  const uint32_t high = pick_bytes(word, 0, half == 0 ? 0x1404 : 0x3424);
  if (kType.has_infinity) return high;
  constexpr uint32_t kSigns = 0x8000 * kEachHalf;
  constexpr uint32_t kFields = 0x3F80 * kEachHalf;
  const uint32_t fields = high >> 1 & kFields;
  // Bit 14 of each half: all fields are ones, or for FNUZ none are and the sign is.
  const uint32_t nan =
      (kType.has_negative_zero() ? fields + 0x80 * kEachHalf : ~(fields + kFields) & high >> 1) &
      0x4000 * kEachHalf;
  constexpr uint32_t kFactor = uint32_t(30 - kType.bias) * 0x400 * kEachHalf;
  // Adding -0 changes nothing, not even a -0.
  return fma_pairs<DType::kF16>((high & kSigns) | fields | (nan - (nan >> 5)) | nan, kFactor,
                                kSigns);
}

// to_fp8() with no branch. The adder rounds, when given a power of two whose last place is the
// type's at this magnitude. Then one multiply moves the exponent to the type's bias.
template <Elements Type>
LOWBIT_DEVICE uint32_t round_to_fp8(float value) {
  constexpr Fp8Type kType = fp8_type(Type);
  constexpr int kDropped = kFloatFractionBits - kType.fraction_bits;
  constexpr uint32_t kLeastNormal = uint32_t(128 - kType.bias) << kFloatFractionBits;
  const float magnitude = min_number(abs(value), kType.largest);
  const uint32_t binade = max(bits_of(magnitude) & 0x7F800000U, kLeastNormal);
  const float anchor = float_of(binade + (kDropped << kFloatFractionBits));
  const float rebiased = (magnitude + anchor - anchor) * float_of(kType.bias << kFloatFractionBits);
  const uint32_t fields = bits_of(rebiased) >> kDropped;
  const uint32_t sign = kType.has_negative_zero() || fields != 0 ? bits_of(value) >> 31 << 7 : 0;
  return is_nan(value) ? kType.nan : sign | fields;
}

// In the low half of the word.
template <Elements Type>
LOWBIT_DEVICE uint32_t round_fp8_pair(float low, float high) {
  if (Type == Elements::kE4m3 && kRoundsE4m3) return round_e4m3_pair(low, high);
  return round_to_fp8<Type>(low) | round_to_fp8<Type>(high) << 8;
}

}  // namespace lowbit::gpu
