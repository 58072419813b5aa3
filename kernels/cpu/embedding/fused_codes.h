// A fused row's codes as vectors of floats, and its scale and bias.
//
// Codes of 4 or 2 bits are masked where they lie. One shuffle serves two vectors, and leaves them
// in the columns' order:
//
//   for v = 0 and 1, byte v of lane l holds the code of column  v * kLanes + l
//
// Each lane is then too large by a power of two, which is put right once a bag. Where subnormals
// are fast, the masked bits need no conversion: as an f32 they are that number times 2^-149.
#pragma once

#include <bit>

#include "kernels/cpu/simd/simd.h"

namespace lowbit::LOWBIT_ISA {

template <int Bits, bool AsSubnormals>
struct FusedCodes {
  static constexpr int kBits = Bits;
  static constexpr int64_t kTwoVectorsBytes = 2 * kLanes * Bits / 8;

  // What a scale is multiplied by, to bring its product with a subnormal into the normal range.
  static constexpr int kRaiseExponent = AsSubnormals ? 96 : 0;
  static constexpr auto kRaise = std::bit_cast<float>((127 + kRaiseExponent) << 23);

  // The v-th vector from `codes` on.
  LOWBIT_INLINE static F32 vector(const uint8_t* codes, int64_t v) {
    if constexpr (Bits == 8) {
      return to_float(widen_u8(codes + v * kLanes));
    } else {
      const U32 picks =
          U32(lane_numbers()) * Bits / 8 * 0x0101U + uint32_t(kTwoVectorsBytes / 2 << 8);
      const auto bytes =
          U32(pick_bytes(splat_two_vectors(codes + v / 2 * kTwoVectorsBytes), U8(picks)));
      const U32 masked = bytes & (U32{} + ((1U << Bits) - 1)) << place(v);
      return AsSubnormals ? F32(masked) : to_float(I32(masked));
    }
  }

  // A sum of the v-th vectors is the true one times gain(v).
  LOWBIT_INLINE static F32 gain(int64_t v) { return F32((127 + exponent(v)) << 23); }
  LOWBIT_INLINE static F32 inverse_gain(int64_t v) { return F32((127 - exponent(v)) << 23); }

 private:
  LOWBIT_INLINE static U32 place(int64_t v) {
    return Bits == 8 ? U32{} : U32(lane_numbers()) * Bits % 8 + uint32_t(8 * (v % 2));
  }
  LOWBIT_INLINE static I32 exponent(int64_t v) {
    return I32(place(v)) + kRaiseExponent + (AsSubnormals ? -149 : 0);
  }

  LOWBIT_INLINE static U8 splat_two_vectors(const uint8_t* from) {
    if constexpr (kTwoVectorsBytes == 16) return splat_sixteen(from);
    if constexpr (kTwoVectorsBytes == 8) return U8(U64{} + load<uint64_t>(from));
    if constexpr (kTwoVectorsBytes == 4) return U8(U32{} + load<uint32_t>(from));
    return U8(U16{} + load<uint16_t>(from));
  }
};

// Gives the scale of each row in turn, and keeps the sum of their biases.
template <DType Type, class Codes>
struct RowScales;

template <class Codes>
struct RowScales<DType::kF16, Codes> {
  FourFloats pairs = {};  // lane 1 has the biases

  LOWBIT_INLINE F32 next(const uint8_t* pair, const float* weight) {
    FourFloats both = widen_f16_pair(pair);
    if (Codes::kRaise != 1) both *= FourFloats{Codes::kRaise, 1, 1, 1};
    if (weight != nullptr) both *= *weight;
    pairs += both;
    return splat(both[0]);
  }
  LOWBIT_INLINE float bias() const { return pairs[1]; }
};

template <class Codes>
struct RowScales<DType::kF32, Codes> {
  static_assert(Codes::kBits == 8, "a narrower code's gain could overflow where no value does");
  float biases = 0;

  LOWBIT_INLINE F32 next(const uint8_t* pair, const float* weight) {
    const F32 scale = splat(load<float>(pair));
    const auto bias = load<float>(pair + 4);
    biases = weight != nullptr ? fused(bias, *weight, biases) : biases + bias;
    return weight != nullptr ? scale * *weight : scale;
  }
  LOWBIT_INLINE float bias() const { return biases; }
};

}  // namespace lowbit::LOWBIT_ISA
