#include "kernels/codec/mx4.h"

#include "kernels/cpu/codecs/bit_stream.h"
#include "kernels/cpu/codecs/groups.h"

namespace lowbit::LOWBIT_ISA {
namespace {

// Every boundary between two magnitudes is a whole number of quarters, so a value's quarters,
// truncated, settle its code. They are below 32. The table has 16 entries; 20 and up is code 7.
constexpr uint8_t kCodeOfQuarters[16] = {0, 1, 1, 2, 2, 3, 3, 4, 4, 4, 5, 5, 5, 5, 6, 6};
constexpr int8_t kFirstQuarterOfCode7 = 20;

using I8 = int8_t __attribute__((vector_size(kVectorBytes)));

struct Mx4Vectors : Mx4Codec {
  using Mx4Codec::Mx4Codec;

  // Gives twice each element's value as an int8, rather than its code.
  void unpack(int64_t col, int64_t count, uint8_t* doubled) const {
    for_each_piece(group_cols, col, count, [&](int64_t group, int64_t begin, int64_t end) {
      unpack_stream<4>(piece_bytes(group, col + begin), end - begin, doubled + begin,
                       [](U8 codes) { return look_up(kMx4Doubled, codes); });
    });
  }

  static F32 values(const uint8_t* doubled, const Params& params) {
    return to_float(widen_i8(doubled)) * params.scale;
  }

  // Gives sign << 7 | quarters. pack() makes codes of those, four times as many to the vector.
  static I32 codes_of(F32 x, const Encoder& encoder) {
    const I32 quarters = truncate_to_int(magnitude_of(x) * encoder.multiplier * 4.0F);
    return quarters | I32(U32(x) >> 31 << 7);
  }

  void pack(int64_t col, int64_t count, const uint8_t* signed_quarters) const {
    const auto to_codes = [](U8 bytes) {
      const U8 quarters = bytes & 0x7F;
      const U8 magnitude = look_up(kCodeOfQuarters, quarters < 15 ? quarters : 15) -
                           U8(I8(quarters) >= kFirstQuarterOfCode7);
      return magnitude | (U8(I8(bytes) < 0) & 8);
    };
    for_each_piece(group_cols, col, count, [&](int64_t group, int64_t begin, int64_t end) {
      pack_stream<4>(signed_quarters + begin, end - begin, piece_bytes(group, col + begin),
                     to_codes);
    });
  }

 private:
  // Before a column's byte come the earlier columns, two to a byte, and an exponent per group.
  uint8_t* piece_bytes(int64_t group, int64_t col) const { return data + (col >> 1) + group; }
};

}  // namespace

ChunkCodec mx4_chunks() { return kGroupChunks<Mx4Vectors>; }

}  // namespace lowbit::LOWBIT_ISA
