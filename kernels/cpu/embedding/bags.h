// Pooling a run of bags, which is the only part of the operation that depends on the format.
#pragma once

#include "kernels/cpu/simd/simd.h"

namespace lowbit::LOWBIT_ISA {

// The most rows ahead that memory is asked for.
constexpr int64_t kRowsAhead = 48;

// Poolers work in steps of this many columns.
constexpr int64_t kStepCols = 32;
constexpr int64_t kStepVectors = kStepCols / kLanes;

// The sums of a pass over a bag's rows take half of the registers.
constexpr int64_t kMostSteps = kRegisters / 2 / kStepVectors;

// Some bags of one table, over at most kChunk columns from a multiple of kChunk.
struct BagRun {
  const Matrix* table;
  int64_t col;
  int64_t cols;
  // Each row's number, times the pooler's row_unit. kRowsAhead more follow, which are only
  // prefetched.
  const int64_t* rows;
  const float* weights;   // for each row, or null
  const int32_t* starts;  // bag i has the rows from starts[i] up to starts[i + 1]; starts[0] is 0
  int64_t count;
  uint8_t* out;  // f32, with no alignment
  int64_t out_stride;
  const uint8_t* coming_indices;  // the next run's, to prefetch
};

struct Pooler {
  // Writes each bag's weighted sum, or its maximum. A bag's bits do not depend on the others.
  void (*pool)(const BagRun& run);
  int64_t row_unit;      // 1, or the bytes from a row to the next, which spares it a multiply
  int64_t written_cols;  // the run's columns, or more if it writes whole steps
};

// For any format. The maximum of no rows is -Inf.
Pooler decoding_pooler(int64_t cols, bool is_max);

// These give a null `pool` for what they cannot take. The first two read rows where they lie, and
// the third first unpacks a few rows to bytes.
Pooler fused_row_pooler(const Matrix& table, int64_t cols, bool is_weighted, bool as_subnormals);
Pooler in_place_pooler(const Matrix& table, int64_t cols);
Pooler staging_pooler(const Matrix& table, int64_t cols);

// Whether its codes outgrow the L2 of every core with AVX-512. Rows of a smaller table come soon
// enough without being asked for from far ahead.
LOWBIT_INLINE bool is_large_table(const Matrix& table) {
  return table.data.rows * table.data.stride > int64_t{2} << 20;
}

// With AVX-512, asks for the same vectors of a later row of the output. Otherwise it does nothing.
LOWBIT_INLINE void prefetch_coming_output(const uint8_t* out, int64_t stride, int64_t vectors) {
  if constexpr (kLanes == 16) prefetch(out, 4 * stride, vectors * kVectorBytes);
}

LOWBIT_INLINE F32 greater_or_nan(F32 value, F32 so_far) {
  return either_is_nan(value, value) ? value : greater(value, so_far);
}

// Calls pass(steps as a constant, first column), over whole steps that cover `cols`. If those are
// not whole steps, the last pass overlaps the one before.
template <int64_t Steps = kMostSteps, class Pass>
LOWBIT_INLINE void for_each_pass(int64_t cols, Pass pass, int64_t at = 0) {
  assert(cols >= kStepCols);
  constexpr int64_t kCols = Steps * kStepCols;
  constexpr int64_t kLeast = Steps > 1 ? kCols : 1;
#pragma GCC unroll 1
  for (; cols - at >= kLeast; at += kCols) {
    pass(std::integral_constant<int64_t, Steps>{}, min(at, cols - kCols));
  }
  if constexpr (Steps > 1) for_each_pass<Steps / 2>(cols, pass, at);
}

// With several passes, bags are taken about `rows` rows at a time, which stay in L1 between passes.
LOWBIT_INLINE int64_t bags_at_once(const BagRun& run, int64_t passes, int64_t rows) {
  if (passes == 1) return run.count;
  return max<int64_t>(rows * run.count / max<int64_t>(run.starts[run.count], 1), 1);
}

}  // namespace lowbit::LOWBIT_ISA
