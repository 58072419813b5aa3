// Checks on the caller's memory: that it is there, long enough, and not shared with an output.
#pragma once

#include "kernels/codec/matrix.h"
#include "src/format/sizes.h"

namespace lowbit {

// A buffer's name in messages: an argument, and for a tensor the plane.
struct BufferName {
  const char* argument;
  const char* plane = "";
};

constexpr const char* kPlaneSuffixes[] = {".data", ".scales", ".zeros"};

// Gives `rows` rows of `row_bytes` at `data`, with a stride of 0 resolved. Kernels may do
// arithmetic on the result's pointer even if it is empty. With `may_be_null`, a null buffer passes.
Plane check_buffer(BufferName name, void* data, uint64_t bytes, int64_t stride, int64_t rows,
                   int64_t row_bytes, bool may_be_null = false);

inline int64_t extent(const Plane& plane) {
  return plane.rows == 0 ? 0 : (plane.rows - 1) * plane.stride + plane.row_bytes;
}

// For two buffers whose extents meet. Rows with the same stride may be interleaved, as with two
// column ranges of one array.
bool rows_interleave(const Plane& a, const Plane& b);

inline bool overlap(const Plane& a, const Plane& b) {
  const auto start = [](const Plane& plane) { return reinterpret_cast<uintptr_t>(plane.data); };
  return start(a) < start(b) + extent(b) && start(b) < start(a) + extent(a) &&
         !rows_interleave(a, b);
}

// The buffers that a call will write. Add them all before checking any input.
class Outputs {
 public:
  void add(BufferName name, const Plane& buffer) {
    if (is_void(buffer)) return;
    check_apart(name, buffer);
    outputs_[count_++] = {name, buffer};
  }

  void check_apart(BufferName name, const Plane& buffer) const {
    if (is_void(buffer)) return;
    for (int i = 0; i < count_; ++i) {
      if (overlap(outputs_[i].buffer, buffer)) fail_overlap(outputs_[i].name, name);
    }
  }

 private:
  struct Output {
    BufferName name;
    Plane buffer;
  };

  static bool is_void(const Plane& buffer) {
    return buffer.data == nullptr || buffer.rows == 0 || buffer.row_bytes == 0;
  }
  [[noreturn]] static void fail_overlap(BufferName output, BufferName other);

  Output outputs_[5];  // at most the workspace, a tensor's planes and one more
  int count_ = 0;
};

}  // namespace lowbit
