// Lookups of short rows, where finding and unpacking a row cost as much as writing it. Its codec
// does that for several at a time.
#include "kernels/cpu/embedding/lookups_staged.h"

#include "kernels/cpu/embedding/row_staging.h"

namespace lowbit::LOWBIT_ISA {
namespace {

template <StagedElements Elements>
int64_t write_rows(const Lookup& lookup, const TableBinding& feature, int64_t place, int64_t end,
                   const Dense& given_out) {
  using Staging = RowStaging<Elements>;
  const Dense out = given_out;  // a copy, which the stores cannot be taken to change
  Staging staging(*feature.table, 0, out.cols);
  const FarPrefetcher prefetcher(*feature.table);
  const int64_t most_rows = min<int64_t>(staging.most_rows(), 16);
  int64_t rows[Staging::kMostRows + kRowsAhead] = {};
  int64_t known = 0;  // of the rows from `place` on
  while (true) {
    for (; known < min(most_rows + kRowsAhead, end - place); ++known) {
      const int64_t row = feature.row_of(lookup.indices.integer(place + known));
      if (row < 0) {
        end = place + known;
        break;
      }
      rows[known] = row;
    }
    const int64_t count = min(most_rows, known);
    if (count == 0) return place;
    staging.stage(rows, nullptr, count);
    const int64_t pitch = staging.pitch();
    for (int64_t i = 0; i < count; ++i) {
      prefetcher.fetch_params(rows[i + kRowsAhead]);
      const uint8_t* const from = staging.elements_at(i, 0);
      uint8_t* const to = out.row(place + i);
#pragma GCC unroll 1
      for (int64_t col = 0; col < out.cols; col += kStepCols) {
        prefetch_coming_output(to + col * sizeof(float), out.stride, kStepVectors);
        const Params params = staging.params_at(col)[i * pitch];
        LOWBIT_UNROLL
        for (int64_t v = 0; v < kStepVectors; ++v) {
          store(to + col * sizeof(float) + v * kVectorBytes,
                Staging::values(from + col * Staging::kElementBytes, v, params));
        }
      }
    }
    place += count;
    known -= count;
    std::memmove(rows, rows + count, known * sizeof *rows);
  }
}

}  // namespace

RowWriter staging_row_writer(const Matrix& table, DType dtype) {
  const RowStager& stager = chunk_codec(table).stager;
  const bool suits =
      dtype == DType::kF32 && table.cols > 0 && table.cols <= kChunk && table.cols % kStepCols == 0;
  if (!suits || !can_stage(table, stager) || !stager.is_exact) return nullptr;
  return with_staged_elements(stager.elements, [](auto elements) { return &write_rows<elements>; });
}

}  // namespace lowbit::LOWBIT_ISA
