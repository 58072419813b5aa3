// The layouts that hold a plain bit stream: intN, and FBGEMM's rows.
#include "kernels/codec/fbgemm.h"
#include "kernels/codec/int.h"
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

  static F32 values(const uint8_t* codes, const Params& params) {
    return zero_point_values(codes, params);
  }
};

struct SignVectors : IntVectors {
  using IntVectors::IntVectors;

  template <class Map = Unchanged>
  void unpack(int64_t col, int64_t count, uint8_t* codes, Map map = {}) const {
    unpack_stream<1>(data + (col >> 3), count, codes, map);
  }

  static U8 operands_of(U8 signs) { return signs + signs; }
};

struct FbgemmVectors : StreamVectors<FbgemmCodec> {
  using StreamVectors::StreamVectors;

  static F32 values(const uint8_t* codes, const Params& params) {
    return fma(splat(params.scale), to_float(widen_u8(codes)), splat(params.offset));
  }
};

}  // namespace

const ChunkCodec& int_chunks(const Matrix& matrix) {
  if (uses_mean_magnitude(matrix.format)) return group_chunks<SignVectors>(matrix);
  return group_chunks<IntVectors>(matrix);
}

const ChunkCodec& fbgemm_chunks(const Matrix& matrix) {
  return group_chunks<FbgemmVectors>(matrix);
}

}  // namespace lowbit::LOWBIT_ISA
