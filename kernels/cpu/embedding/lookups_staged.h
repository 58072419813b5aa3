#pragma once

#include "kernels/cpu/simd/simd.h"

namespace lowbit::LOWBIT_ISA {

// Writes the rows of a feature's places from `begin`, until `end` or an index that is no row. Gives
// the place where it stopped.
using RowWriter = int64_t (*)(const Lookup& lookup, const TableBinding& feature, int64_t begin,
                              int64_t end, const Dense& out);

// Null if the table or the output's type does not suit.
RowWriter staging_row_writer(const Matrix& table, DType dtype);

}  // namespace lowbit::LOWBIT_ISA
