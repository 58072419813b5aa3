// What every operation needs from a format, at SIMD speed. Operations are written once over this.
#pragma once

#include "kernels/cpu/codecs/staged_rows.h"
#include "kernels/formats/dispatch.h"

namespace lowbit::LOWBIT_ISA {

// Writes exactly `count` values of a row, at most kChunk, from a `col` that is a multiple of 128.
using Decoder = void (*)(const Matrix& matrix, int64_t row, int64_t col, int64_t count, float* out);

struct ChunkCodec {
  Decoder decode;

  // The same, with stores that bypass the caches. `out` and each group's place in it must suit
  // stream().
  Decoder decode_streamed;

  // Quantizes the band that starts at row `top`. False if the format cannot hold it.
  bool (*encode)(const QuantizeProblem& problem, int64_t top) = nullptr;

  // A chunk's codes as the scalar codec has them. It may write kSlack more.
  void (*unpack)(const Matrix& matrix, int64_t row, int64_t col, int64_t count,
                 uint8_t* codes) = nullptr;

  // The inverse. A vector of zeros must follow the codes.
  void (*pack)(const Matrix& matrix, int64_t row, int64_t col, int64_t count,
               const uint8_t* codes) = nullptr;

  RowStager stager = {};
};

// The SIMD twin of each scalar codec. chunk_codec() does not compile if one is missing.
const ChunkCodec& chunk_codec(CodecTag<IntCodec> tag, const Matrix& matrix);
const ChunkCodec& chunk_codec(CodecTag<TorchaoCodec> tag, const Matrix& matrix);
const ChunkCodec& chunk_codec(CodecTag<FbgemmCodec> tag, const Matrix& matrix);
const ChunkCodec& chunk_codec(CodecTag<DeepspeedCodec> tag, const Matrix& matrix);
const ChunkCodec& chunk_codec(CodecTag<Mx4Codec> tag, const Matrix& matrix);
const ChunkCodec& chunk_codec(CodecTag<Fp8Codec> tag, const Matrix& matrix);
const ChunkCodec& chunk_codec(CodecTag<ExecutorchCodec> tag, const Matrix& matrix);
const ChunkCodec& chunk_codec(CodecTag<OcpCodec> tag, const Matrix& matrix);
const ChunkCodec& chunk_codec(CodecTag<GgufCodec> tag, const Matrix& matrix);
const ChunkCodec& chunk_codec(CodecTag<Nf4Codec> tag, const Matrix& matrix);

LOWBIT_INLINE const ChunkCodec& chunk_codec(const Matrix& matrix) {
  return *with_source_codec(
      matrix.format, [&](auto tag)
                         __attribute__((always_inline)) { return &chunk_codec(tag, matrix); });
}

}  // namespace lowbit::LOWBIT_ISA
