// The formats whose E2M1 codes are a plain stream: MX4, MXFP4 and NVFP4.
#include "kernels/cpu/codecs/bit_stream.h"
#include "kernels/cpu/codecs/e2m1.h"
#include "kernels/cpu/codecs/fp8.h"
#include "kernels/cpu/codecs/groups.h"
#include "kernels/cpu/codecs/levels.h"
#include "kernels/cpu/codecs/ocp.h"
#include "kernels/formats/codecs/mx4.h"

namespace lowbit::LOWBIT_ISA {
namespace {

struct Mx4Vectors : Mx4Codec {
  static constexpr StagedElements kStaged = StagedElements::kSignedBytes;
  static constexpr Choices kStagedWidths = {4};
  using CodeMap = LevelBytes<Elements::kE2m1>;
  static constexpr Fitting kFitting = Fitting::kByLanes;
  using Mx4Codec::Mx4Codec;

  template <class Map = Unchanged>
  void unpack(int64_t col, int64_t count, uint8_t* codes, Map map = {}) const {
    for_each_segment(group_cols, col, count, [&](int64_t group, int64_t begin, int64_t end) {
      unpack_stream<4>(segment_bytes(group, col + begin), end - begin, codes + begin, map);
    });
  }

  static F32 values(const uint8_t* doubled, const Params& params) {
    return level_values(doubled, params);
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
    return e2m1_codes<Ties::kAway>(x, encoder.multiplier);
  }

  void pack(int64_t col, int64_t count, const uint8_t* codes) const {
    for_each_segment(group_cols, col, count, [&](int64_t group, int64_t begin, int64_t end) {
      pack_stream<4>(codes + begin, end - begin, segment_bytes(group, col + begin));
    });
  }

 private:
  // Before a column's byte come the earlier columns, two to a byte, and an exponent per group.
  uint8_t* segment_bytes(int64_t group, int64_t col) const { return data + (col >> 1) + group; }
};

// OCP's E2M1 has a -0, which a whole number cannot hold. So each code maps to a byte: bit 7 is the
// sign, and bits 3 to 0 become bits 25 to 22 of an f32 that is the element times 2^-125.
struct TinyFloatBytes {
  LOWBIT_INLINE U8 operator()(U8 codes) const {
    static constexpr uint8_t kBytes[16] = {0x00, 0x02, 0x04, 0x05, 0x06, 0x07, 0x08, 0x09,
                                           0x80, 0x82, 0x84, 0x85, 0x86, 0x87, 0x88, 0x89};
    return look_up(kBytes, codes);
  }
};

struct OcpVectors : OcpLanes {
  using CodeMap = TinyFloatBytes;
  using OcpLanes::OcpLanes;

  template <class Map = Unchanged>
  void unpack(int64_t col, int64_t count, uint8_t* codes, Map map = {}) const {
    unpack_stream<4>(data + (col >> 1), count, codes, map);
  }

  static F32 values(const uint8_t* bytes, const Params& params) {
    return F32(U32(widen_i8(bytes)) << 22 & 0x83C00000U) * 0x1p125F * params.scale;
  }

  static U8 codes_of(const FourVectors& x, const Encoder& encoder) {
    return encoder.multiplier == 0 ? U8{} : e2m1_codes<Ties::kToEven>(x, encoder.multiplier);
  }

  static U8 codes_of_scaled(const FourVectors& x) { return e2m1_codes<Ties::kToEven>(x, 1); }

  void pack(int64_t col, int64_t count, const uint8_t* codes) const {
    pack_stream<4>(codes, count, data + (col >> 1));
  }
};

}  // namespace

const ChunkCodec& chunk_codec(CodecTag<Mx4Codec> /*tag*/, const Matrix& matrix) {
  return group_chunks<Mx4Vectors>(matrix);
}

const ChunkCodec& chunk_codec(CodecTag<OcpCodec> /*tag*/, const Matrix& matrix) {
  if (has_fp8_elements(matrix.format)) return mxfp8_chunk_codec(matrix.format.elements);
  assert(matrix.format.elements == Elements::kE2m1);
  return group_chunks<OcpVectors>(matrix);
}

}  // namespace lowbit::LOWBIT_ISA
