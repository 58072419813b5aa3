// Copying a row's codes and parameters into slabs, and back out.
#pragma once

#include "kernels/formats/dispatch.h"
#include "kernels/formats/rows.h"
#include "kernels/formats/slabs.h"
#include "kernels/gpu/common/floats.h"

namespace lowbit::gpu {

LOWBIT_DEVICE void copy_param(uint8_t* to, const uint8_t* from, int size) {
  for (int i = 0; i < size; ++i) to[i] = from[i];
}

// `row` and `step` may be in the padding of `to`.
LOWBIT_DEVICE void copy_step_to_slabs(const Matrix& from, const Matrix& to, int64_t row, int step) {
  const SlabRow target(to, row);
  const int bits = target.layout.bits;
  const int64_t from_row = min(row, from.rows - 1);
  const int64_t left = min<int64_t>(int64_t{step} * kCols, from.cols - kCols);
  LOWBIT_NO_UNROLL
  for (int byte = 0; byte < 4 * bits; ++byte) *target.byte_of_step(step, byte) = 0;
  with_source_codec(from.format, [&](auto tag) {
    const typename decltype(tag)::Type codec(from, from_row);
    LOWBIT_NO_UNROLL
    for (int col = 0; col < kCols; ++col) {
      const int bit = place_in_slab_step(bits, col) * bits;
      *target.byte_of_step(step, bit / 8) |= uint8_t(codec.code(left + col) << bit % 8);
    }
  });
  if (step % (1 << target.layout.log2_group_steps) != 0) return;
  const ParamRows params = param_rows(from, from_row);
  const int64_t group = group_at(from, left);
  copy_param(target.scale(step), params.scales.at(group), target.layout.scale_size);
  copy_param(target.zero(step), params.offsets.at(group), target.layout.zero_size);
}

// To a matrix with the same row_format().
LOWBIT_DEVICE void copy_from_slabs(const Matrix& from, int64_t from_row, const Matrix& to,
                                   int64_t to_row) {
  const SlabRow source(from, from_row);
  LOWBIT_NO_UNROLL
  for (int64_t byte = 0; byte < to.data.row_bytes; ++byte) to.data.row(to_row)[byte] = 0;
  clear_scale_padding(to, to_row);
  with_source_codec(to.format, [&](auto tag) {
    const typename decltype(tag)::Type codec(to, to_row);
    LOWBIT_NO_UNROLL
    for (int64_t col = 0; col < to.cols; ++col) codec.set_code(col, source.code(col));
  });
  const ParamRows params = param_rows(to, to_row);
  LOWBIT_NO_UNROLL
  for (int64_t group = 0; group < to.groups; ++group) {
    const StoredParams<float> stored = source.params(group * to.group_cols);
    copy_param(params.scales.at(group), stored.scale, source.layout.scale_size);
    copy_param(params.offsets.at(group), stored.offset, source.layout.zero_size);
  }
}

}  // namespace lowbit::gpu
