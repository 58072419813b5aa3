// Buffers that notice a stray access.
#pragma once

#ifdef _WIN32
#include <windows.h>
#else
#include <sys/mman.h>
#include <unistd.h>
#endif

#include <algorithm>
#include <cstdint>
#include <memory>
#include <new>
#include <vector>

namespace support {

#ifdef _WIN32
inline int64_t page_bytes() { return 4096; }

inline std::shared_ptr<uint8_t> pages_before_a_guard(size_t bytes) {
  void* start = VirtualAlloc(nullptr, bytes + page_bytes(), MEM_RESERVE, PAGE_NOACCESS);
  if (start == nullptr || VirtualAlloc(start, bytes, MEM_COMMIT, PAGE_READWRITE) == nullptr)
    throw std::bad_alloc();
  return {static_cast<uint8_t*>(start), [](uint8_t* p) { VirtualFree(p, 0, MEM_RELEASE); }};
}
#else
inline int64_t page_bytes() { return sysconf(_SC_PAGESIZE); }

inline std::shared_ptr<uint8_t> pages_before_a_guard(size_t bytes) {
  const size_t mapped = bytes + page_bytes();
  void* start = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) throw std::bad_alloc();
  mprotect(static_cast<uint8_t*>(start) + bytes, page_bytes(), PROT_NONE);
  return {static_cast<uint8_t*>(start), [mapped](uint8_t* p) { munmap(p, mapped); }};
}
#endif

struct Placement {
  int64_t gap = 0;    // bytes between rows
  int64_t shift = 0;  // bytes left before the guard page; an odd number misaligns the buffer
};

// Rows of bytes that end against an unreadable page. Every byte starts as kUntouched.
class Rows {
 public:
  static constexpr uint8_t kUntouched = 0xA5;

  Rows(int64_t rows, int64_t row_bytes, Placement placement = {})
      : rows_(rows), row_bytes_(row_bytes), stride_(row_bytes + placement.gap) {
    usable_ = (bytes() + placement.shift + 64 + page_bytes() - 1) / page_bytes() * page_bytes();
    mapping_ = pages_before_a_guard(usable_);
    std::fill_n(mapping_.get(), usable_, kUntouched);
    data_ = mapping_.get() + usable_ - placement.shift - bytes();
  }

  uint8_t* row(int64_t index) const { return data_ + index * stride_; }
  uint8_t* data() const { return data_; }
  int64_t rows() const { return rows_; }
  int64_t row_bytes() const { return row_bytes_; }
  int64_t stride() const { return stride_; }
  int64_t bytes() const { return rows_ == 0 ? 0 : (rows_ - 1) * stride_ + row_bytes_; }

  // The rows, without the gaps.
  std::vector<uint8_t> contents() const {
    std::vector<uint8_t> all;
    for (int64_t r = 0; r < rows_; ++r) all.insert(all.end(), row(r), row(r) + row_bytes_);
    return all;
  }

  bool untouched() const { return clean(mapping_.get(), mapping_.get() + usable_); }

  bool untouched_outside_rows() const {
    const uint8_t* next = mapping_.get();
    for (int64_t r = 0; r < rows_; next = row(r++) + row_bytes_) {
      if (!clean(next, row(r))) return false;
    }
    return clean(next, mapping_.get() + usable_);
  }

 private:
  static bool clean(const uint8_t* begin, const uint8_t* end) {
    return std::all_of(begin, end, [](uint8_t byte) { return byte == kUntouched; });
  }

  int64_t rows_;
  int64_t row_bytes_;
  int64_t stride_;
  int64_t usable_;
  std::shared_ptr<uint8_t> mapping_;
  uint8_t* data_;
};

}  // namespace support
