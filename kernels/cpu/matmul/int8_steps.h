// int8 activations, a step at a time, in the form that this instruction set's dot product takes.
#pragma once

#include "kernels/cpu/matmul/activations.h"
#include "kernels/cpu/panels.h"

// The primitives name this header.
#include LOWBIT_INT8_DOT

namespace lowbit::LOWBIT_ISA {

static_assert(kStepCols == kInt8Block);

template <int Bits>
struct StepOfX {
  int32_t words[Int8Dot<Bits>::kWords];
  float scale;
  float total;  // the sum of the values, for the weights' offsets

  LOWBIT_INLINE StepOfX(const Int8Block& block, int middle)
      : scale(block.scale),
        total(float(Int8Dot<Bits>::make_words(block.codes, middle, words)) * scale) {}
};

LOWBIT_INLINE int64_t step_count(const MatmulProblem& p) { return ceil_div(p.k(), kStepCols); }

// Calls visit(step, block) over a row of x.
template <class Visit>
LOWBIT_INLINE void for_each_int8_block(const MatmulProblem& p, int64_t m, Visit visit) {
  Int8Block blocks[kChunkSteps];
  for (int64_t col = 0; col < p.k(); col += kChunk) {
    const int64_t count = min(kChunk, p.k() - col);
    read_int8_blocks(p, m, col, count, blocks);
    for (int64_t i = 0; i * kStepCols < count; ++i) visit(col / kStepCols + i, blocks[i]);
  }
}

LOWBIT_INLINE const char* why_not_int8_steps(const MatmulProblem& p) {
  if (!suits_tiles(p.weights)) return kNotForTiles;
  return why_not_int8(p);
}

}  // namespace lowbit::LOWBIT_ISA
