// The scales and zero points of a stock operator, whose shape alone tells the size of a group.
#pragma once

#include "bindings/executorch/operands.h"

namespace lowbit_executorch {

// Scales are [rows, groups], or [rows] for one group in a row. Zero points have their shape.
inline Error read_group_size(const Tensor& scales, const MaybeTensor& zeros, int64_t rows,
                             int64_t cols, int64_t& group_size) {
  LOWBIT_REQUIRE(scales.dim() == 1 || scales.dim() == 2, "the scales have %zd axes, not 1 or 2",
                 scales.dim());
  LOWBIT_REQUIRE(scales.size(0) == rows, "the scales have %zd rows, but the table has %" PRId64,
                 scales.size(0), rows);
  const int64_t groups = scales.dim() == 2 ? scales.size(1) : 1;
  LOWBIT_REQUIRE(groups > 0 && cols % groups == 0,
                 "%" PRId64 " groups do not divide a row of %" PRId64 " columns", groups, cols);
  LOWBIT_REQUIRE(!zeros || zeros->sizes().equals(scales.sizes()),
                 "the zero points do not have the scales' shape");
  group_size = groups == 1 ? int64_t{LOWBIT_GROUP_ROW} : cols / groups;
  return Error::Ok;
}

}  // namespace lowbit_executorch
