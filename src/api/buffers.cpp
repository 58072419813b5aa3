#include "src/api/buffers.h"

namespace lowbit {

Plane check_buffer(BufferName name, void* data, uint64_t bytes, int64_t stride, int64_t rows,
                   int64_t row_bytes, bool may_be_null) {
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

bool rows_interleave(const Plane& a, const Plane& b) {
  const int64_t stride = a.rows > 1 ? a.stride : b.stride;
  if (b.rows > 1 && b.stride != stride) return false;
  const auto place = [&](const Plane& plane) {
    return int64_t(reinterpret_cast<uintptr_t>(plane.data) % uint64_t(stride));
  };
  const int64_t from_a_to_b = (place(b) - place(a) + stride) % stride;
  return from_a_to_b >= a.row_bytes && from_a_to_b + b.row_bytes <= stride;
}

void Outputs::fail_overlap(BufferName output, BufferName other) {
  fail(LOWBIT_INVALID_ARGUMENT, "%s%s overlaps %s%s", output.argument, output.plane, other.argument,
       other.plane);
}

}  // namespace lowbit
