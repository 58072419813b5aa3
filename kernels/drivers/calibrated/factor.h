// A factored Hessian: what error feedback needs of H, in bytes that the caller keeps.
//
// The columns are put in rising order of H's diagonal, and a column's place in that order is its
// *rank*. With H so permuted, and damped, H = L D L', where L is lower triangular with a unit
// diagonal. A row of weights whose errors are e then loses
//
//   e H e'  =  sum over r of  D[r] * (e[r] + sum over s > r of e[s] * L[s][r])^2
//
// So if the ranks are rounded from the highest down, each can cancel the inner sum, which is known
// by then, and leave only its own rounding error. That is GPTQ's method, without its inverse.
//
//   bytes   | header | columns, by rank | pivots D, by column | squares of L |
//
// L is cut into squares of 32 x 32. Those on and below the diagonal are stored, row by row.
#pragma once

#include "kernels/interface/kernel.h"

namespace lowbit {

constexpr int64_t kSide = 32;

// It needs no alignment, since the caller's bytes have none.
struct __attribute__((packed, may_alias)) Square {
  float at[kSide][kSide];
};

// sum[i][j] += a[d][i] * b[d][j], for each d in order. Products are rounded before they are added,
// so every processor gives the same bits.
using AddProduct = void (*)(const Square& a, const Square& b, Square& sum);

LOWBIT_INLINE int64_t place_in_square(int64_t row, int64_t col) { return 4 * (row * kSide + col); }

// An AddProduct that keeps `Rows` x 2 vectors of sums in registers. Vector may be a float.
template <class Vector, int64_t Rows>
LOWBIT_INLINE void add_product_with(const Square& a, const Square& b, Square& sum) {
  constexpr int64_t kWidth = sizeof(Vector) / sizeof(float);  // NOLINT(*-sizeof-expression)
  const auto* factors = reinterpret_cast<const uint8_t*>(&b);
  auto* totals = reinterpret_cast<uint8_t*>(&sum);
  for (int64_t top = 0; top < kSide; top += Rows) {
    for (int64_t left = 0; left < kSide; left += 2 * kWidth) {
      Vector sums[Rows][2];
      LOWBIT_UNROLL
      for (int64_t i = 0; i < 2 * Rows; ++i) {
        sums[i / 2][i % 2] =
            load<Vector>(totals + place_in_square(top + i / 2, left + i % 2 * kWidth));
      }
      for (int64_t d = 0; d < kSide; ++d) {
        const auto first = load<Vector>(factors + place_in_square(d, left));
        const auto second = load<Vector>(factors + place_in_square(d, left + kWidth));
        LOWBIT_UNROLL
        for (int64_t i = 0; i < Rows; ++i) {
          sums[i][0] += a.at[d][top + i] * first;
          sums[i][1] += a.at[d][top + i] * second;
        }
      }
      LOWBIT_UNROLL
      for (int64_t i = 0; i < 2 * Rows; ++i) {
        store(totals + place_in_square(top + i / 2, left + i % 2 * kWidth), sums[i / 2][i % 2]);
      }
    }
  }
}

// A view of those bytes.
class Factor {
 public:
  static constexpr int64_t kMostCols = 1 << 20;

  LOWBIT_INLINE Factor(uint8_t* bytes, int64_t cols) : bytes_(bytes), cols_(cols) {}

  LOWBIT_INLINE static int64_t bytes_for(int64_t cols) {
    const int64_t side = ceil_div(cols, kSide);
    return squares_at(cols) + side * (side + 1) / 2 * int64_t{sizeof(Square)};
  }

  LOWBIT_INLINE int64_t cols() const { return cols_; }
  LOWBIT_INLINE int64_t squares_a_side() const { return ceil_div(cols_, kSide); }

  // The mark is set last, so that bytes from a call that failed are refused.
  LOWBIT_INLINE bool is_marked() const { return load<int64_t>(bytes_) == (kMark ^ cols_); }
  LOWBIT_INLINE void set_mark(bool is_whole) const {
    clear_bytes(bytes_, kHeaderBytes);
    if (is_whole) store(bytes_, kMark ^ cols_);
  }

  LOWBIT_INLINE int64_t column(int64_t rank) const {
    return load<int32_t>(bytes_ + kHeaderBytes + 4 * rank);
  }
  LOWBIT_INLINE void set_column(int64_t rank, int64_t col) const {
    store(bytes_ + kHeaderBytes + 4 * rank, int32_t(col));
  }

  LOWBIT_INLINE Dense pivots() const {
    return {bytes_ + kHeaderBytes + 4 * cols_, DType::kF32, 1, cols_, 4 * cols_};
  }

  // at[s][r] is L[32 * down + s][32 * across + r].
  LOWBIT_INLINE Square& square(int64_t down, int64_t across) const {
    assert(across <= down && down < squares_a_side());
    return reinterpret_cast<Square*>(bytes_ + squares_at(cols_))[down * (down + 1) / 2 + across];
  }

  // Of the part before the squares, which may end in padding.
  LOWBIT_INLINE static int64_t squares_at(int64_t cols) {
    return round_up(kHeaderBytes + 8 * cols, kHeaderBytes);
  }

 private:
  static constexpr int64_t kHeaderBytes = 64;
  static constexpr int64_t kMark = 0x31'4C'44'4C'62'77'6F'6C;  // "lowbLDL1"

  uint8_t* bytes_;
  int64_t cols_;
};

}  // namespace lowbit
