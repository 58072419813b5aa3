// Adding 4 and 8 bit codes to sums, straight from a row. This is for vectors of 16 lanes: one holds
// the value of every 4-bit code, so decoding is one permutation.
#pragma once

#include "kernels/cpu/codecs/levels.h"
#include "kernels/formats/dispatch.h"

namespace lowbit::LOWBIT_ISA {

// A Group has what a step's codes are worth, with the row's weight in it. add() adds them to two
// vectors of sums, and in_order() gives those in the columns' order.

template <class RowCodec>
struct NibbleGroup {
  using Codec = RowCodec;
  static constexpr bool kIsMx4 = std::is_same_v<Codec, Mx4Codec>;

  F32 values;  // of each code

  LOWBIT_INLINE NibbleGroup(const Params& params, float weight)
      : values((kIsMx4 ? load<F32>(kLevels<Elements::kE2m1>.of)
                       : to_float(lane_numbers()) - params.offset) *
               (params.scale * weight)) {}

  // Only the low four bits of a lane pick its value.
  LOWBIT_INLINE void add(const uint8_t* codes, TwoVectors& sums) const {
    const I32 bytes = widen_u8(codes);
    sums.first += pick_lanes(values, bytes);
    sums.second += pick_lanes(values, bytes >> 4);
  }

  // torchao's low nibbles are a step's first half, and the others' are its even columns.
  LOWBIT_INLINE static TwoVectors in_order(const TwoVectors& sums) {
    if constexpr (std::is_same_v<Codec, TorchaoCodec>) return sums;
    const auto zip = [&](I32 lanes) {
      return (lane_numbers() & 1) == 0 ? pick_lanes(sums.first, lanes)
                                       : pick_lanes(sums.second, lanes);
    };
    return {zip(lane_numbers() / 2), zip((lane_numbers() + int32_t{kLanes}) / 2)};
  }
};

template <class RowCodec>
struct ByteGroup {
  using Codec = RowCodec;
  static constexpr bool kIsSigned = std::is_same_v<Codec, TorchaoCodec>;

  F32 zero;
  F32 scale;

  LOWBIT_INLINE ByteGroup(const Params& params, float weight)
      : zero(splat(kIsSigned ? params.offset - 128 : params.offset)),
        scale(splat(params.scale * weight)) {}

  LOWBIT_INLINE void add(const uint8_t* codes, TwoVectors& sums) const {
    const auto centred = [this](const uint8_t* from) {
      return to_float(kIsSigned ? widen_i8(from) : widen_u8(from)) - zero;
    };
    sums.first = fma(centred(codes), scale, sums.first);
    sums.second = fma(centred(codes + kLanes), scale, sums.second);
  }

  LOWBIT_INLINE static TwoVectors in_order(const TwoVectors& sums) { return sums; }
};

// Calls visit(std::type_identity<Group>), if the format has a Group on this instruction set.
template <class Visit>
LOWBIT_INLINE void with_summed_group(const Format& format, Visit visit) {
  with_source_codec(format, [&]<class Codec>(CodecTag<Codec>) {
    constexpr bool kIsUniform =
        std::is_same_v<Codec, IntCodec> || std::is_same_v<Codec, TorchaoCodec>;
    if constexpr (kLanes == 16 && (kIsUniform || std::is_same_v<Codec, Mx4Codec>)) {
      if (format.bits == 4) visit(std::type_identity<NibbleGroup<Codec>>{});
    }
    if constexpr (kLanes == 16 && kIsUniform) {
      if (format.bits == 8) visit(std::type_identity<ByteGroup<Codec>>{});
    }
  });
}

}  // namespace lowbit::LOWBIT_ISA
