// Dequantize and embedding, which differ only in the rows they pick.
#include "kernels/cpu/codecs/chunk_codec.h"
#include "kernels/cpu/embedding/lookups_staged.h"
#include "kernels/cpu/simd/floats.h"
#include "kernels/interface/cpu_records.h"

namespace lowbit::LOWBIT_ISA {
namespace {

constexpr double kNanosecondsPerValue = 0.4 * kRelativeTime;

// An output this large would only push everything else out of the caches, and reading each line in
// before overwriting it would double the traffic.
constexpr int64_t kStreamedBytes = 16 << 20;

bool should_stream(const Matrix& matrix, const Dense& out) {
  const bool groups_are_aligned =
      matrix.group_cols % kLanes == 0 || matrix.groups == 1 || matrix.format.groups_run_down;
  return out.dtype == DType::kF32 && out.rows * out.cols >= kStreamedBytes / 4 &&
         groups_are_aligned &&
         (reinterpret_cast<uintptr_t>(out.data) | uintptr_t(out.stride)) % kStreamAlignment == 0;
}

void decode_row(Decoder decode, const Matrix& matrix, int64_t row, DType dtype, uint8_t* out) {
  const bool in_place = is_float_array(dtype, out);
  alignas(kVectorBytes) float buffer[kChunk];
  for (int64_t col = 0; col < matrix.cols; col += kChunk) {
    const int64_t count = min(kChunk, matrix.cols - col);
    decode(matrix, row, col, count, in_place ? reinterpret_cast<float*>(out) + col : buffer);
    if (!in_place) narrow_floats(buffer, count, dtype, out + col * size_of(dtype));
  }
}

Schedule schedule_dequantize(const DequantizeProblem& p) {
  return {rows_phase(p.out, kNanosecondsPerValue)};
}

int64_t dequantize(const DequantizeProblem& p, const uint8_t* /*workspace*/, int64_t begin,
                   int64_t end) {
  const ChunkCodec& codec = chunk_codec(p.tensor);
  const bool streams = should_stream(p.tensor, p.out);
  for (int64_t row = begin; row < end; ++row) {
    decode_row(streams ? codec.decode_streamed : codec.decode, p.tensor, row, p.out.dtype,
               p.out.row(row));
  }
  if (streams) finish_streaming();
  return kNoFault;
}

Schedule schedule_embedding(const EmbeddingProblem& p) {
  return {{p.out.rows, kNanosecondsPerValue * element_count(p.out)}};
}

int64_t decode_each(const EmbeddingProblem& p, int64_t begin, int64_t end) {
  return for_each_row(p.lookup, begin, end, [&](int64_t place, const Matrix& table, int64_t row) {
    if (row >= 0)
      return decode_row(chunk_codec(table).decode, table, row, p.out.dtype, p.out.row(place));
    std::memset(p.out.row(place), 0, p.out.cols * size_of(p.out.dtype));
  });
}

// Staging repays its setting up only over several rows. Where it stops at an index that is no row,
// others are likely near, so the next few are decoded one by one.
int64_t embedding(const EmbeddingProblem& p, const uint8_t* /*workspace*/, int64_t begin,
                  int64_t end) {
  constexpr int64_t kFewRows = 8;
  const Lookup& lookup = p.lookup;
  if (end - begin < kFewRows * lookup.feature_count) return decode_each(p, begin, end);
  for (int64_t f = 0, place = begin; place < end; ++f) {
    const int64_t last = min(lookup.start((f + 1) * lookup.batch), end);
    if (last <= place) continue;
    const TableBinding feature = lookup.feature(f);
    const RowWriter write_rows = staging_row_writer(*feature.table, p.out.dtype);
    while (place < last) {
      if (write_rows != nullptr) place = write_rows(lookup, feature, place, last, p.out);
      const int64_t stop = write_rows != nullptr ? min(place + 8 * kFewRows, last) : last;
      if (const int64_t fault = decode_each(p, place, stop); fault != kNoFault) return fault;
      place = stop;
    }
  }
  return kNoFault;
}

}  // namespace

constinit const Kernel<DequantizeProblem> kDequantize = {.name = "dequantize." LOWBIT_ISA_NAME,
                                                         .needs = kIsaMask,
                                                         .schedule = schedule_dequantize,
                                                         .run = dequantize};

constinit const Kernel<EmbeddingProblem> kEmbedding = {.name = "embedding." LOWBIT_ISA_NAME,
                                                       .needs = kIsaMask,
                                                       .schedule = schedule_embedding,
                                                       .run = embedding};

}  // namespace lowbit::LOWBIT_ISA
