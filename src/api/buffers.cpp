#include "src/api/buffers.h"

namespace lowbit {
namespace {

// Rows with the same stride may be interleaved, as with two column ranges of one array.
bool rows_interleave(const Plane& a, const Plane& b) {
  const int64_t stride = a.rows > 1 ? a.stride : b.stride;
  if (b.rows > 1 && b.stride != stride) return false;
  const auto place = [&](const Plane& plane) {
    return int64_t(start_of(plane) % uint64_t(stride));
  };
  const int64_t from_a_to_b = (place(b) - place(a) + stride) % stride;
  return from_a_to_b >= a.row_bytes && from_a_to_b + b.row_bytes <= stride;
}

// A query's buffers may be null.
bool is_void(const Plane& buffer) { return buffer.data == nullptr || extent(buffer) == 0; }

bool overlap(const Plane& a, const Plane& b) {
  return !is_void(a) && !is_void(b) && start_of(a) < end_of(b) && start_of(b) < end_of(a) &&
         !rows_interleave(a, b);
}

}  // namespace

void Outputs::check_each(BufferName name, const Plane& buffer) const {
  for (int i = 0; i < count_; ++i) {
    if (!overlap(outputs_[i].buffer, buffer)) continue;
    const BufferName& output = outputs_[i].name;
    fail(LOWBIT_INVALID_ARGUMENT, "%s%s overlaps %s%s", output.argument, output.plane,
         name.argument, name.plane);
  }
}

}  // namespace lowbit
