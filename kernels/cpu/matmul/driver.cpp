#include "kernels/cpu/matmul/driver.h"

namespace lowbit::LOWBIT_ISA {

void write_sums(const MatmulProblem& p, int64_t m, int64_t n, int64_t count, float* sums) {
  int64_t col = n - p.dropped_rows;
  if (col < 0) {
    count += col;
    if (count <= 0) return;
    std::memmove(sums, sums - col, count * sizeof(float));
    col = 0;
  }
  for (int64_t i = 0; i < count && p.bias.present(); i += kLanes) {
    alignas(kVectorBytes) float buffer[kLanes];
    add_to(sums + i, load<F32>(floats_of(p.bias, 0, col + i, min(kLanes, count - i), buffer)));
  }
  uint8_t* to = p.out.at(p.out_row(m), col);
  if (p.out.dtype != DType::kF32 || count % kLanes != 0)
    return narrow_floats(sums, count, p.out.dtype, to);
  for (int64_t i = 0; i < count; i += kLanes)
    store(to + i * sizeof(float), in_register(load<F32>(sums + i)));
}

BlockCursor::BlockCursor(const MatmulProblem& p, const Blocking& cut, int64_t begin, int64_t end,
                         float* sums)
    : p_(p), cut_(cut), sums_(sums) {
  assert(p.m() > 0 && begin >= 0 && begin <= end);
  const int64_t item_rows = cut.panels_in_item * kPanelRows;
  top_n = first_n_ = begin * item_rows;
  end_n_ = min(end * item_rows, p.n());
  // A wide block pays for bringing x's rows into cache. With few of them, it is better to read the
  // weights in the order they are stored.
  nc_ = p.m() <= cut.mr_multiple ? item_rows : cut.most_nc;
  mc_ = round_up(ceil_div(p.m(), ceil_div(p.m(), cut.most_mc)), cut.mr_multiple);
}

bool BlockCursor::advance() {
  for (int64_t m = 0; m < rows; ++m)
    write_sums(p_, top_m + m, top_n, cols, sums_ + m * cut_.sums_in_row);

  top_n += cols;
  if (top_n >= end_n_) {
    top_n = first_n_;
    top_m += mc_;
    if (top_m >= p_.m() || first_n_ >= end_n_) return false;
  }
  rows = min(mc_, p_.m() - top_m);
  cols = min(nc_, end_n_ - top_n);

  std::memset(sums_, 0, round_up(rows, cut_.rows_at_least) * cut_.sums_in_row * sizeof(float));
  const int64_t size = size_of(p_.out.dtype);
  for (int64_t m = top_m; m < top_m + rows; ++m)
    prefetch<Cache::kL2>(p_.out.row(p_.out_row(m)), top_n * size, cols * size);
  return true;
}

Schedule schedule_panels(const MatmulProblem& p, const Cost& cost, int64_t workspace_per_row) {
  if (p.m() == 0 || p.n() == 0) return {};
  const double per_weight = cost.for_each_pass * double(ceil_div(p.m(), cost.rows_in_pass)) +
                            cost.for_each_row * double(p.m());
  const int64_t panels = ceil_div(p.n(), kPanelRows);
  const int64_t rows = p.n() + (round_up(panels, cost.panels_in_item) - panels) * kPanelRows;
  const double writing = element_count(p.out) + costs::kRowOverhead * double(p.m());
  const double reading =
      costs::kReadingByte * double(p.weights.data.rows) * double(p.weights.data.row_bytes);
  return {.run = {ceil_div(panels, cost.panels_in_item),
                  double(rows) * double(p.k()) * per_weight * kRelativeTime + reading + writing},
          .prepare = {p.m(), double(p.m()) * double(p.k())},
          .workspace_bytes = p.m() * workspace_per_row};
}

}  // namespace lowbit::LOWBIT_ISA
