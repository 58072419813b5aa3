// GGUF's blocks: one codec, compiled for each type with its traits as constants. Bit fields move 16
// codes at a time, which every instruction set has a vector for.
#include "kernels/cpu/codecs/e2m1.h"
#include "kernels/cpu/codecs/groups.h"
#include "kernels/cpu/codecs/levels.h"
#include "kernels/formats/elements/element.h"
#include "kernels/formats/known_formats.h"

namespace lowbit::LOWBIT_ISA {
namespace {

// Bit i of a byte as bit 0 of byte i, and back.
LOWBIT_INLINE uint64_t spread_bits(uint8_t bits) {
  return (((bits * kEachByte & 0x8040201008040201U) + 0x7F * kEachByte) >> 7) & kEachByte;
}
LOWBIT_INLINE uint8_t gather_bits(uint64_t bytes) {
  return uint8_t((bytes & kEachByte) * 0x0102040810204080U >> 56);
}

constexpr bool moves_in_sixteens(const BitField& field) {
  return field.width == 0 || field.run() >= 16 || is_stream_of_bits(field);
}

// A field of the 16 codes from column `col` of a block, a byte each.
LOWBIT_INLINE SixteenBytes read_sixteen(const BitField& field, const uint8_t* block, int col) {
  if (field.width == 0) return SixteenBytes{};
  const uint8_t* bytes = block + field.byte_of(col);
  if (is_stream_of_bits(field)) return SixteenBytes{spread_bits(bytes[0]), spread_bits(bytes[1])};
  return load<SixteenBytes>(bytes) >> field.shift_of(col) & field.mask() * kEachByte;
}

// Stores a field of all a block's codes. sixteen_at(col) has it in the low bits of each byte.
template <int Cols, class SixteenAt>
LOWBIT_INLINE void write_field(const BitField& field, uint8_t* block, SixteenAt sixteen_at) {
  if (field.width == 0) return;
  SixteenBytes stored[Cols / 16] = {};
  LOWBIT_UNROLL
  for (int col = 0; col < Cols; col += 16) {
    const SixteenBytes codes = sixteen_at(col) & field.mask() * kEachByte;
    if (is_stream_of_bits(field)) {
      block[field.byte_of(col)] = gather_bits(codes[0]);
      block[field.byte_of(col) + 1] = gather_bits(codes[1]);
    } else {
      stored[(field.byte_of(col) - field.offset) / 16] |= codes << field.shift_of(col);
    }
  }
  if (!is_stream_of_bits(field)) std::memcpy(block + field.offset, stored, Cols / 8 * field.width);
}

template <class Known>
struct BlockVectors : BlockCodec<Known> {
  static constexpr const Format& kFormat = Known::kFormat;
  static constexpr int kCols = kFormat.block.cols;
  static constexpr BitField kLow = kFormat.block.codes.low;
  static constexpr BitField kHigh = kFormat.block.codes.high;
  static constexpr uint64_t kFlipped = kFormat.flipped_bits * kEachByte;
  static_assert(moves_in_sixteens(kLow) && moves_in_sixteens(kHigh));
  static_assert(has_integer_operands(kFormat), "LevelBytes needs whole levels");

  using CodeMap = std::conditional_t<has_levels(kFormat), LevelBytes<kFormat.elements>, Unchanged>;
  static constexpr Fitting kFitting =
      kFormat.fit == Fit::kBlockSearch ? Fitting::kBySearch : Fitting::kByLanes;
  using BlockCodec<Known>::BlockCodec;

  template <class Map = Unchanged>
  void unpack(int64_t col, int64_t count, uint8_t* __restrict codes, Map map = {}) const {
    assert(col % kCols == 0 && count % kCols == 0);
    const uint8_t* block = this->block(col / kCols);
    for (int64_t first = 0; first < count; first += kCols, block += kFormat.block.bytes) {
      LOWBIT_UNROLL
      for (int i = 0; i < kCols; i += 16) {
        const SixteenBytes high = read_sixteen(kHigh, block, i) << kLow.width;
        store(codes + first + i, (read_sixteen(kLow, block, i) | high) ^ kFlipped);
      }
    }
    map_codes(codes, count, map);
  }

  void pack(int64_t col, int64_t count, const uint8_t* codes) const {
    assert(col % kCols == 0 && count % kCols == 0);
    uint8_t* block = this->block(col / kCols);
    for (int64_t first = 0; first < count; first += kCols, block += kFormat.block.bytes) {
      const auto stored_at = [&](int i) {
        return load<SixteenBytes>(codes + first + i) ^ kFlipped;
      };
      write_field<kCols>(kLow, block, stored_at);
      write_field<kCols>(kHigh, block, [&](int i) { return stored_at(i) >> kLow.width; });
    }
  }

  static F32 values(const uint8_t* codes, const Params& params) {
    if constexpr (has_levels(kFormat)) return level_values(codes, params);
    if constexpr (!has_bias(kFormat)) return zero_point_values(codes, params);
    return to_float(widen_u8(codes)) * params.scale + params.offset;
  }

  // The twin of BlockCodec::fit, where no group has its peak with both signs.
  LaneEncoders fit_lanes(int64_t first, const LaneStats& stats,
                         const QuantizeOptions& /*options*/) const {
    if constexpr (kFormat.fit == Fit::kSignedPeak) {
      const F32 peak = -stats.low > stats.high ? stats.low : stats.peak();
      return store_scales(first, peak / -float{kFormat.zero_code}, F32{}, kFormat.zero_code + 0.5F);
    } else if constexpr (kFormat.fit == Fit::kPeak) {
      return store_scales(first, stats.peak() / float(codes_each_side(kFormat)), F32{}, 0);
    } else if constexpr (kFormat.fit == Fit::kRange) {
      return store_scales(first, (stats.high - stats.low) / largest_code(kFormat.bits), stats.low,
                          0.5F);
    } else {
      return store_exponents(first, stats.peak());
    }
  }

  LaneEncoders store_scales(int64_t first, F32 d, F32 minimum, float zero) const {
    uint16_t halves[2][kLanes];
    narrow_to_f16(halves[0], d);
    narrow_to_f16(halves[1], minimum);
    for (int64_t i = 0; i < kLanes; ++i) {
      store(this->block(first + i) + kFormat.block.scale_at, halves[0][i]);
      if (has_bias(kFormat)) store(this->block(first + i) + kFormat.block.minimum_at, halves[1][i]);
    }
    const bool fits =
        !any(round_to_f16(greater(magnitude_of(d), magnitude_of(minimum))) == kInfinity);
    return {fits, magnitude_of(d) >= kSmallestNormal ? 1 / d : F32{}, minimum, splat(zero)};
  }

  LaneEncoders store_exponents(int64_t first, F32 peak) const {
    const I32 binade = I32(peak) >> kFloatFractionBits;
    const F32 ulps_short = to_float(0x800000 - (I32(peak) & 0x7FFFFF));
    const F32 next_log = to_float(binade - 126);
    const I32 rounded = binade - (next_log - ulps_short * kLog2OfAnUlp == next_log);  // true is -1
    const I32 exponent = greater((rounded < 254 ? rounded : 254) - 2, I32{});
    for (int64_t i = 0; i < kLanes; ++i)
      this->block(first + i)[kFormat.block.scale_at] = uint8_t(exponent[i]);
    return {true, F32((254 - exponent) << kFloatFractionBits), F32{}};
  }

  // The twin of BlockCodec::encode.
  static U8 codes_of(const FourVectors& x, const Encoder& encoder) {
    if constexpr (kFormat.fit == Fit::kSignedPeak || kFormat.fit == Fit::kRange) {
      return pack_each([&](int i) {
        return truncate_to_int(
            lesser(gguf_scaled(x[i], encoder), splat(largest_code(kFormat.bits))));
      });
    } else if constexpr (kFormat.fit == Fit::kPeak) {
      constexpr auto kReach = float(codes_each_side(kFormat));
      return pack_each([&](int i) {
        const F32 scaled = gguf_scaled(x[i], encoder);
        const F32 away = scaled + F32((U32(scaled) & kFloatSign) | bits_of(kJustUnderHalf));
        return truncate_to_int(lesser(greater(away, splat(-kReach)), splat(kReach))) +
               int32_t{kFormat.zero_code};
      });
    } else if constexpr (kFormat.fit == Fit::kExponent) {
      const U8 codes = e2m1_codes<Ties::kTowardZero>(x, encoder.multiplier);
      return codes & U8(codes != 8);
    } else if constexpr (has_levels(kFormat)) {
      static_assert(kFormat.fit == Fit::kBlockSearch);
      return nearest_level_codes<kFormat.elements>(x, encoder.multiplier);
    } else {
      static_assert(kFormat.fit == Fit::kBlockSearch);
      return affine_codes(x, encoder, kFormat.bits);
    }
  }
};

// decode_groups() for a format with sub-scales. All of a block's parameters are read before any
// value is stored, so that its outer scales are widened only once.
template <class Known, Stores Mode>
LOWBIT_FLATTEN void decode_blocks(const Matrix& matrix, int64_t row, int64_t col, int64_t count,
                                  float* out) {
  using Vectors = BlockVectors<Known>;
  constexpr int64_t kGroupCols = Known::kFormat.group;
  constexpr int kGroups = groups_in_block(Known::kFormat);
  const Vectors codec(matrix, row);
  alignas(kVectorBytes) uint8_t codes[kChunk + kSlack];
  codec.unpack(col, count, codes, typename Vectors::CodeMap());
  for (int64_t first = 0; first < count; first += Vectors::kCols) {
    const uint8_t* block = codec.block((col + first) / Vectors::kCols);
    Params params[kGroups];
    LOWBIT_UNROLL
    for (int j = 0; j < kGroups; ++j) params[j] = codec.params_in(block, j);
    for (int64_t j = 0; j < kGroups; ++j) {
      const int64_t begin = first + j * kGroupCols;
      fill_floats<Mode>(out + begin, 0, kGroupCols, kGroupCols,
                        [&](int64_t i) { return Vectors::values(codes + begin + i, params[j]); });
    }
  }
}

template <class Known>
constexpr ChunkCodec kBlockChunks = [] {
  using Vectors = BlockVectors<Known>;
  if constexpr (has_sub_scales(Known::kFormat)) {
    return ChunkCodec{.decode = decode_blocks<Known, Stores::kCached>,
                      .decode_streamed = decode_blocks<Known, Stores::kStreamed>,
                      .encode = encode_groups<Vectors>,
                      .unpack = unpack_codes<Vectors>,
                      .pack = pack_codes<Vectors>};
  } else {
    return kRowChunks<Vectors>;
  }
}();

}  // namespace

const ChunkCodec& chunk_codec(CodecTag<GgufCodec> /*tag*/, const Matrix& matrix) {
  return *with_block_format<const ChunkCodec*>(matrix.format, [&]<class Known>(Known /*format*/) {
    return is_tiled(matrix) ? &kTileChunks<BlockVectors<Known>> : &kBlockChunks<Known>;
  });
}

}  // namespace lowbit::LOWBIT_ISA
