// Vectors of FP8 elements, for the codec and for matmul's activations.
#pragma once

#include "kernels/cpu/codecs/codes.h"
#include "kernels/cpu/simd/floats.h"
#include "kernels/formats/codecs/fp8.h"

namespace lowbit::LOWBIT_ISA {

struct ChunkCodec;

// The part of OCP's codec that is compiled with the other FP8 ones.
const ChunkCodec& mxfp8_chunk_codec(Elements elements);

// What is known of some values. Each allows more than the one before.
enum class Fp8Range { kInRange, kMaySaturate, kMayBeNaN };

// to_fp8 of x times a row's multiplier.
//
// A magnitude is added to the power of two whose last place is its FP8 step. The adder rounds, and
// leaves the number of steps in the sum's low half: the fraction, with its leading one if it has
// one. The high half is the exponent, and one multiply-add of the two halves joins them.
template <Elements Type>
LOWBIT_INLINE U8 fp8_codes(const FourVectors& x, float multiplier, Fp8Range range) {
  static constexpr Fp8Type kType = fp8_type(Type);
  constexpr int kDropped = kFloatFractionBits - kType.fraction_bits;
  constexpr int kShift = 7 - kType.fraction_bits;  // the high half has its exponent at bit 7
  constexpr int kLeastAnchor = 128 - kType.bias + kDropped;
  const auto fields_of = [](auto magnitude_at) {
    const auto joined = [&](int i) {
      const F32 magnitude = magnitude_at(i);
      const I32 anchor = greater((I32(magnitude) & 0x7F800000) + (kDropped << kFloatFractionBits),
                                 splat(kLeastAnchor << kFloatFractionBits));
      return multiply_pairs(I16(magnitude + F32(anchor)), I16(splat(1 << 16 | 1 << kShift)));
    };
    const auto two = [&](int i) {
      return (pack(joined(i), joined(i + 1)) - int16_t{kLeastAnchor << 7}) >> kShift;
    };
    return pack_unsigned(two(0), two(2));
  };
  const auto with_sign = [&](U8 fields) {
    const U8 signs = U8(pack_signs(x)) & 0x80;
    return fields | (kType.has_negative_zero() ? signs : signs & U8(fields != 0));
  };
  const auto scaled_magnitude = [&](int i) { return magnitude_of(x[i]) * multiplier; };
  if (range == Fp8Range::kInRange) return with_sign(fields_of(scaled_magnitude));
  if (range == Fp8Range::kMaySaturate) {
    return with_sign(
        fields_of([&](int i) { return lesser(scaled_magnitude(i), splat(kType.largest)); }));
  }

  F32 scaled[4];
  for (int i = 0; i < 4; ++i) scaled[i] = apply_fp8_multiplier(x[i], multiplier);
  const U8 fields =
      fields_of([&](int i) { return lesser(magnitude_of(scaled[i]), splat(kType.largest)); });
  const I8 nan = pack_each_signed([&](int i) { return either_is_nan(scaled[i], scaled[i]); });
  return nan != 0 ? U8{} + kType.nan : with_sign(fields);
}

// Rounding can leave a row's peak a little past the largest value, but not halfway to the next.
LOWBIT_INLINE bool is_plain_fp8_row(const GroupStats& stats, const QuantizeOptions& options) {
  return stats.finite() && stats.peak() <= options.scale_ub && options.recipe != Recipe::kCuda;
}

// At most kChunk elements, by way of f16.
//
// An E5M2 byte is the top of an f16. An E4M3 byte, moved one bit further down, is an f16 that is
// too small by a power of two, subnormals included; only its NaN needs a test.
template <Elements Type>
class Fp8Chunk {
 public:
  LOWBIT_INLINE Fp8Chunk(const uint8_t* bytes, int64_t count) { widen(bytes, count, halves_); }

  // Writes whole vectors of f16, each of which is its element over f16_shortfall().
  LOWBIT_INLINE static void widen(const uint8_t* bytes, int64_t count, void* halves) {
    constexpr int64_t kStep = kVectorBytes / 2;
    auto* to = static_cast<uint8_t*>(halves);
    int64_t i = 0;
    for (; i + kStep <= count; i += kStep) store(to + 2 * i, to_halves(bytes + i));
    if (i < count) store(to + 2 * i, to_halves(Tail(bytes + i, count - i).bytes));
  }

  LOWBIT_INLINE F32 at(int64_t i) const { return widen_f16(halves_ + i) * f16_shortfall(kType); }

 private:
  static constexpr Fp8Type kType = fp8_type(Type);

  LOWBIT_INLINE static U16 to_halves(const uint8_t* from) {
    const auto codes = U16(widen_i8_to_16(from));
    if constexpr (kType.has_infinity) return codes << 8;
    const auto nan = U16(kType.has_negative_zero() ? (codes & 0x7F) == 0x7F : codes == 0xFF80);
    return ((codes << 7) & 0xBF80) | (nan & 0x7E00);
  }

  alignas(kVectorBytes) uint16_t halves_[kChunk];
};

}  // namespace lowbit::LOWBIT_ISA
