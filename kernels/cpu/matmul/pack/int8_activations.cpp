#include "kernels/cpu/matmul/pack/int8_activations.h"

namespace lowbit::LOWBIT_ISA {

bool scale_steps(Int8Step* steps, int64_t count, float factor) {
  bool is_huge = false;
  for (int64_t i = 0; i < count; ++i) {
    is_huge = is_huge || abs(steps[i].scale) > 0x1p100F;
    steps[i].scale *= factor;
  }
  return is_huge;
}

void scale_sums(float* sums, int64_t count, float factor) {
  for (int64_t n = 0; n < count; ++n) sums[n] *= factor;
}

Schedule schedule_scaled_rows(const MatmulProblem& p, const Cost& cost, int64_t x_bytes) {
  Schedule schedule = schedule_panels(p, cost, 0);
  if (schedule.run.items > 0) schedule.workspace_bytes = row_factor_bytes(p) + x_bytes;
  return schedule;
}

const char* why_not_int8_steps(const MatmulProblem& p) {
  if (!suits_tiles(p.weights)) return kNotForTiles;
  if (!has_integer_operands(p.weights.format)) return "the weights' levels are not whole numbers";
  return why_not_int8(p);
}

// An x that came quantized may have a scale for every step, and codes of -128, which could
// overflow.
const char* why_not_int8_blocks(const MatmulProblem& p) {
  if (p.activations != Activations::kInt8) return "x is not rounded to int8 by this call";
  if (activation_block_cols(p.weights.format) == kNarrowBlockCols) {
    return "weights have neither sub-scales, nor 2, 4 or 8 bits in groups of a multiple of 128";
  }
  return why_not_int8_steps(p);
}

}  // namespace lowbit::LOWBIT_ISA
