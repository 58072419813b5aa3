// Dequantize and embedding, which differ only in the rows they pick.
#include "kernels/reference/kernels.h"
#include "kernels/reference/values.h"

namespace lowbit::reference {
namespace {

constexpr double kNanosecondsPerValue = 6;

void decode_row(const Matrix& matrix, int64_t row, const Dense& out, int64_t out_row) {
  for_each_value(matrix, row, 0, matrix.cols,
                 [&](int64_t col, float value) { out.set(out_row, col, value); });
}

Schedule schedule_dequantize(const DequantizeProblem& p) {
  return {rows_phase(p.out, kNanosecondsPerValue)};
}

int64_t dequantize(const DequantizeProblem& p, const uint8_t* /*workspace*/, int64_t begin,
                   int64_t end) {
  for (int64_t row = begin; row < end; ++row) decode_row(p.tensor, row, p.out, row);
  return kNoFault;
}

Schedule schedule_embedding(const EmbeddingProblem& p) {
  return {{p.out.rows, kNanosecondsPerValue * element_count(p.out)}};
}

int64_t embedding(const EmbeddingProblem& p, const uint8_t* /*workspace*/, int64_t begin,
                  int64_t end) {
  return for_each_row(p.lookup, begin, end, [&](int64_t place, const Matrix& table, int64_t row) {
    if (row >= 0) return decode_row(table, row, p.out, place);
    for (int64_t col = 0; col < p.out.cols; ++col) p.out.set(place, col, 0);
  });
}

}  // namespace

constinit const Kernel<DequantizeProblem> kDequantize = {
    .name = "dequantize.reference", .schedule = schedule_dequantize, .run = dequantize};

constinit const Kernel<EmbeddingProblem> kEmbedding = {
    .name = "embedding.reference", .schedule = schedule_embedding, .run = embedding};

}  // namespace lowbit::reference
