#include "kernels/cpu/matmul/slices.h"

#include <initializer_list>

namespace lowbit::LOWBIT_ISA {

SlicePrefetcher::SlicePrefetcher(const MatmulProblem& p, const PanelSlice& slice, int64_t panels,
                                 int64_t block_rows, int64_t shares)
    : order_(p.prefetching) {
  const Matrix& matrix = p.weights;
  const int64_t top = slice.panel * kPanelRows + block_rows;
  const int64_t rows_in_one = is_tiled(matrix) ? kPanelRows : 1;
  const int64_t stored_rows = panels * kPanelRows / rows_in_one;
  const float per_col = float(stored_rows) / float(matrix.cols);
  const float per_share = per_col * float(slice.count) / float(shares);
  for (const Plane* plane : {&matrix.data, &matrix.scales, &matrix.zeros}) {
    const bool has_own_rows = plane == &matrix.data || plane->rows >= matrix.rows;
    const bool is_dense = plane->stride <= 2 * plane->row_bytes;
    if (top >= matrix.rows || !has_own_rows || !is_dense) continue;
    const auto stride = float(plane->stride);
    runs_[count_++] = {plane->row(top / rows_in_one), int64_t(stride * per_col * float(slice.col)),
                       int64_t(stride * per_share) + 1};
  }
}

}  // namespace lowbit::LOWBIT_ISA
