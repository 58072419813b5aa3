// What the integer kernels share in reading x.
//
// A step's scale is multiplied by up to 2^24 on its way into a sum. If that could overflow, the
// whole row of x is scaled down by 2^32, and undo_row_scaling() scales its results back up. The
// workspace starts with the factor that each row needs for that.
#pragma once

#include <initializer_list>

#include "kernels/cpu/matmul/driver.h"
#include "kernels/cpu/matmul/pack/activations.h"
#include "kernels/cpu/matmul/pack/panel_params.h"

namespace lowbit::LOWBIT_ISA {

LOWBIT_INLINE int64_t step_count(const MatmulProblem& p) { return ceil_div(p.k(), kStepCols); }

LOWBIT_INLINE int64_t row_factor_bytes(const MatmulProblem& p) {
  return round_up(p.m() * int64_t{sizeof(float)}, kWorkspaceAlignment);
}

// Multiplies each step's scale. True if one could have overflowed without that.
bool scale_steps(Int8Step* steps, int64_t count, float factor);

void scale_sums(float* sums, int64_t count, float factor);

// Calls visit(col, count, steps) for each chunk of a row of x, and again if the row turns out to
// need scaling down.
template <class Visit>
LOWBIT_INLINE void for_each_int8_chunk(const MatmulProblem& p, int64_t m, uint8_t* workspace,
                                       Visit visit) {
  Int8Step steps[kChunkSteps];
#pragma GCC unroll 1
  for (const float row_scaling : {1.0F, 0x1p-32F}) {
    bool is_huge = false;
    for (int64_t col = 0; col < p.k(); col += kChunk) {
      const int64_t count = min(kChunk, p.k() - col);
      read_int8_steps(p, m, col, count, steps);
      if (scale_steps(steps, ceil_div(count, kStepCols), row_scaling)) is_huge = true;
      visit(col, count, steps);
    }
    store_float(DType::kF32, workspace, m, 1 / row_scaling);
    if (!is_huge) return;
  }
}

// The same with visit(the step's number in the row, the step).
template <class Visit>
LOWBIT_INLINE void for_each_int8_step(const MatmulProblem& p, int64_t m, uint8_t* workspace,
                                      Visit visit) {
  for_each_int8_chunk(p, m, workspace, [&](int64_t col, int64_t count, const Int8Step* steps) {
    for (int64_t i = 0; i * kStepCols < count; ++i) visit(col / kStepCols + i, steps[i]);
  });
}

// One of a step's `Parts`, followed by zeros.
template <int Parts>
LOWBIT_INLINE Int8Step part_of(const Int8Step& rounded, int part) {
  Int8Step own = {{}, rounded.scale};
  std::memcpy(own.codes, rounded.codes + part * kStepCols / Parts, kStepCols / Parts);
  return own;
}

template <int64_t SumsInRow>
LOWBIT_INLINE void undo_row_scaling(const BlockOfSums<SumsInRow>& block, const uint8_t* workspace) {
  for (int64_t m = 0; m < block.rows; ++m) {
    const float factor = load_float(DType::kF32, workspace, block.top_m + m);
    if (factor != 1) scale_sums(block.sums[m], block.cols, factor);
  }
}

Schedule schedule_scaled_rows(const MatmulProblem& p, const Cost& cost, int64_t x_bytes);

const char* why_not_int8_steps(const MatmulProblem& p);
const char* why_not_int8_blocks(const MatmulProblem& p);

}  // namespace lowbit::LOWBIT_ISA
