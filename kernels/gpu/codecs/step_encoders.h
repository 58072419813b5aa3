// From a step of floats to its codes, packed as they are stored. Each encoder gives the bytes of
// its scalar codec's encode(), in fewer instructions.
#pragma once

#include "kernels/formats/dispatch.h"
#include "kernels/gpu/common/fp8_pairs.h"
#include "kernels/gpu/readers/codes.h"

namespace lowbit::gpu {

// What fitting a group needs of its values.
enum class Needs { kRange, kPeak, kPeakOfNumbers /* passing over NaN */ };

// Each word is the sum of its codes, shifted into place. code_at(col) may be off by a constant,
// `excess`, which is taken off once for the whole word. That spares a mask for each code.
template <class StepCodes, class CodeAt>
LOWBIT_DEVICE void pack(StepCodes& codes, uint32_t excess, CodeAt code_at) {
  constexpr int kWidth = StepCodes::kWidth;
  LOWBIT_UNROLL
  for (uint32_t& word : codes.words) word = -excess * (~0U / StepCodes::kMask);
  LOWBIT_UNROLL
  for (int col = 0; col < kCols; ++col) {
    const int bit = StepCodes::place(col) * kWidth;
    codes.words[bit / 32] += code_at(col) << bit % 32;
  }
}

// Rounded and clamped, and still with the anchor's bits. A NaN gives code 0.
template <class StepCodes>
LOWBIT_DEVICE uint32_t anchored_code(float scaled) {
  return bits_of(min_number(max_number(scaled, 0), float(StepCodes::kMask)) + kRoundingAnchor);
}

// encode_affine(). Its encoder has an offset or a zero point, and never both.
template <class ScalarCodec, class StepCodes, bool HasOffset>
struct AffineEncoder {
  using Codec = ScalarCodec;
  using CodeType = StepCodes;
  static constexpr Needs kNeeds = Needs::kRange;
  static constexpr bool kStoresMinimum = HasOffset;

  LOWBIT_DEVICE static void encode(const Values& x, const Encoder& encoder, StepCodes& codes) {
    if constexpr (HasOffset) {
      pack(codes, bits_of(kRoundingAnchor), [&](int col) {
        return anchored_code<StepCodes>((x[col] - encoder.offset) * encoder.multiplier);
      });
    } else {
      // These fits leave no value more than a code out of range, so it can be clamped as an
      // integer. From Hopper on, that is one instruction together with the addition.
      const int to_code = int(encoder.zero) - int(bits_of(kRoundingAnchor));
      pack(codes, 0, [&](int col) {
        const uint32_t anchored = bits_of(x[col] * encoder.multiplier + kRoundingAnchor);
        return uint32_t(clamp_sum(anchored, to_code, StepCodes::kMask));
      });
    }
  }
};

template <class StepCodes, DType Type>
struct QuotientEncoder {
  using Codec = DeepspeedCodec;
  using CodeType = StepCodes;
  static constexpr Needs kNeeds = Needs::kRange;
  static constexpr bool kStoresMinimum = true;

  LOWBIT_DEVICE static void encode(const Values& x, const Encoder& encoder, StepCodes& codes) {
    pack(codes, bits_of(kRoundingAnchor), [&](int col) {
      return anchored_code<StepCodes>(
          float_in_pair<Type>(scaled_pair(x[col & ~1], x[col | 1], encoder), col % 2));
    });
  }

 private:
  // (x - minimum) * scale, with x and each result rounded to `Type`.
  LOWBIT_DEVICE static uint32_t scaled_pair(float low, float high, const Encoder& encoder) {
    const uint32_t x = round_pair<Type>(low, high);
    if constexpr (Type == DType::kF16) {
      const uint32_t shifted = fma_pairs<Type>(x, 0x3C00 * kEachHalf,
                                               round_pair<Type>(-encoder.offset, -encoder.offset));
      return fma_pairs<Type>(shifted, round_pair<Type>(encoder.multiplier, encoder.multiplier), 0);
    } else {
      const uint32_t shifted = round_pair<Type>(float_in_pair<Type>(x, 0) - encoder.offset,
                                                float_in_pair<Type>(x, 1) - encoder.offset);
      return round_pair<Type>(float_in_pair<Type>(shifted, 0) * encoder.multiplier,
                              float_in_pair<Type>(shifted, 1) * encoder.multiplier);
    }
  }
};

// Times 2^-126, a magnitude has E2M1's exponent and fraction in bits 22 to 24 of its f32,
// subnormals included. Its low half is dropped first, so that this multiply cannot round it up onto
// a tie.
struct Mx4Encoder {
  using Codec = Mx4Codec;
  using CodeType = Codes<4>;
  static constexpr Needs kNeeds = Needs::kPeak;
  static constexpr bool kStoresMinimum = false;

  LOWBIT_DEVICE static void encode(const Values& x, const Encoder& encoder, CodeType& codes) {
    constexpr uint32_t kHalfPlace = 1U << 21;
    constexpr uint32_t kLargest = 7U << 22;
    LOWBIT_UNROLL
    for (int word = 0; word < 4; ++word) {
      uint32_t nibbles = 0;
      LOWBIT_UNROLL
      for (int col = 8 * word + 7; col >= 8 * word; --col) {
        const float magnitude = float_of(bits_of(x[col]) & 0x7FFF0000U) * encoder.multiplier;
        const uint32_t rounded = min(bits_of(magnitude * 0x1p-126F) + kHalfPlace, kLargest);
        // Each of these moves the top bits of its first word into the bottom of the second.
        nibbles = funnel(rounded << 7, funnel(bits_of(x[col]), nibbles, 31), 29);
      }
      codes.words[word] = nibbles;
    }
  }
};

template <Elements Type>
struct Fp8Encoder {
  using Codec = Fp8Codec;
  using CodeType = Codes<8>;
  static constexpr Needs kNeeds = Needs::kPeakOfNumbers;
  static constexpr bool kStoresMinimum = false;

  LOWBIT_DEVICE static void encode(const Values& x, const Encoder& encoder, CodeType& codes) {
    const auto pair = [&](int col) {
      return round_fp8_pair<Type>(x[col] * encoder.multiplier, x[col + 1] * encoder.multiplier);
    };
    LOWBIT_UNROLL
    for (int i = 0; i < kQuads; ++i)
      codes.words[i] = pick_bytes(pair(4 * i), pair(4 * i + 2), 0x5410);
  }
};

}  // namespace lowbit::gpu
