// Rounding vectors to E2M1.
#pragma once

#include "kernels/cpu/codecs/codes.h"
#include "kernels/formats/elements/e2m1.h"

namespace lowbit::LOWBIT_ISA {

// Every boundary between two magnitudes is a whole number of quarters, so a value's quarters,
// truncated, settle its code if ties go away from zero. Saturated to a byte, they may be 128.
template <class QuartersAt>
LOWBIT_INLINE U8 magnitudes_by_quarters(QuartersAt quarters_at) {
  static constexpr uint8_t kCodeOfQuarters[16] = {0, 1, 1, 2, 2, 3, 3, 4, 4, 4, 5, 5, 5, 5, 6, 6};
  constexpr uint8_t kFirstQuarterOfCode7 = 20;
  const U8 quarters =
      magnitude_of(pack_each_signed([&](int i) { return truncate_to_int(quarters_at(i)); }));
  return look_up(kCodeOfQuarters, lesser(quarters, U8{} + 15)) -
         U8(quarters >= kFirstQuarterOfCode7);
}

// to_e2m1 of x * multiplier. Using the next float toward zero makes a tie go that way.
template <Ties Rule>
LOWBIT_INLINE U8 e2m1_codes(const FourVectors& x, float multiplier) {
  const U8 signs = U8(U16(pack_signs(x)) >> 4) & 8;
  // One multiply will do, unless four times the multiplier would overflow.
  F32 quarters[4];
  if (multiplier < 0x1p126F) {
    for (int i = 0; i < 4; ++i) quarters[i] = x[i] * (4 * multiplier);
  } else {
    for (int i = 0; i < 4; ++i) quarters[i] = x[i] * multiplier * 4.0F;
  }
  const U8 up = magnitudes_by_quarters([&](int i) { return quarters[i]; });
  if constexpr (Rule == Ties::kAway) return signs | up;
  const U8 down = magnitudes_by_quarters([&](int i) { return quarters[i] * 0x1.fffffep-1F; });
  if constexpr (Rule == Ties::kTowardZero) return signs | down;
  return signs | ((up & 1) != 0 ? down : up);
}

}  // namespace lowbit::LOWBIT_ISA
