// Reading values one at a time, for the reference kernels.
#pragma once

#include "kernels/codec/codecs.h"

namespace lowbit::reference {

// Calls visit(col, value) for columns [begin, end) of a row.
template <class Visit>
void for_each_value(const Matrix& matrix, int64_t row, int64_t begin, int64_t end, Visit visit) {
  with_codec(matrix, [&]<class Codec>(CodecTag<Codec>) {
    const Codec codec(matrix, row);
    for (int64_t col = begin; col < end;) {
      const int64_t group = col / matrix.group_cols;
      const Params params = codec.params(group);
      for (; col < min(end, (group + 1) * matrix.group_cols); ++col) {
        visit(col, codec.decode(codec.code(col), params));
      }
    }
  });
}

// Rows [top, bottom) and columns [left, right) of a plain matrix.
struct Block {
  int64_t top;
  int64_t bottom;
  int64_t left;
  int64_t right;
};

inline GroupStats stats_of(const Dense& x, const Block& block) {
  if (block.left == block.right) return {.low = 0, .high = 0};
  GroupStats stats;
  for (int64_t row = block.top; row < block.bottom; ++row) {
    for (int64_t col = block.left; col < block.right; ++col) stats.add(x.get(row, col));
  }
  return stats;
}

}  // namespace lowbit::reference
