#include "kernels/codec/mx4.h"

#include "kernels/cpu/codecs/bit_stream.h"
#include "kernels/cpu/codecs/groups.h"

namespace lowbit::LOWBIT_ISA {
namespace {

// Every boundary between two magnitudes is a whole number of quarters, so a value's quarters,
// truncated, settle its code. They are below 32. The table has 16 entries; 20 and up is code 7.
constexpr uint8_t kCodeOfQuarters[16] = {0, 1, 1, 2, 2, 3, 3, 4, 4, 4, 5, 5, 5, 5, 6, 6};
constexpr int8_t kFirstQuarterOfCode7 = 20;

constexpr int8_t kMx4Doubled[16] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

struct Mx4Vectors : Mx4Codec {
  using Mx4Codec::Mx4Codec;

  template <class Map = Unchanged>
  void unpack(int64_t col, int64_t count, uint8_t* codes, Map map = {}) const {
    for_each_piece(group_cols, col, count, [&](int64_t group, int64_t begin, int64_t end) {
      unpack_stream<4>(piece_bytes(group, col + begin), end - begin, codes + begin, map);
    });
  }

  static U8 operands_of(U8 codes) { return look_up(kMx4Doubled, codes); }

  static F32 values(const uint8_t* doubled, const Params& params) {
    return to_float(widen_i8(doubled)) * params.scale;
  }

  LaneEncoders fit_lanes(int64_t first, const LaneStats& stats,
                         const QuantizeOptions& options) const {
    I32 margins = splat(int32_t(round_up_margin(first, options)));
    for (int64_t i = 1; i < kLanes && options.rounding == Rounding::kStochastic; ++i) {
      margins[i] = int32_t(round_up_margin(first + i, options));
    }
    const I32 binade =
        (I32(magnitude_of(greater(-stats.low, stats.high))) + margins) >> kFloatFractionBits;
    const I32 exponent = greater((binade < 254 ? binade : 254) - 2, I32{});
    for (int64_t i = 0; i < kLanes; ++i)
      group_codes(first + i)[code_bytes()] = uint8_t(exponent[i]);
    return {true, F32((254 - exponent) << kFloatFractionBits), F32{}};
  }

  static U8 codes_of(const FourVectors& x, const Encoder& encoder) {
    const auto quarters_by = [&](auto scale) {
      return magnitude_of(pack_each_signed([&](int i) { return truncate_to_int(scale(x[i])); }));
    };
    // One multiply will do, unless four times the multiplier would overflow.
    const U8 quarters =
        encoder.multiplier < 0x1p126F
            ? quarters_by([&](F32 values) { return values * (4 * encoder.multiplier); })
            : quarters_by([&](F32 values) { return values * encoder.multiplier * 4.0F; });
    const U8 magnitude = look_up(kCodeOfQuarters, lesser(quarters, U8{} + 15)) -
                         U8(I8(quarters) >= kFirstQuarterOfCode7);
    return magnitude | (U8(U16(pack_signs(x)) >> 4) & 8);
  }

  void pack(int64_t col, int64_t count, const uint8_t* codes) const {
    for_each_piece(group_cols, col, count, [&](int64_t group, int64_t begin, int64_t end) {
      pack_stream<4>(codes + begin, end - begin, piece_bytes(group, col + begin));
    });
  }

 private:
  // Before a column's byte come the earlier columns, two to a byte, and an exponent per group.
  uint8_t* piece_bytes(int64_t group, int64_t col) const { return data + (col >> 1) + group; }
};

}  // namespace

const ChunkCodec& mx4_chunks(const Matrix& matrix) { return group_chunks<Mx4Vectors>(matrix); }

}  // namespace lowbit::LOWBIT_ISA
