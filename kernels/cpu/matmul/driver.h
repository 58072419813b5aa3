// The driver that every matmul kernel shares. It cuts the output into blocks of at most kMc x kNc,
// has the kernel sum each, and writes them. docs/architecture.md has a picture.
#pragma once

#include "kernels/cpu/matmul/costs.h"
#include "kernels/cpu/simd/floats.h"

namespace lowbit::LOWBIT_ISA {

constexpr int64_t kMc = 132;  // this many rows of x, one chunk wide, stay in L2
// For kernels that stage three panels of floats. With these sums, they fit a stack of 64 KB.
constexpr int64_t kSmallMc = 60;
constexpr int64_t kNc = 48;
// mc is a multiple of this, which saves most microkernels a short last call.
constexpr int64_t kMrMultiple = 12;

// How many bytes ahead weights are prefetched into L1, and how many more when it is across pages.
constexpr int64_t kStreamAhead = 1024;

// Only processors with AVX-512 ask for that, so other kernels are spared the test.
LOWBIT_INLINE bool is_across_pages(Prefetching prefetching) {
  return kLanes == 16 && prefetching == Prefetching::kAcrossPages;
}

using Sums = float[kNc];

// out[top_m + (0 to rows), top_n + (0 to cols)], and its sums so far.
template <int64_t SumsInRow>
struct BlockOfSums {
  int64_t top_m;
  int64_t rows;
  int64_t top_n;
  int64_t cols;
  float (*sums)[SumsInRow];
};
using OutputBlock = BlockOfSums<kNc>;

// How a kernel wants the output cut.
struct Blocking {
  int64_t panels_in_item = 1;
  int64_t most_nc = kNc;
  int64_t most_mc = kMc;
  int64_t mr_multiple = kMrMultiple;
  int64_t sums_in_row = kNc;
  int64_t rows_at_least = 2;  // a microkernel may add to sums up to a multiple of this many rows
};

LOWBIT_INLINE void add_to(float* sums, F32 more) { store(sums, load<F32>(sums) + more); }

// Adds the bias to row m's `count` sums from weight row n on, and writes them. `sums` has room up
// to a whole vector.
void write_sums(const MatmulProblem& p, int64_t m, int64_t n, int64_t count, float* sums);

// Goes through the blocks of some items, a row of blocks at a time.
class BlockCursor {
 public:
  int64_t top_m = 0;
  int64_t rows = 0;
  int64_t top_n = 0;
  int64_t cols = 0;

  // `sums` has room for the largest block.
  BlockCursor(const MatmulProblem& p, const Blocking& cut, int64_t begin, int64_t end, float* sums);

  // Writes the block at hand, and clears the sums for the next. False if there is none.
  bool advance();

 private:
  const MatmulProblem& p_;
  const Blocking cut_;
  float* const sums_;
  int64_t first_n_;
  int64_t end_n_;
  int64_t nc_;
  int64_t mc_;
};

// Calls multiply(block) with sums that start at zero.
template <Blocking Cut = Blocking{}, class Multiply>
LOWBIT_INLINE int64_t for_each_block(const MatmulProblem& p, int64_t begin, int64_t end,
                                     Multiply multiply) {
  constexpr int64_t kItemRows = Cut.panels_in_item * kPanelRows;
  static_assert(Cut.most_nc % kItemRows == 0 && Cut.most_nc <= Cut.sums_in_row);
  static_assert(Cut.most_mc % Cut.mr_multiple == 0 && Cut.mr_multiple % Cut.rows_at_least == 0);
  alignas(kCacheLine) float sums[Cut.most_mc][Cut.sums_in_row];
  for (BlockCursor at(p, Cut, begin, end, sums[0]); at.advance();)
    multiply(BlockOfSums<Cut.sums_in_row>{at.top_m, at.rows, at.top_n, at.cols, sums});
  return kNoFault;
}

Schedule schedule_panels(const MatmulProblem& p, const Cost& cost, int64_t workspace_per_row);

}  // namespace lowbit::LOWBIT_ISA
