// What every operation needs from a format, at SIMD speed. Operations are written once over this.
#pragma once

#include "kernels/cpu/simd.h"

namespace lowbit::LOWBIT_ISA {

// Writes exactly `count` values of a row, at most kChunk, from a `col` that is a multiple of it.
using Decoder = void (*)(const Matrix& matrix, int64_t row, int64_t col, int64_t count, float* out);

struct ChunkCodec {
  Decoder decode;

  // The same, past the caches. `out` and each group's place in it must suit stream().
  Decoder decode_streamed;

  // Quantizes the band that starts at row `top`. False if the format cannot hold it.
  bool (*encode)(const QuantizeProblem& problem, int64_t top);
};

const ChunkCodec& int_chunks();
const ChunkCodec& torchao_chunks();
const ChunkCodec& fbgemm_chunks();
const ChunkCodec& deepspeed_chunks(const Format& format);
const ChunkCodec& mx4_chunks();
const ChunkCodec& fp8_chunks(const Format& format);
const ChunkCodec& u4_tiles_chunks();

LOWBIT_INLINE const ChunkCodec& chunk_codec(const Matrix& matrix) {
  switch (matrix.layout) {
    case Layout::kInt: return int_chunks();
    case Layout::kTorchao: return torchao_chunks();
    case Layout::kFbgemm: return fbgemm_chunks();
    case Layout::kDeepspeed: return deepspeed_chunks(matrix.format);
    case Layout::kMx4: return mx4_chunks();
    case Layout::kFp8: return fp8_chunks(matrix.format);
    case Layout::kU4Tiles: return u4_tiles_chunks();
  }
  __builtin_unreachable();
}

}  // namespace lowbit::LOWBIT_ISA
