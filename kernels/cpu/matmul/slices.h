// The order in which the kernels that have a lane for each weight row go through a block.
#pragma once

#include "kernels/cpu/matmul/driver.h"
#include "kernels/cpu/matmul/pack/panel_params.h"

namespace lowbit::LOWBIT_ISA {

// The same columns, `panels` panels on. Past the end it repeats the last panel, and the repeat's
// sums are never written.
LOWBIT_INLINE PanelSlice later_panel(const MatmulProblem& p, const PanelSlice& slice,
                                     int64_t panels) {
  return {min(slice.panel + panels, (p.n() - 1) / kPanelRows), slice.col, slice.count};
}

// Calls visit(slice, the slice's first column of the block's sums), for one panel in every
// `Panels`.
template <int64_t Panels, int64_t SumsInRow, class Visit>
LOWBIT_INLINE void for_each_slice(const MatmulProblem& p, const BlockOfSums<SumsInRow>& block,
                                  int64_t cols, Visit visit) {
  for (int64_t col = 0; col < p.k(); col += cols) {
    for (int64_t n = 0; n < block.cols; n += Panels * kPanelRows) {
      visit(PanelSlice{(block.top_n + n) / kPanelRows, col, min(cols, p.k() - col)}, n);
    }
  }
}

// While a block's slices are multiplied, the next block's rows are brought into L2. A slice asks
// for its share of their bytes in the order they are stored, which memory serves far faster than it
// would the slice's own columns of every row.
class SlicePrefetcher {
 public:
  // For `panels` side by side, in a block of `block_rows` weight rows.
  SlicePrefetcher(const MatmulProblem& p, const PanelSlice& slice, int64_t panels,
                  int64_t block_rows, int64_t shares);

  LOWBIT_INLINE void prefetch_share() {
#pragma GCC unroll 1
    for (int64_t i = 0; i < count_; ++i) {
      if (is_across_pages(order_) && i == 0) {
        prefetch_across_pages(runs_[i].start, runs_[i].done, runs_[i].share);
      } else {
        prefetch<Cache::kL2>(runs_[i].start, runs_[i].done, runs_[i].share);
      }
      runs_[i].done += runs_[i].share;
    }
  }

 private:
  struct Run {
    const uint8_t* start;
    int64_t done;
    int64_t share;
  };

  Run runs_[3];
  int64_t count_ = 0;
  Prefetching order_;
};

}  // namespace lowbit::LOWBIT_ISA
