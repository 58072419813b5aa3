// Where torchao puts each bit. Lookup, matmul and quantize all work from this one table.
//
// A row is cut into blocks of 128 values, then at most one of 64, then at most one of 32. A block
// is a sequence of units. A unit is `value_runs` runs of `lanes` values (A0, A1, ...), stored as
// runs of `lanes` bytes, and byte i of a run draws on value i of the value runs. For 3 bits:
//
//   bit           7  6 | 5  4  3 | 2  1  0
//   byte run 0   A6[0:2]|   A0    |   A1
//   byte run 1   A7[0:2]|   A2    |   A3
//   byte run 2   A6 A7 |   A4    |   A5         the top bit of A6, and of A7
#pragma once

#include "kernels/codec/basics.h"

namespace lowbit {

// `width` bits of a value run, starting at its bit `from`.
struct TorchaoField {
  int value_run;
  int from;
  int width;
};

// The fields fill the byte runs in order, each from bit 0 upward.
struct TorchaoUnit {
  int value_runs;
  int lanes;
  int field_count;
  TorchaoField fields[14];
};

// clang-format off
LOWBIT_INLINE constexpr TorchaoUnit torchao_unit(int bits, int block) {
  const int eighth = block == 32 ? 1 : block / 8;
  const int quarter = block == 32 ? 8 : 16;
  switch (bits) {
    case 1:
      if (block == 64) {
        return {8, 8, 8, {{6, 0, 1}, {4, 0, 1}, {2, 0, 1}, {0, 0, 1},
                          {7, 0, 1}, {5, 0, 1}, {3, 0, 1}, {1, 0, 1}}};
      }
      return {8, eighth, 8, {{7, 0, 1}, {6, 0, 1}, {5, 0, 1}, {4, 0, 1},
                             {3, 0, 1}, {2, 0, 1}, {1, 0, 1}, {0, 0, 1}}};
    case 2:
      return {4, quarter, 4, {{3, 0, 2}, {2, 0, 2}, {1, 0, 2}, {0, 0, 2}}};
    case 3:
      return {8, eighth, 10, {{1, 0, 3}, {0, 0, 3}, {6, 0, 2},
                              {3, 0, 3}, {2, 0, 3}, {7, 0, 2},
                              {5, 0, 3}, {4, 0, 3}, {7, 2, 1}, {6, 2, 1}}};
    case 4:
      return {2, 16, 2, {{0, 0, 4}, {1, 0, 4}}};
    case 5:
      if (block == 64) {
        return {8, 8, 12, {{0, 0, 5}, {2, 0, 3},
                           {1, 0, 5}, {3, 0, 3},
                           {4, 0, 5}, {6, 0, 3},
                           {5, 0, 5}, {7, 0, 3},
                           {2, 3, 2}, {3, 3, 2}, {6, 3, 2}, {7, 3, 2}}};
      }
      return {8, eighth, 12, {{0, 0, 5}, {1, 0, 3},
                              {2, 0, 5}, {3, 0, 3},
                              {4, 0, 5}, {5, 0, 3},
                              {6, 0, 5}, {7, 0, 3},
                              {1, 3, 2}, {3, 3, 2}, {5, 3, 2}, {7, 3, 2}}};
    case 6:
      return {4, quarter, 6, {{0, 0, 6}, {3, 0, 2},
                              {1, 0, 6}, {3, 2, 2},
                              {2, 0, 6}, {3, 4, 2}}};
    case 7:
      return {8, eighth, 14, {{0, 0, 7}, {7, 0, 1},
                              {1, 0, 7}, {7, 1, 1},
                              {2, 0, 7}, {7, 2, 1},
                              {3, 0, 7}, {7, 3, 1},
                              {4, 0, 7}, {7, 4, 1},
                              {5, 0, 7}, {7, 5, 1},
                              {6, 0, 7}, {7, 6, 1}}};
    default:
      return {1, 16, 1, {{0, 0, 8}}};
  }
}
// clang-format on

// Calls visit(byte offset in the row, bit in that byte, field) for each piece of one code.
template <class Visit>
LOWBIT_INLINE void for_each_torchao_field(int bits, int64_t cols, int64_t col, Visit visit) {
  const int block = col < cols / 128 * 128 ? 128 : col < cols / 64 * 64 ? 64 : 32;
  const TorchaoUnit unit = torchao_unit(bits, block);
  const int within = int(col) & (unit.value_runs * unit.lanes - 1);
  const int64_t first_byte = (col - within) * bits / 8 + within % unit.lanes;
  const int value_run = within / unit.lanes;
  int position = 0;
  for (int i = 0; i < unit.field_count; position += unit.fields[i++].width) {
    if (unit.fields[i].value_run != value_run) continue;
    visit(first_byte + int64_t{position / 8} * unit.lanes, position % 8, unit.fields[i]);
  }
}

}  // namespace lowbit
