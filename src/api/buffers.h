// Checks on the caller's memory: that it is there, long enough, and not shared with an output.
#pragma once

#include "kernels/formats/matrix.h"
#include "src/format/sizes.h"

namespace lowbit {

// A buffer's name in messages: an argument, and for a tensor the plane.
struct BufferName {
  const char* argument;
  const char* plane;
};

constexpr const char* kPlaneSuffixes[] = {".data", ".scales", ".zeros", ".tensor_scale"};

// Gives `rows` rows of `row_bytes` at `data`, with a stride of 0 resolved. Kernels may do
// arithmetic on the result's pointer even if it is empty. With `may_be_null`, a null buffer passes.
LOWBIT_INLINE Plane check_buffer(BufferName name, void* data, uint64_t bytes, int64_t stride,
                                 int64_t rows, int64_t row_bytes, bool may_be_null = false) {
  if (stride < 0 || (stride != 0 && stride < row_bytes && rows > 1)) {
    fail(LOWBIT_INVALID_ARGUMENT, "%s%s has a row_stride of %lld, but its rows are %lld bytes",
         name.argument, name.plane, ll(stride), ll(row_bytes));
  }
  if (rows == 0 || row_bytes == 0) {
    static uint8_t nothing;  // never touched; it only keeps null out of pointer arithmetic
    return {&nothing, 0, rows, row_bytes};
  }
  const Plane plane = {static_cast<uint8_t*>(data), rows > 1 ? max(stride, row_bytes) : row_bytes,
                       rows, row_bytes};
  uintptr_t end = 0;
  if (!product_fits(rows, plane.stride) ||
      __builtin_add_overflow(reinterpret_cast<uintptr_t>(data), extent(plane), &end)) {
    fail(LOWBIT_INVALID_ARGUMENT, "the size of %s%s overflows: %lld rows, %lld bytes apart",
         name.argument, name.plane, ll(rows), ll(plane.stride));
  }
  if (data == nullptr) {
    if (may_be_null) return plane;
    fail(LOWBIT_INVALID_ARGUMENT, "the pointer of %s%s is NULL", name.argument, name.plane);
  }
  if (bytes < uint64_t(extent(plane))) {
    fail(LOWBIT_BUFFER_TOO_SMALL, "%s%s has %llu bytes, but needs %lld", name.argument, name.plane,
         ull(bytes), ll(extent(plane)));
  }
  return plane;
}

inline uintptr_t start_of(const Plane& buffer) { return reinterpret_cast<uintptr_t>(buffer.data); }
inline uintptr_t end_of(const Plane& buffer) { return start_of(buffer) + extent(buffer); }

// The buffers that a call will write. Add them all before checking any input.
class Outputs {
 public:
  LOWBIT_INLINE void add(BufferName name, const Plane& buffer) {
    check_apart(name, buffer);
    outputs_[count_++] = {name, buffer};
    start_ = min(start_, start_of(buffer));
    end_ = max(end_, end_of(buffer));
  }

  LOWBIT_INLINE void check_apart(BufferName name, const Plane& buffer) const {
    if (start_of(buffer) < end_ && start_ < end_of(buffer)) check_each(name, buffer);
  }

  template <class Predicate>
  bool any(Predicate predicate) const {
    for (int i = 0; i < count_; ++i) {
      if (predicate(outputs_[i].buffer)) return true;
    }
    return false;
  }

 private:
  struct Output {
    BufferName name;
    Plane buffer;
  };

  void check_each(BufferName name, const Plane& buffer) const;

  uintptr_t start_ = UINTPTR_MAX;  // these two enclose them all
  uintptr_t end_ = 0;
  Output outputs_[6];  // at most the workspace, a tensor's planes and one more
  int count_ = 0;
};

}  // namespace lowbit
