// Asking for memory before it is needed.
#pragma once

#include "kernels/formats/tiles.h"

namespace lowbit {

constexpr int64_t kCacheLine = 64;

// As __builtin_prefetch numbers them.
enum class Cache { kL2 = 2, kL1 = 3 };

// A prefetch cannot fault, so the range may run past a buffer. It is kept as an integer because a
// pointer may not.
template <Cache Level = Cache::kL1>
LOWBIT_HOST_INLINE void prefetch(const void* base, int64_t offset, int64_t bytes = 1) {
  const uintptr_t start = reinterpret_cast<uintptr_t>(base) + offset;
  for (int64_t at = 0; at < bytes; at += kCacheLine) {
    // NOLINTNEXTLINE(*-no-int-to-ptr)
    __builtin_prefetch(reinterpret_cast<const void*>(start + at), 0, int(Level));
  }
  // GCC takes a function that only prefetches to do nothing, and drops the calls to it.
  asm volatile("");
}

// For Prefetching::kAcrossPages. Call it with each next range of a stream as that is read. While
// one aligned 16 KB window is read, it asks for the next, a line from each of its four pages in
// turn:
//
//   order     | 0 4 8 ...  | 1 5 9 ...  | 2 6 10 ... | 3 7 11 ... |
LOWBIT_HOST_INLINE void prefetch_across_pages(const void* base, int64_t offset, int64_t bytes) {
  constexpr uintptr_t kPage = 4096;
  constexpr uintptr_t kPages = 4;
  constexpr uintptr_t kWindow = kPages * kPage;
  constexpr uintptr_t kTurn = kPages * kCacheLine;
  const uintptr_t start = reinterpret_cast<uintptr_t>(base) + offset + kWindow;
  for (uintptr_t at = (start + kTurn - 1) / kTurn * kTurn; at < start + bytes; at += kTurn) {
    const uintptr_t line = at / kWindow * kWindow + at % kWindow / kPages;
    for (uintptr_t page = 0; page < kPages; ++page)
      prefetch<Cache::kL2>(nullptr, int64_t(line + page * kPage));
  }
}

// Asks for the start of a row, in each plane. Past that, the hardware has seen the pattern.
template <Cache Level = Cache::kL1>
class RowPrefetcher {
 public:
  LOWBIT_HOST_INLINE explicit RowPrefetcher(const Matrix& table)
      : data_(table.data.data),
        stride_(table.data.stride),
        last_(clamp<int64_t>(table.data.row_bytes, 1, 5 * kCacheLine) - 1),
        rows_shift_(is_tiled(table) ? kPanelRowsShift : 0) {
    // Parameters that rows share are likely in cache, and swizzled ones are scattered.
    if (table.group_rows > 1 || table.format.swizzled || is_tiled(table)) return;
    if (table.scales.rows > 1) scales_ = table.scales;
    if (table.zeros.rows > 1) zeros_ = table.zeros;
  }

  LOWBIT_HOST_INLINE void fetch(int64_t row) const {
    fetch_data((row >> rows_shift_) * stride_);
    fetch_params(row);
  }

  LOWBIT_HOST_INLINE void fetch_params(int64_t row) const {
    if (scales_.data != nullptr) prefetch<Level>(scales_.data, row * scales_.stride);
    if (zeros_.data != nullptr) prefetch<Level>(zeros_.data, row * zeros_.stride);
  }

  // Of the row that starts this many bytes into the data plane.
  LOWBIT_HOST_INLINE void fetch_data(int64_t start) const {
    prefetch<Level>(data_, start);
    prefetch<Level>(data_, start + last_);
    for (int64_t at = kCacheLine; at < last_; at += kCacheLine) prefetch<Level>(data_, start + at);
  }

 private:
  static constexpr int kPanelRowsShift = 4;
  static_assert(1 << kPanelRowsShift == kPanelRows);

  const uint8_t* data_;
  int64_t stride_;
  int64_t last_;
  int rows_shift_;
  Plane scales_ = {};
  Plane zeros_ = {};
};

}  // namespace lowbit
