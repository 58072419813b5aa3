// The reader of any of GGUF's types, made from its row of the table of schemes.
#pragma once

#include "kernels/formats/schemes.h"
#include "kernels/gpu/readers/row_readers.h"

namespace lowbit::gpu {

template <int SchemeIndex>
class BlockReader {
  // Device code may read a host's constant only while it is being compiled, hence the copies.
  static constexpr Format kFormat = kSchemes[SchemeIndex].defaults;
  static constexpr BlockLayout kBlock = kFormat.block;
  static constexpr int kSteps = kBlock.cols / kCols;
  static constexpr int kBytes = kBlock.bytes;
  static constexpr int kGroups = has_half_steps(kFormat) ? 2 : 1;
  static constexpr bool kHasBias = has_bias(kFormat);
  static constexpr bool kHasLevels = has_levels(kFormat);
  static constexpr SubScaleCoding kSubScales = kBlock.sub_scale_coding;
  static constexpr bool kStaysInHalves = kBlock.codes.low.run() == 16 && kFormat.bits == 4;
  static constexpr bool kCanBeAligned = kBytes % kPacketBytes == 0;

  using StepCodes =
      std::conditional_t<kStaysInHalves, Codes<4, Order::kHalves>, ByteCodes<kFormat.bits>>;

 public:
  using Step = std::conditional_t<kHasLevels, LevelStep<kFormat.elements, Order::kHalves>,
                                  std::conditional_t<kHasBias, BiasedStep<StepCodes, kGroups>,
                                                     ZeroPointStep<StepCodes, kGroups>>>;
  static constexpr int kRowsInFlight = 4;

  static bool suits(const Matrix& matrix) {
    return matrix.format == kFormat && !is_in_slabs(matrix);
  }

  template <int Rows>
  LOWBIT_DEVICE static void read(const StepSource& source, int step, const int64_t (&rows)[Rows],
                                 Step (&steps)[Rows]) {
    if constexpr (kCanBeAligned) {
      if (source.alignment == kPacketBytes) {
        return read_as<Extent::kAligned>(source, step, rows, steps);
      }
    }
    read_as<Extent::kWhole>(source, step, rows, steps);
  }

 private:
  // The words that hold a field of 32 columns, whether or not they hold other columns' too.
  static constexpr int words_of(const BitField& field) {
    return field.run() >= kCols ? kQuads : max<int>(field.width, 1);
  }
  static constexpr int kLowWords = words_of(kBlock.codes.low);
  static constexpr int kHighWords = words_of(kBlock.codes.high);

  // A window that the format has no use for is never fetched or read.
  struct Fetched {
    Window<kLowWords> low;
    Window<kHighWords> high;
    Window<kSubScales == SubScaleCoding::kSixBitPairs ? 4 : 1> header;  // from the scale on
    Window<1> sub_low;
    Window<1> sub_high;
  };

  template <Extent Kind, int Rows>
  LOWBIT_DEVICE static void read_as(const StepSource& source, int step, const int64_t (&rows)[Rows],
                                    Step (&steps)[Rows]) {
    const auto block_at = int64_t(uint64_t{uint32_t(step) / kSteps} * kBytes);
    const int within = step & (kSteps - 1);
    Fetched fetched[Rows];
    LOWBIT_UNROLL
    for (int i = 0; i < Rows; ++i)
      fetch<Kind>(source.codes.row(rows[i], block_at), within, fetched[i]);
    LOWBIT_UNROLL
    for (int i = 0; i < Rows; ++i) {
      take_codes(fetched[i], within, steps[i].codes);
      take_params(fetched[i], within, steps[i]);
    }
  }

  template <Extent Kind>
  LOWBIT_DEVICE static void fetch(const uint8_t* block, int step, Fetched& fetched) {
    constexpr BlockLayout kLayout = kBlock;
    fetched.low.template fetch<Kind>(block + kLayout.codes.low.byte_of(step * kCols));
    if constexpr (kLayout.codes.high.width > 0) {
      fetched.high.template fetch<Kind>(block + kLayout.codes.high.byte_of(step * kCols));
    }
    static_assert(!kHasBias || kLayout.minimum_at == kLayout.scale_at + 2);
    if constexpr (kSubScales == SubScaleCoding::kSixBitPairs) {
      static_assert(kLayout.sub_scales.low.offset == kLayout.scale_at + 4);
      fetched.header.template fetch<Kind>(block + kLayout.scale_at);
    } else {
      fetched.header = fetch_bytes(block + kLayout.scale_at, kHasBias ? 4 : 2);
      if constexpr (kSubScales != SubScaleCoding::kNone) {
        const int group = step * kGroups;
        fetched.sub_low =
            fetch_bytes<kGroups == 1>(block + kLayout.sub_scales.low.byte_of(group), kGroups);
        if constexpr (kLayout.sub_scales.high.width > 0) {
          fetched.sub_high =
              fetch_bytes<kGroups == 1>(block + kLayout.sub_scales.high.byte_of(group), kGroups);
        }
      }
    }
  }

  // A field of four neighbouring columns, a byte each, moved up to bit `to`.
  template <int Words>
  LOWBIT_DEVICE static uint32_t quad_of(const BitField& field, const Window<Words>& window,
                                        int step, int quad, int to) {
    if (is_stream_of_bits(field)) {
      constexpr uint32_t kBitToByte = 0x00204081;  // copies bit i to bit 8 i
      return (window.word(0) >> 4 * quad & 15) * (kBitToByte << to) & kEachByte << to;
    }
    const int shift = field.shift_of(step * kCols + (Words < kQuads ? 4 * quad : 0));
    return (window.word(quad % Words, shift) & field.mask() * kEachByte) << to;
  }

  LOWBIT_DEVICE static void take_codes(const Fetched& fetched, int step, StepCodes& codes) {
    constexpr PackedArray kArray = kBlock.codes;
    constexpr uint32_t kFlipped = kFormat.flipped_bits * kEachByte;
    LOWBIT_UNROLL
    for (int i = 0; i < StepCodes::kWidth; ++i) {
      if constexpr (kStaysInHalves || kArray.low.width == 8) {
        codes.words[i] = fetched.low.word(i) ^ kFlipped;
      } else {
        codes.words[i] = quad_of(kArray.low, fetched.low, step, i, 0);
        if constexpr (kArray.high.width > 0) {
          codes.words[i] += quad_of(kArray.high, fetched.high, step, i, kArray.low.width);
        }
      }
    }
  }

  // read_sub_scale(), from the windows and with no branch.
  LOWBIT_DEVICE static SubScale sub_scale(const Fetched& fetched, int step, int half) {
    if constexpr (kSubScales == SubScaleCoding::kSixBitPairs) {
      // Byte 0 of each is for the scale, and byte 2 for the minimum.
      const uint32_t picks = 0x0400 + step % 4 * 0x0101;
      const uint32_t first = pick_bytes(fetched.header.word(1), fetched.header.word(2), picks);
      const uint32_t nibbles = fetched.header.word(3) >> step % 4 * 8 & 0xFF;
      const uint32_t later =
          and_or(first >> 2, 0x30 * kEachHalf, nibbles * 0x1001 & 15 * kEachHalf);
      const uint32_t both = step < 4 ? first & 63 * kEachHalf : later;
      return {int(both & 0xFFFF), int(both >> 16)};
    } else {
      constexpr PackedArray kArray = kBlock.sub_scales;
      const int first = step * kGroups;
      const auto field_of = [&](const BitField& field, const Window<1>& window, int i) {
        return int(window.word(0) >> (8 * half + field.shift_of(i))) & field.mask();
      };
      static_assert(kGroups == 1 || (kArray.low.run() > 1 && kArray.high.width != 1));
      int number = field_of(kArray.low, fetched.sub_low, first);
      if constexpr (kArray.high.width > 0) {
        number |= field_of(kArray.high, fetched.sub_high, first) << kArray.low.width;
      }
      constexpr int kHalfRange = (1 << kArray.bits()) / 2;
      if (kSubScales == SubScaleCoding::kTwosComplement)
        return {(number ^ kHalfRange) - kHalfRange, 0};
      if (kSubScales == SubScaleCoding::kExcess) return {number - kHalfRange, 0};
      return {number, field_of(kArray.low, fetched.sub_low, kSteps * kGroups + first)};
    }
  }

  LOWBIT_DEVICE static void take_params(const Fetched& fetched, int within, Step& step) {
    constexpr ParamCoding kCoding = param_coding(kFormat);
    const uint32_t header = fetched.header.word(0);
    LOWBIT_UNROLL
    for (int group = 0; group < kGroups; ++group) {
      float scale = kCoding.scales == Scales::kExponent ? scale_of_exponent(kCoding, header)
                                                        : f16_in_pair(header, 0);
      [[maybe_unused]] float bias = f16_in_pair(header, 1);
      if constexpr (kSubScales != SubScaleCoding::kNone) {
        const SubScale sub = sub_scale(fetched, within, group);
        scale = float(sub.scale) * scale;
        bias = float(sub.minimum) * -bias;
      }
      if constexpr (kHasBias) step.set(group, scale, bias);
      if constexpr (!kHasBias) step.scales[group] = scale;
    }
    if constexpr (!kHasBias && !kHasLevels) step.zero = int(kCoding.zero_code);
  }
};

}  // namespace lowbit::gpu
