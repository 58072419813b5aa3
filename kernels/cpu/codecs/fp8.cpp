#include "kernels/cpu/codecs/fp8.h"

#include "kernels/cpu/codecs/bit_stream.h"
#include "kernels/cpu/codecs/groups.h"

namespace lowbit::LOWBIT_ISA {
namespace {

template <Scheme Type>
struct Fp8Vectors : Fp8Codec {
  using Fp8Codec::Fp8Codec;

  // FP8 has no zero point, so that field says whether the row is plain.
  Encoder fit(int64_t group, const GroupStats& stats, const QuantizeOptions& options) const {
    Encoder encoder = Fp8Codec::fit(group, stats, options);
    encoder.zero = is_plain_fp8_row(stats, options) ? 1 : 0;
    return encoder;
  }

  static U8 codes_of(const FourVectors& x, const Encoder& encoder) {
    return fp8_codes<Type>(x, encoder.multiplier, encoder.zero != 0);
  }

  void pack(int64_t col, int64_t count, const uint8_t* codes) const {
    pack_stream<8>(codes, count, data + col);
  }
};

template <Scheme Type, Stores How>
void decode(const Matrix& matrix, int64_t row, int64_t col, int64_t count, float* out) {
  const Fp8Codec codec(matrix, row);
  decode_fp8<Type, How>(codec.data + col, count, codec.params(0).scale, out);
}

template <Scheme Type>
constexpr ChunkCodec kChunks = {decode<Type, Stores::kCached>, decode<Type, Stores::kStreamed>,
                                encode_groups<Fp8Vectors<Type>>};

}  // namespace

const ChunkCodec& fp8_chunks(const Matrix& matrix) {
  return *with_fp8_type(matrix.format.scheme,
                        []<Scheme Type>(Fp8Tag<Type>) { return &kChunks<Type>; });
}

}  // namespace lowbit::LOWBIT_ISA
