// Bringing weight rows and their scales to the microkernels of fp8_rows.h.
#include "kernels/cpu/matmul/fp8_rows.h"

namespace lowbit::LOWBIT_ISA::fp8_rows {
namespace {

constexpr int64_t kMostGroups = kKc / kStepCols + kVectorBytes;

// The scales of a row's groups over some columns. A 0 follows, for a step that is not there.
LOWBIT_INLINE void read_scales(const Matrix& weights, const Centring& centring, int64_t row,
                               int64_t col, int64_t cols, float* scales) {
  const int64_t count = ceil_div(cols, weights.group_cols);
  const ParamRow stored = param_rows(weights, band_of(weights, row)).scales;
  uint8_t gathered[kMostGroups * sizeof(float)];
  const uint8_t* first = stored.at(group_at(weights, col));
  if (stored.gap > 0 || count % kLanes != 0) {
    store(gathered + count * stored.size, U8{});
    gather_params(stored, group_at(weights, col), count, gathered);
    first = gathered;
  }
  prefetch(first, 8 * stored.row_stride, count * stored.size);
  centring.convert({first, nullptr, nullptr, count}, scales, nullptr);
  scales[count] = 0;
}

// The `cols` that follow the whole vectors of `in`, through copies that end in zeros.
void multiply_tail(const Microkernels& kernels, int64_t rows, Operands in, int64_t cols,
                   bool has_groups, float* out) {
  U8 tails[4];
  for (int64_t j = 0; j < weight_rows(rows); ++j) {
    tails[j] = load<U8>(Tail(in.weights[j] + in.cols, cols).bytes);
    in.weights[j] = reinterpret_cast<const uint8_t*>(tails + j);
    if (has_groups) in.scales[j] += in.cols >> in.log2_group_cols;
  }
  in.x += in.cols / 4 * kernels.parts;
  in.ahead = 0;
  in.cols = kVectorBytes;
  kernels.for_rows[rows](in, out);
}

// At most kMr rows of x, by all of a block's weight rows.
void multiply_rows(const MatmulProblem& p, const Microkernels& kernels, const float* x,
                   int64_t rows, const OutputBlock& block, float* sums) {
  const int64_t nr = weight_rows(rows);
  const Plane& data = p.weights.data;
  const Centring centring(p.weights.format);
  const bool has_groups = !has_one_float_scale(p.weights);
  // If rows share their scales, those of a panel all do.
  const bool is_shared = shares_parameters(p.weights);
  alignas(kVectorBytes) float scales[4][kMostGroups];
  for (int64_t col = 0; col < p.k(); col += kKc) {
    const int64_t cols = min(kKc, p.k() - col);
    const int64_t next_range = col + kKc < p.k() ? kKc : block.cols * data.stride - col;
    for (int64_t n = 0; n < block.cols; n += nr) {
      Operands in = {.weights = {},
                     .ahead = n + nr < block.cols ? nr * data.stride : next_range - n * data.stride,
                     .x = x + col / 4 * kernels.parts,
                     .x_pitch = row_words(p),
                     .cols = cols - cols % kVectorBytes,
                     .scales = {},
                     .log2_group_cols = p.weights.group_shift};
      for (int64_t j = 0; j < nr; ++j) {
        const int64_t row = min(block.top_n + n + j, p.n() - 1);
        in.weights[j] = data.row(row) + col;
        in.scales[j] = scales[is_shared ? 0 : j];
        if (has_groups && (!is_shared || (j == 0 && n % kPanelRows == 0)))
          read_scales(p.weights, centring, row, col, cols, scales[j]);
      }
      if (in.cols > 0) kernels.for_rows[rows](in, sums + n);
      if (in.cols < cols) multiply_tail(kernels, rows, in, cols - in.cols, has_groups, sums + n);
    }
  }
}

}  // namespace

int64_t multiply(const MatmulProblem& p, const uint8_t* workspace, int64_t begin, int64_t end,
                 const Microkernels& kernels) {
  const bool has_groups = !has_one_float_scale(p.weights);
  return for_each_block(p, begin, end, [&](const OutputBlock& block) {
    const float* x = reinterpret_cast<const float*>(workspace) + block.top_m * row_words(p);
    for (int64_t m = 0; m < block.rows; m += kMr)
      multiply_rows(p, kernels, x + m * row_words(p), min(kMr, block.rows - m), block,
                    block.sums[m]);
    for (int64_t m = 0; m < block.rows; ++m) {
      const double shortfall =
          load<double>(x + m * row_words(p) + padded_cols(p)) * kernels.shortfall;
      for (int64_t n = 0; n < block.cols; ++n) {
        const float scale =
            has_groups ? 1 : load<float>(p.weights.scales.row(band_of(p.weights, block.top_n + n)));
        block.sums[m][n] = float(block.sums[m][n] * shortfall * scale);
      }
    }
  });
}

}  // namespace lowbit::LOWBIT_ISA::fp8_rows
