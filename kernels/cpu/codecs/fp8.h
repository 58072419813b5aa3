// Vectors of FP8 elements, for the codec and for matmul's activations.
#pragma once

#include "kernels/codec/fp8.h"
#include "kernels/cpu/codecs/bit_stream.h"
#include "kernels/cpu/floats.h"

namespace lowbit::LOWBIT_ISA {

template <Scheme Type>
using Fp8Tag = std::integral_constant<Scheme, Type>;

template <class Visit>
LOWBIT_INLINE auto with_fp8_type(Scheme scheme, Visit visit) {
  if (scheme == Scheme::kFp8E4m3) return visit(Fp8Tag<Scheme::kFp8E4m3>{});
  if (scheme == Scheme::kFp8E4m3Fnuz) return visit(Fp8Tag<Scheme::kFp8E4m3Fnuz>{});
  return visit(Fp8Tag<Scheme::kFp8E5m2>{});
}

// to_fp8 for a vector.
template <Scheme Type>
LOWBIT_INLINE I32 fp8_codes(F32 x) {
  constexpr Fp8Type kType = fp8_type(Type);
  constexpr int kDropped = kFloatFractionBits - kType.fraction_bits;
  // Add the power of two whose last place is this value's FP8 step. The adder rounds, and leaves
  // the number of steps in the sum's low bits: the fraction, with its leading one if it has one.
  const F32 magnitude = lesser(magnitude_of(x), splat(kType.largest));
  const F32 smallest_normal = splat(float_of(uint32_t(128 - kType.bias) << kFloatFractionBits));
  const U32 binade = U32(greater(magnitude, smallest_normal)) & 0x7F800000U;
  const U32 steps =
      U32(magnitude + F32(binade + (uint32_t{kDropped} << kFloatFractionBits))) & 0xFFU;
  const U32 fields = steps + ((binade - U32(smallest_normal)) >> kDropped);
  U32 sign = U32(x) >> 31 << 7;
  if constexpr (!kType.has_negative_zero()) sign &= U32(I32(fields) > 0);
  return either_is_nan(x, x) ? splat(int32_t{kType.nan}) : I32(fields | sign);
}

// Writes exactly `count` values of element * scale, at most kChunk.
//
// An E5M2 byte is the top of an f16. An E4M3 byte, moved one bit further down, is an f16 that is
// too small by a power of two, subnormals included; only its NaN needs a test.
template <Scheme Type>
LOWBIT_INLINE void decode_fp8(const uint8_t* bytes, int64_t count, float scale, float* out) {
  static constexpr Fp8Type kType = fp8_type(Type);
  constexpr int64_t kStep = kVectorBytes / 2;
  const auto to_halves = [](const uint8_t* from) {
    const auto codes = U16(widen_i8_to_16(from));
    if constexpr (kType.has_infinity) return codes << 8;
    const auto nan = U16(kType.has_negative_zero() ? (codes & 0x7F) == 0x7F : codes == 0xFF80);
    return ((codes << 7) & 0xBF80) | (nan & 0x7E00);
  };
  alignas(kVectorBytes) uint16_t halves[kChunk];
  int64_t i = 0;
  for (; i + kStep <= count; i += kStep) store(halves + i, to_halves(bytes + i));
  if (i < count) {
    uint8_t tail[kVectorBytes] = {};
    copy_short(tail, bytes + i, count - i);
    store(halves + i, to_halves(tail));
  }
  constexpr auto kShortfall = float(1 << (15 - kType.bias));
  fill_floats(out, 0, count, count,
              [&](int64_t at) { return widen_f16(halves + at) * kShortfall * scale; });
}

}  // namespace lowbit::LOWBIT_ISA
