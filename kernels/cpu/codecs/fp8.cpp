#include "kernels/cpu/codecs/fp8.h"

#include "kernels/cpu/codecs/groups.h"

namespace lowbit::LOWBIT_ISA {
namespace {

template <Scheme Type>
struct Fp8Vectors : Fp8Codec {
  using Fp8Codec::Fp8Codec;

  static I32 codes_of(F32 x, const Encoder& encoder) {
    return fp8_codes<Type>(apply_fp8_multiplier(x, encoder.multiplier));
  }

  void pack(int64_t col, int64_t count, const uint8_t* codes) const {
    pack_stream<8>(codes, count, data + col);
  }
};

template <Scheme Type>
void decode(const Matrix& matrix, int64_t row, int64_t col, int64_t count, float* out) {
  const Fp8Codec codec(matrix, row);
  decode_fp8<Type>(codec.data + col, count, codec.params(0).scale, out);
}

}  // namespace

ChunkCodec fp8_chunks(const Format& format) {
  return with_fp8_type(format.scheme, []<Scheme Type>(Fp8Tag<Type>) {
    return ChunkCodec{decode<Type>, encode_groups<Fp8Vectors<Type>>};
  });
}

}  // namespace lowbit::LOWBIT_ISA
