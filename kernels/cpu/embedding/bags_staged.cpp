// Sums of rows that their codec first unpacks, a few at a time, into L1.
#include "kernels/cpu/embedding/row_staging.h"

namespace lowbit::LOWBIT_ISA {
namespace {

// Each length of pass is compiled for each kind of element, so longer ones would cost much code.
constexpr int64_t kPassSteps = min<int64_t>(kMostSteps, 4);

// Sums `count` staged rows from the `first`, over some steps from a column.
template <int64_t Steps, class Staging, class Prefetch>
LOWBIT_INLINE void sum_pass(const Staging& staging, int64_t first, int64_t count, int64_t col,
                            bool adds, uint8_t* out, Prefetch prefetch_for) {
  constexpr int64_t kVectors = Steps * kStepVectors;
  const Params* params[Steps];
  for (int64_t step = 0; step < Steps; ++step)
    params[step] = staging.params_at(col + step * kStepCols) + first * staging.pitch();
  F32 sums[kVectors] = {};
#pragma GCC unroll 1
  for (int64_t i = 0; i < count; ++i) {
    prefetch_for(i);
    const uint8_t* row = staging.elements_at(first + i, col);
    LOWBIT_UNROLL
    for (int64_t v = 0; v < kVectors; ++v)
      sums[v] = Staging::add_values(row, v, params[v / kStepVectors][i * staging.pitch()], sums[v]);
  }
  LOWBIT_UNROLL
  for (int64_t v = 0; v < kVectors; ++v) {
    uint8_t* place = out + col * sizeof(float) + v * kVectorBytes;
    store(place, adds ? load<F32>(place) + sums[v] : sums[v]);
  }
}

// Short bags are staged several at once, and a long one in parts from its own start.
template <StagedElements Elements>
void sum_staged(const BagRun& run) {
  RowStaging<Elements> staging(*run.table, run.col, run.cols);
  const int64_t most_rows = staging.most_rows();
  const FarPrefetcher prefetcher(*run.table);
  const int64_t cols = round_up(run.cols, kStepCols);
  int64_t staged_first = 0;
  int64_t staged_end = 0;
  for (int64_t bag = 0; bag < run.count; ++bag) {
    int64_t first = run.starts[bag];
    do {
      const int64_t end = min<int64_t>(run.starts[bag + 1], first + most_rows);
      if (end > staged_end) {
        staged_first = first;
        staged_end = end;
        for (int64_t later = bag + 2; later <= run.count && run.starts[later] <= first + most_rows;
             ++later)
          staged_end = run.starts[later];
        prefetch(run.coming_indices, first * 8, (staged_end - first) * 8);
        staging.stage(run.rows + first, run.weights != nullptr ? run.weights + first : nullptr,
                      staged_end - first);
      }
      const int64_t* coming = run.rows + first + kRowsAhead;
      for_each_pass<kPassSteps>(
          cols, [&](auto steps, int64_t col) __attribute__((always_inline)) {
            sum_pass<steps>(staging, first - staged_first, end - first, col,
                            /*adds=*/first > run.starts[bag], run.out + bag * run.out_stride,
                            [&](int64_t i) {
                              if (col == 0) prefetcher.fetch_params(coming[i]);
                            });
          });
      first = end;
    } while (first < run.starts[bag + 1]);
  }
}

}  // namespace

Pooler staging_pooler(const Matrix& table, int64_t cols) {
  const RowStager& stager = chunk_codec(table).stager;
  if (!can_stage(table, stager) || cols == 0) return {};
  const auto pool =
      with_staged_elements(stager.elements, [](auto elements) { return &sum_staged<elements>; });
  return {pool, 1, round_up(cols, kStepCols)};
}

}  // namespace lowbit::LOWBIT_ISA
