// Dequantize and embedding, which differ only in the rows they pick.
#include "kernels/cpu/codecs/chunk_codec.h"
#include "kernels/cpu/floats.h"
#include "kernels/cpu/kernels.h"

namespace lowbit::LOWBIT_ISA {
namespace {

constexpr double kNanosecondsPerValue = 0.4;

void decode_row(const ChunkCodec& codec, const Matrix& matrix, int64_t row, DType dtype,
                uint8_t* out) {
  const bool in_place = is_float_array(dtype, out);
  alignas(kVectorBytes) float buffer[kChunk];
  for (int64_t col = 0; col < matrix.cols; col += kChunk) {
    const int64_t count = min(kChunk, matrix.cols - col);
    codec.decode(matrix, row, col, count, in_place ? reinterpret_cast<float*>(out) + col : buffer);
    if (!in_place) narrow_floats(buffer, count, dtype, out + col * size_of(dtype));
  }
}

Schedule schedule_dequantize(const DequantizeProblem& p) {
  return {rows_phase(p.out, kNanosecondsPerValue)};
}

int64_t dequantize(const DequantizeProblem& p, const uint8_t* /*workspace*/, int64_t begin,
                   int64_t end) {
  const ChunkCodec codec = chunk_codec(p.tensor);
  for (int64_t row = begin; row < end; ++row) {
    decode_row(codec, p.tensor, row, p.out.dtype, p.out.row(row));
  }
  return kNoFault;
}

// The start of each plane's row. Past that, the hardware has seen the pattern.
void prefetch_row(const Matrix& table, int64_t row) {
  constexpr int64_t kMostBytes = 4 * kCacheLine;
  if (table.data.rows != table.rows || table.group_rows != 1) return;
  for (const auto member : kPlanes) {
    const Plane& plane = table.*member;
    if (plane.row_bytes == 0) continue;
    const int64_t bytes = min(plane.row_bytes, kMostBytes);
    prefetch(plane.row(row), 0, bytes);
    prefetch(plane.row(row), bytes - 1);
  }
}

Schedule schedule_embedding(const EmbeddingProblem& p) {
  return {{p.out.rows, kNanosecondsPerValue * element_count(p.out)}};
}

int64_t embedding(const EmbeddingProblem& p, const uint8_t* /*workspace*/, int64_t begin,
                  int64_t end) {
  constexpr int64_t kRowsAhead = 8;
  const ChunkCodec codec = chunk_codec(p.table);
  const auto index_at = [&](int64_t i) { return load_integer(p.indices.dtype, p.indices.data, i); };
  const auto in_table = [&](int64_t row) { return uint64_t(row) < uint64_t(p.table.rows); };
  for (int64_t i = begin; i < end; ++i) {
    if (i + kRowsAhead < end) {
      const int64_t coming = index_at(i + kRowsAhead);
      if (in_table(coming)) prefetch_row(p.table, coming);
    }
    const int64_t row = index_at(i);
    if (in_table(row)) {
      decode_row(codec, p.table, row, p.out.dtype, p.out.row(i));
    } else if (row == kPrunedRow) {
      std::memset(p.out.row(i), 0, p.out.cols * size_of(p.out.dtype));
    } else {
      return i;
    }
  }
  return kNoFault;
}

}  // namespace

constinit const Kernel<DequantizeProblem> kDequantize = {.name = "dequantize." LOWBIT_ISA_NAME,
                                                         .needs = kIsaFeatures,
                                                         .schedule = schedule_dequantize,
                                                         .run = dequantize};

constinit const Kernel<EmbeddingProblem> kEmbedding = {.name = "embedding." LOWBIT_ISA_NAME,
                                                       .needs = kIsaFeatures,
                                                       .schedule = schedule_embedding,
                                                       .run = embedding};

}  // namespace lowbit::LOWBIT_ISA
