// Moving whole rows without decoding them, for formats whose groups do not span rows.
#pragma once

#include "kernels/codec/codecs.h"

namespace lowbit {

// Codes that pad a row come back as zeros.
LOWBIT_INLINE void copy_from_tiles(const Matrix& from, int64_t from_row, const Matrix& to,
                                   int64_t to_row) {
  std::memset(to.data.row(to_row), 0, to.data.row_bytes);
  with_public_codec(to.format, [&]<class Codec>(CodecTag<Codec>) {
    if constexpr (requires { &Codec::params_at; }) {
      const Tiled<Codec> source(from, from_row);
      const Codec target(to, to_row);
      for (int64_t col = 0; col < to.cols; ++col) target.set_code(col, source.code(col));
    }
  });
  const ParamRows source = param_rows(from, from_row);
  const ParamRows target = param_rows(to, to_row);
  for (int64_t group = 0; group < to.groups; ++group) {
    std::memcpy(target.scales.at(group), source.scales.at(group), target.scales.size);
    if (target.offsets.size == 0) continue;
    std::memcpy(target.offsets.at(group), source.offsets.at(group), target.offsets.size);
  }
}

// Between two matrices of one format, except that FBGEMM's rows may be arranged differently, and
// that the source may be prepacked.
LOWBIT_INLINE void copy_row(const Matrix& from, int64_t from_row, const Matrix& to,
                            int64_t to_row) {
  if (from.layout == Layout::kTiles) {
    copy_from_tiles(from, from_row, to, to_row);
  } else if (from.format.params_in_front != to.format.params_in_front ||
             from.format.code_align != to.format.code_align ||
             from.format.row_align != to.format.row_align) {
    const FbgemmCodec source(from, from_row);
    const FbgemmCodec target(to, to_row);
    target.clear_padding();
    std::memcpy(target.data, source.data, stream_bytes(to.cols, to.format.bits));
    std::memcpy(target.pair, source.pair, 2 * size_of(to.format.scale_dtype));
  } else {
    for (const auto member : kPlanes) {
      const Plane& plane = to.*member;
      if (plane.row_bytes == 0) continue;
      std::memcpy(plane.row(to_row), (from.*member).row(from_row), plane.row_bytes);
    }
  }
}

// Gives a row bytes that decode to +0. That is all zero bytes, but for the scale.
LOWBIT_INLINE void clear_row(const Matrix& matrix, int64_t row) {
  for (const auto member : kPlanes) {
    const Plane& plane = matrix.*member;
    if (plane.row_bytes > 0) std::memset(plane.row(row), 0, plane.row_bytes);
  }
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
