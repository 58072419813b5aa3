// Reading operands from a weight row in its source layout, for the i8_rows kernel.
//
// A loader takes a span of the row's columns at a time, and gives each lane a part of them. It
// loads 16 bytes for each lane and transposes them as 32-bit words. After that, the arithmetic is
// the same as on tiles.
#pragma once

#include "kernels/cpu/matmul/pack/large_block_loader.h"
#include "kernels/formats/code_places.h"
#include "kernels/formats/known_formats.h"

namespace lowbit::LOWBIT_DOT {

// For a loader that takes its scales from the blocks of its span.
template <class Loader>
concept LoadsBlocks = requires(const Loader loaded, int dot) {
  // A span is kBlocks blocks. If it kNeedsScales, each starts with an f16, which it is given
  // widened.
  { Loader::kBlocks + Loader::kBlockBytes } -> std::same_as<int64_t>;
  { Loader::kNeedsScales } -> std::convertible_to<bool>;
  { loaded.scale(dot) } -> std::same_as<F32>;
};

template <class Loader>
concept RowLoader = (!Loader::kHasBlocks || LoadsBlocks<Loader>)&&requires(const Loader loaded,
                                                                           int step, int half,
                                                                           int dot, int quad) {
  { Loader::kHasBlocks&& Loader::kHasSubMinimums } -> std::same_as<bool>;
  { Loader::kOperandBits } -> std::convertible_to<int>;
  { Loader::kSignedness } -> std::convertible_to<Signedness>;
  // A lane has kDots dot products of kQuads quads each, and four lanes have kFourSteps steps.
  { Loader::kDots + Loader::kQuads + Loader::kFourSteps } -> std::same_as<int>;
  { Loader::place(step, half) } -> std::same_as<SpanPlace>;
  { loaded.operands(dot, quad) } -> std::same_as<U8>;
};

LOWBIT_INLINE U8 nibbles_of(U32 word, int which) { return U8(move_field(word, 4 * which, 0, 4)); }

// What loaders with a lane for each step have in common. A step is one dot product, or two `Parts`
// if each half is a group.
template <int Parts>
struct StepLanes {
  static constexpr bool kHasBlocks = false;
  static constexpr bool kHasSubMinimums = false;
  static constexpr Signedness kSignedness = Signedness::kUnsigned;
  static constexpr int kQuads = kStepQuads / Parts;
  static constexpr int kDots = Parts;
  static constexpr int kFourSteps = 4;

  LOWBIT_INLINE static SpanPlace place(int step, int half) { return {step, half}; }
};

// Quad 2 w + h of a step is nibble h of its word w. Which column that is differs by format, so x is
// put in that order beforehand.
template <Elements Type, int Parts = 1>
struct NibbleLoader : StepLanes<Parts> {
  static constexpr int kOperandBits = operand_range(Type, 4, 0).bits;
  static constexpr int kStepCodeBytes = 16;

  U32 words[4];
  uint8_t flipped;

  LOWBIT_INLINE NibbleLoader(const uint8_t* bytes, int64_t stride, uint8_t flipped)
      : flipped(flipped) {
    load_transposed(bytes, stride, words);
  }
  LOWBIT_INLINE U8 operands(int dot, int quad) const {
    const U8 plain = to_operands<Type>(nibbles_of(words[2 * dot + quad / 2], quad % 2));
    return kOperandBits == 8 ? plain ^ flipped : plain;
  }
};

template <int Parts = 1>
struct ByteLoader : StepLanes<Parts> {
  static constexpr int kOperandBits = 8;
  static constexpr int kStepCodeBytes = 32;

  U32 words[2][4];
  uint8_t flipped;

  LOWBIT_INLINE ByteLoader(const uint8_t* bytes, int64_t stride, uint8_t flipped)
      : flipped(flipped) {
    for (int64_t half = 0; half < 2; ++half)
      load_transposed(bytes + 16 * half, stride, words[half]);
  }
  LOWBIT_INLINE U8 operands(int dot, int quad) const {
    return U8(words[dot + quad / 4][quad % 4]) ^ flipped;
  }
};

// For blocks of one step, whose nibbles have a fifth bit each in a word of their own.
template <class Known>
struct FiveBitLoader : StepLanes<1> {
  static constexpr BlockLayout kBlock = Known::kFormat.block;
  static_assert(kBlock.codes.low.run() == 16 && is_stream_of_bits(kBlock.codes.high));
  static constexpr int kOperandBits = 5;
  static constexpr int kStepCodeBytes = 20;

  U32 nibbles[4];
  U32 high_bits[4];  // only the first is

  LOWBIT_INLINE FiveBitLoader(const uint8_t* bytes, int64_t /*stride*/, uint8_t /*flipped*/) {
    load_transposed(bytes + kBlock.codes.low.offset, kBlock.bytes, nibbles);
    load_transposed(bytes + kBlock.codes.high.offset, kBlock.bytes, high_bits);
  }
  LOWBIT_INLINE U8 operands(int /*dot*/, int quad) const {
    return nibbles_of(nibbles[quad % 4], quad / 4) | spread_quad(high_bits[0], quad, 4);
  }
};

// NibbleLoader or ByteLoader, for blocks that are an f16 scale and then one step of codes.
template <class Codes, Signedness Sign = Signedness::kUnsigned>
struct SmallBlockLoader : Codes {
  static constexpr bool kHasBlocks = true;
  static constexpr Signedness kSignedness = Sign;
  static constexpr bool kNeedsScales = true;
  static constexpr int64_t kBlockBytes = sizeof(uint16_t) + Codes::kStepCodeBytes;
  static constexpr int64_t kBlocks = kLanes;

  F32 d;

  LOWBIT_INLINE SmallBlockLoader(const uint8_t* bytes, F32 widened, uint8_t flipped)
      : Codes(bytes, kBlockBytes, flipped), d(widened) {}
  LOWBIT_INLINE F32 scale(int /*dot*/) const { return d; }
};

// Calls visit(std::type_identity<Loader>) and gives true, if there is a loader for the weights.
template <class Visit>
LOWBIT_INLINE bool with_row_loader(const Matrix& weights, Visit visit) {
  const Format& format = weights.format;
  const auto use = [&]<RowLoader Loader>(std::type_identity<Loader> loader) {
    visit(loader);
    return true;
  };
  using std::type_identity;
  if (is_tiled(weights) || !suits_tiles(weights)) return false;
  const bool is_uniform = format.elements == Elements::kUniform;
  const auto use_for_blocks = [&]<class Known>(Known /*tag*/) {
    constexpr Format kFormat = Known::kFormat;
    constexpr bool kIsScaleThenCodes =
        kFormat.scales == Scales::kFloat && kFormat.block.codes.low.offset == sizeof(uint16_t);
    if constexpr (kFormat.block.cols == kSubScaledBlockCols) {
      return use(type_identity<LargeBlockLoader<Known>>{});
    } else if constexpr (kFormat.bits == 5) {
      return use(type_identity<FiveBitLoader<Known>>{});
    } else if constexpr (kIsScaleThenCodes && kFormat.bits == 8) {
      return use(type_identity<SmallBlockLoader<ByteLoader<>, Signedness::kSigned>>{});
    } else if constexpr (kIsScaleThenCodes && kFormat.bits == 4) {
      return use(type_identity<SmallBlockLoader<NibbleLoader<kFormat.elements>>>{});
    } else {
      return false;
    }
  };
  if (has_blocks(format) && with_block_format<bool>(format, use_for_blocks)) return true;
  if (!has_contiguous_steps(format)) return false;
  const auto use_plain = [&]<int Parts>(std::integral_constant<int, Parts>) {
    if constexpr (kHasWidth<8>) {
      if (is_uniform && format.bits == 8) return use(type_identity<ByteLoader<Parts>>{});
    }
    if constexpr (kHasElements<Elements::kE2m1>) {
      // If an exponent lies after each group, only groups of one step are evenly spaced.
      const bool is_even =
          format.param_place != ParamPlace::kAfterGroup || weights.group_cols == kStepCols;
      if (format.elements == Elements::kE2m1 && is_even)
        return use(type_identity<NibbleLoader<Elements::kE2m1, Parts>>{});
    }
    return is_uniform && format.bits == 4 &&
           use(type_identity<NibbleLoader<Elements::kUniform, Parts>>{});
  };
  return has_half_steps(format) ? use_plain(std::integral_constant<int, 2>{})
                                : use_plain(std::integral_constant<int, 1>{});
}

}  // namespace lowbit::LOWBIT_DOT
