// The layouts that hold a plain bit stream: intN, FBGEMM's rows, and intN's prepacked tiles.
#include "kernels/codec/fbgemm.h"
#include "kernels/codec/int.h"
#include "kernels/codec/u4_tiles.h"
#include "kernels/cpu/codecs/bit_stream.h"
#include "kernels/cpu/codecs/groups.h"

namespace lowbit::LOWBIT_ISA {
namespace {

template <class Codec>
struct StreamVectors : Codec {
  using Codec::Codec;

  void unpack(int64_t col, int64_t count, uint8_t* codes) const {
    with_bits(this->bits, [&](auto bits) {
      unpack_stream<bits>(this->data + (col >> 3) * bits, count, codes);
    });
  }

  U8 codes_of(const FourVectors& x, const Encoder& encoder) const {
    return affine_codes(x, encoder, this->bits);
  }

  void pack(int64_t col, int64_t count, const uint8_t* codes) const {
    with_bits(this->bits,
              [&](auto bits) { pack_stream<bits>(codes, count, this->data + (col >> 3) * bits); });
  }
};

struct IntVectors : StreamVectors<IntCodec> {
  using StreamVectors::StreamVectors;

  void unpack(int64_t col, int64_t count, uint8_t* codes) const {
    if (!is_sign_bit()) return StreamVectors::unpack(col, count, codes);
    unpack_stream<1>(data + (col >> 3), count, codes, [](U8 signs) { return signs + signs; });
  }

  static F32 values(const uint8_t* codes, const Params& params) {
    return zero_point_values(codes, params);
  }
};

struct FbgemmVectors : StreamVectors<FbgemmCodec> {
  using StreamVectors::StreamVectors;

  static F32 values(const uint8_t* codes, const Params& params) {
    return fma(splat(params.scale), to_float(widen_u8(codes)), splat(params.offset));
  }
};

struct U4TilesVectors : U4TilesCodec {
  using U4TilesCodec::U4TilesCodec;

  void unpack(int64_t col, int64_t count, uint8_t* codes) const {
    alignas(kVectorBytes) uint8_t stream[kChunk / 2] = {};
    const int64_t padded = round_up(count, kTileStepCols);
    for (int64_t tile = 0; tile < padded / kTileCols; ++tile) {
      std::memcpy(stream + tile * kTileLaneBytes, lane(col / kTileCols + tile), kTileLaneBytes);
    }
    unpack_stream<4>(stream, padded, codes);
  }

  static F32 values(const uint8_t* codes, const Params& params) {
    return zero_point_values(codes, params);
  }
};

}  // namespace

const ChunkCodec& int_chunks() { return kGroupChunks<IntVectors>; }
const ChunkCodec& fbgemm_chunks() { return kGroupChunks<FbgemmVectors>; }
const ChunkCodec& u4_tiles_chunks() {
  static constexpr ChunkCodec kChunks = {decode_groups<U4TilesVectors, Stores::kCached>,
                                         decode_groups<U4TilesVectors, Stores::kStreamed>, nullptr};
  return kChunks;
}

}  // namespace lowbit::LOWBIT_ISA
