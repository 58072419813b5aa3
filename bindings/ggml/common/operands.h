// ggml's tensors as lowbit's operands. Nothing here calls ggml, so the plug-in need not link to it.
#pragma once

#include <ggml.h>

#include <cstring>
#include <lowbit/lowbit.hpp>

namespace lowbit_for_ggml {

// lowbit's name for the blocks that ggml calls this.
inline const char* format_name(const char* ggml_name) {
  return std::strcmp(ggml_name, "mxfp4") == 0 ? "gguf_mxfp4" : ggml_name;
}

// Zero if lowbit has no such type.
inline int32_t dtype_of(ggml_type type) {
  return type == GGML_TYPE_F32    ? LOWBIT_F32
         : type == GGML_TYPE_F16  ? LOWBIT_F16
         : type == GGML_TYPE_BF16 ? LOWBIT_BF16
         : type == GGML_TYPE_I32  ? LOWBIT_I32
                                  : 0;
}

inline int64_t row_count(const ggml_tensor& tensor) {
  return tensor.ne[1] * tensor.ne[2] * tensor.ne[3];
}

// The bytes from each row to the next, across all three outer axes, or -1 if that varies. A single
// row has 0.
inline int64_t row_stride(const ggml_tensor& tensor) {
  int64_t stride = 0;
  int64_t rows = 1;
  for (int axis = 1; axis < GGML_MAX_DIMS; ++axis) {
    if (tensor.ne[axis] == 1) continue;
    const auto step = int64_t(tensor.nb[axis]);
    if (rows == 1) stride = step;
    if (step == 0 || step != rows * stride) return -1;
    rows *= tensor.ne[axis];
  }
  return stride;
}

// All the rows of a tensor whose elements lie side by side, and which has a row_stride().
inline lowbit_dense dense_of(const ggml_tensor& tensor) {
  const int64_t rows = row_count(tensor);
  const int64_t stride = row_stride(tensor);
  const uint64_t bytes = rows == 0 ? 0 : (rows - 1) * stride + tensor.ne[0] * tensor.nb[0];
  return {tensor.data, bytes, rows, tensor.ne[0], stride, dtype_of(tensor.type), 0};
}

// A context that starts no threads, since ggml's do the work.
inline lowbit::Context threadless_context() {
  auto desc = lowbit::defaults<lowbit_context_desc>();
  desc.threads = 1;
  return lowbit::Context(desc);
}

}  // namespace lowbit_for_ggml
