// Copying a row on the CPU, from a source that may be prepacked.
#pragma once

#include "kernels/codec/rows.h"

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

LOWBIT_INLINE void copy_row(const Matrix& from, int64_t from_row, const Matrix& to,
                            int64_t to_row) {
  if (from.layout == Layout::kTiles) return copy_from_tiles(from, from_row, to, to_row);
  copy_plain_row(from, from_row, to, to_row, /*leads=*/true,
                 [](uint8_t* target, const uint8_t* source, int64_t bytes) {
                   std::memcpy(target, source, bytes);
                 });
}

}  // namespace lowbit
