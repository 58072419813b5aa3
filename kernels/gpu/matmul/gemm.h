// What the GPU's tiled matmul kernels share: cutting the work, and writing sums.
#pragma once

#include "kernels/gpu/common/bytes.h"

namespace lowbit::gpu {

// A block's share of out, and how much of K it takes at a time.
struct TileShape {
  int m;
  int n;
  int k;
};

// Where a launch's sums go. With K split, each block's go to the workspace, and the last of a
// tile's blocks to finish adds them, always in the same order.
struct Output {
  Dense out;
  Dense bias;
  Plane x_scales;  // f32, or no rows; likewise the next
  Plane weight_scales;
  int64_t splits;
  int64_t split_cols;
  float* partials;
  Atomic* arrivals;  // for each tile
  Atomic tag;

  LOWBIT_DEVICE void finish(int64_t m, int64_t n, float sum, int64_t bias_row = 0) const {
    if (weight_scales.rows > 0) sum *= load<float>(weight_scales.row(n));
    if (x_scales.rows > 0) sum *= load<float>(x_scales.row(m));
    out.set(m, n, bias.present() && bias_row >= 0 ? sum + bias.get(bias_row, n) : sum);
  }

  LOWBIT_DEVICE float& partial(int64_t split, int64_t m, int64_t n) const {
    return partials[(split * out.rows + m) * out.cols + n];
  }

  // Counts a block in, and says whether it is its tile's last. A workspace holds anything at first,
  // and clearing it would take a launch. So a tile's word has a tag that is drawn for each launch:
  //
  //   | tag: 48 | blocks that have arrived: 16 |
  //
  // A block that finds another tag puts in this one, with a count of 0. The last takes it out
  // again, so that a graph can run the same launch once more.
  LOWBIT_DEVICE bool arrives_last(int64_t tile) const {
    constexpr Atomic kCount = 0xFFFF;
    Atomic* word = arrivals + tile;
    const Atomic found = atomic_swap_if(word, ~tag, tag);
    if (found != ~tag && (found & ~kCount) != tag) atomic_swap_if(word, found, tag);
    if (atomic_add(word, 1) + 1 != (tag | Atomic(splits))) return false;
    atomic_swap_if(word, tag | Atomic(splits), ~tag);
    return true;
  }
};

// What one block does.
struct BlockWork {
  int64_t tile;
  int64_t top_m;
  int64_t top_n;
  int64_t rows_left;  // of x, from the tile's first; there may be more than it has
  int64_t split;
  int64_t begin;  // of K
  int64_t end;
  // These two are for a grouped product, whose tile has any slots.
  const int64_t* slots = nullptr;
  int64_t expert = 0;

  LOWBIT_DEVICE int64_t out_row(int row) const {
    return slots != nullptr ? slots[row] : top_m + row;
  }
};

// Blocks that share weights are neighbours, so that they meet in L2.
LOWBIT_DEVICE BlockWork work_of(const Output& output, int tile_m, int tile_n, int64_t k,
                                int64_t block) {
  const int64_t down = ceil_div(output.out.rows, tile_m);
  const auto [split, tile] = divide(block, down * ceil_div(output.out.cols, tile_n));
  const auto [across, row] = divide(tile, down);
  const int64_t begin = split * output.split_cols;
  return {tile,
          row * tile_m,
          across * tile_n,
          output.out.rows - row * tile_m,
          split,
          begin,
          min(begin + output.split_cols, k)};
}

// What the cost rule knows of a kernel.
struct GemmRates {
  double flops;         // in a nanosecond
  double instructions;  // to decode a weight, each time that it is read
  double x_size;        // in bytes
  int resident_blocks;  // in a multiprocessor, by its registers and shared memory
  int stages_in_flight;
};

// The host's side of one product. The workspace starts with `x_bytes` that are the kernel's own.
class GemmPlan {
 public:
  // With `may_split`, K is cut until there are blocks enough to fill a large GPU.
  GemmPlan(const MatmulProblem& p, TileShape tile, bool may_split, int64_t x_bytes);

  int64_t blocks() const { return tiles_ * splits_; }

  // For a kernel that was asked to split.
  const char* why_no_split() const;

  Schedule schedule(const GemmRates& rates) const;
  Output output(const Launch& launch) const;

 private:
  int64_t partial_bytes() const;

  const MatmulProblem& p_;
  TileShape tile_;
  int64_t x_bytes_;
  int64_t tiles_;
  int64_t splits_ = 1;
  int64_t split_cols_;
};

// The record of a `Family`, which has why_not(p), plan(p, may_split), rates(p) and run(p, plan,
// launch). Only a kernel that never splits can promise an order.
template <class Family, bool Splits>
constexpr Kernel<MatmulProblem> gemm_kernel(const char* name, SumOrder order) {
  return {
      .name = name,
      .why_not =
          [](const MatmulProblem& p) {
            const char* reason = Family::why_not(p);
            return reason != nullptr || !Splits ? reason : Family::plan(p, true).why_no_split();
          },
      .schedule =
          [](const MatmulProblem& p) { return Family::plan(p, Splits).schedule(Family::rates(p)); },
      .launch = [](const MatmulProblem& p, const Launch& launch) -> const char* {
        if (p.m() == 0 || p.n() == 0) return nullptr;
        return Family::run(p, Family::plan(p, Splits), launch);
      },
      .order = Splits ? SumOrder::kUnpromised : order};
}

// Two records of a family.
#define LOWBIT_WITH_AND_WITHOUT_SPLITS(name, order, ...)                      \
  gemm_kernel<__VA_ARGS__, false>("matmul." name "." LOWBIT_GPU_NAME, order), \
      gemm_kernel<__VA_ARGS__, true>("matmul." name "_split." LOWBIT_GPU_NAME, order)

// The workspace that FP8 activations take, or 0 for the other kinds.
int64_t fp8_x_bytes(const MatmulProblem& p);

// x as a quantized matrix. If it is to be FP8, this enqueues its quantization to the start of the
// workspace.
Matrix quantized_x(const MatmulProblem& p, Queue& queue);

const char* why_not_rowwise_fp8(const MatmulProblem& p);

}  // namespace lowbit::gpu
