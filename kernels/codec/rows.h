// Moving whole rows without decoding them, for formats whose groups do not span rows.
#pragma once

#include "kernels/codec/codecs.h"

namespace lowbit {

// Between two matrices of one format, except that FBGEMM's rows may be arranged differently.
// Several threads may share the work through copy(to, from, bytes), so long as just one `leads`.
template <class Copy>
LOWBIT_VISITING void copy_plain_row(const Matrix& from, int64_t from_row, const Matrix& to,
                                    int64_t to_row, bool leads, Copy copy) {
  if (from.format.params_in_front != to.format.params_in_front ||
      from.format.code_align != to.format.code_align ||
      from.format.row_align != to.format.row_align) {
    const FbgemmCodec source(from, from_row);
    const FbgemmCodec target(to, to_row);
    copy(target.data, source.data, stream_bytes(to.cols, to.format.bits));
    if (!leads) return;
    target.clear_padding();
    for (int i = 0; i < 2 * size_of(to.format.scale_dtype); ++i) target.pair[i] = source.pair[i];
    return;
  }
  const auto copy_in = [&](const Plane& target, const Plane& source) {
    if (target.row_bytes > 0) copy(target.row(to_row), source.row(from_row), target.row_bytes);
  };
  copy_in(to.data, from.data);
  copy_in(to.scales, from.scales);
  copy_in(to.zeros, from.zeros);
}

// Gives a row bytes that decode to +0. That is all zero bytes, but for the scale.
LOWBIT_INLINE void clear_row(const Matrix& matrix, int64_t row) {
  const auto clear_in = [&](const Plane& plane) {
    if (plane.row_bytes > 0) clear_bytes(plane.row(row), plane.row_bytes);
  };
  clear_in(matrix.data);
  clear_in(matrix.scales);
  clear_in(matrix.zeros);
  const Format& format = matrix.format;
  const bool zero_bits_are_negative = (format.scheme == Scheme::kInt && !format.has_zeros) ||
                                      (format.scheme == Scheme::kTorchao && format.bits < 8);
  if (!zero_bits_are_negative && format.scheme != Scheme::kDeepspeed) return;
  const float scale = zero_bits_are_negative ? -0.0F : 1;  // DeepSpeed divides by it
  for (int64_t group = 0; group < matrix.groups; ++group) {
    store_float(format.scale_dtype, matrix.scales.row(row), group, scale);
  }
}

}  // namespace lowbit
