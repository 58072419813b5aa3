// Where the parts of fused rows lie, and asking memory for those of coming rows.
#pragma once

#include "kernels/cpu/embedding/bags.h"
#include "kernels/formats/code_places.h"

namespace lowbit::LOWBIT_ISA {

// Addresses in row 0. Adding run.rows[i] gives those of another.
struct RowParts {
  const uint8_t* codes;  // at the run's first column
  const uint8_t* pair;   // the scale, then the bias
  const uint8_t* start;  // of the bytes that hold both
  int64_t bytes;

  LOWBIT_INLINE explicit RowParts(const BagRun& run)
      : codes(codes_at(*run.table, 0, run.col)), pair(param_rows(*run.table, 0).scales.first) {
    const int64_t code_bytes = run.cols * run.table->format.bits / 8;
    const bool is_whole_row = run.cols == run.table->cols;
    start = is_whole_row ? min(codes, pair) : codes;
    bytes = is_whole_row ? run.table->data.row_bytes : code_bytes;
  }
};

// Each pass over a row asks for the next piece of a coming one. Misses are then evenly spread in
// time, and so are walks of the page tables, which a row's first line needs.
class PiecePrefetcher {
 public:
  LOWBIT_INLINE PiecePrefetcher(const BagRun& run, const RowParts& parts, int64_t passes)
      : rows_(run.rows + (passes == 1 ? kRowsAhead / 2 : kRowsAhead)),
        start_(parts.start),
        row_bytes_(parts.bytes),
        step_(ceil_div(kOneRow, passes)),
        piece_bytes_(ceil_div(parts.bytes, passes)) {}

  LOWBIT_INLINE void move_to(int64_t row) { place_ = row * kOneRow; }

  LOWBIT_INLINE void start_pass(int64_t /*first_byte*/, int64_t /*bytes*/) {}

  template <int64_t Lines>
  LOWBIT_INLINE void fetch_for(int64_t /*row*/) {
    const int64_t piece =
        rows_[place_ / kOneRow] + int64_t(place_ % kOneRow * row_bytes_ / kOneRow);
    prefetch(start_, piece, Lines * kCacheLine);
    prefetch(start_, piece + piece_bytes_ - 1);
    place_ += step_;
  }

 private:
  static constexpr uint64_t kOneRow = 1 << 24;

  const int64_t* rows_;
  const uint8_t* start_;
  uint64_t row_bytes_;
  uint64_t step_;
  int64_t piece_bytes_;
  uint64_t place_ = 0;  // in the list of rows, in units of 1 / kOneRow
};

// Each pass asks for its own columns of coming rows. An Intel core can wait for three times as many
// lines in L2 as in L1, so rows of a large table are first brought there, from far ahead.
class TwoLevelPrefetcher {
 public:
  LOWBIT_INLINE TwoLevelPrefetcher(const BagRun& run, const RowParts& parts, int64_t /*passes*/)
      : rows_(run.rows),
        parts_(parts),
        code_bytes_(run.cols * run.table->format.bits / 8),
        is_large_(is_large_table(*run.table)) {}

  LOWBIT_INLINE void move_to(int64_t /*row*/) {}

  // Over these bytes of a row's codes. The first and last passes also take what lies beside them.
  LOWBIT_INLINE void start_pass(int64_t first_byte, int64_t bytes) {
    const int64_t end = first_byte + bytes;
    first_ = first_byte == 0 ? parts_.start : parts_.codes + first_byte;
    last_ = (end == code_bytes_ ? parts_.start + parts_.bytes : parts_.codes + end) - 1;
  }

  template <int64_t Lines>
  LOWBIT_INLINE void fetch_for(int64_t row) const {
    fetch<Cache::kL1, Lines>(rows_[row + kNear]);
    if (is_large_) fetch<Cache::kL2, Lines>(rows_[row + kFar]);
  }

 private:
  static constexpr int64_t kNear = 10;
  static constexpr int64_t kFar = 44;
  static_assert(kFar <= kRowsAhead);

  template <Cache Level, int64_t Lines>
  LOWBIT_INLINE void fetch(int64_t offset) const {
    prefetch<Level>(first_, offset, Lines * kCacheLine);
    prefetch<Level>(last_, offset);
  }

  const int64_t* rows_;
  RowParts parts_;
  int64_t code_bytes_;
  bool is_large_;
  const uint8_t* first_ = nullptr;
  const uint8_t* last_ = nullptr;
};

// With 16 lanes most rows take one pass, so their misses are evenly spread already. AMD's AVX-512
// gets the same, unmeasured.
using FusedPrefetcher = std::conditional_t<kLanes == 16, TwoLevelPrefetcher, PiecePrefetcher>;

}  // namespace lowbit::LOWBIT_ISA
