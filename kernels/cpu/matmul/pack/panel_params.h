// A panel's scales and offsets, with a lane for each row.
#pragma once

#include "kernels/cpu/matmul/pack/panels.h"
#include "kernels/formats/affine.h"

namespace lowbit::LOWBIT_ISA {

// Parameters as the format stores them: `blocks` runs of `count` side by side, with the runs
// `stride` bytes apart. Whole vectors may be read.
struct RawParams {
  const uint8_t* scales;
  const uint8_t* offsets;
  const uint8_t* outer;  // the first header's outer f16, or the tensor scale, or null
  int64_t count;
  int64_t blocks = 1;
  int64_t stride = 0;
};

// A slice's headers: where they lie in tiles, or else gathered from the panel's rows.
class SliceParams {
 public:
  SliceParams(const Matrix& matrix, const PanelLayout& layout, int64_t panel,
              const SliceShape& shape);

  LOWBIT_INLINE const RawParams& raw() const { return raw_; }

 private:
  RawParams raw_;
  // Two floats for each group. A slice whose groups are half steps is at most half a chunk.
  uint8_t gathered_[kChunkSteps * kPanelRows * 2 * sizeof(float)];
};

// Makes the headers of `blocks` panel blocks, `stride` bytes apart, from rows that are not in
// tiles.
void gather_headers(const Matrix& matrix, const PanelLayout& layout, int64_t panel,
                    int64_t first_group, int64_t blocks, uint8_t* headers, int64_t stride);

// Of a slice whose headers are `stride` bytes apart.
LOWBIT_INLINE RawParams params_in_headers(const Matrix& matrix, const PanelLayout& layout,
                                          const SliceShape& shape, const uint8_t* first,
                                          int64_t stride) {
  const uint8_t* tensor_scale = matrix.outer.rows > 0 ? matrix.outer.data : nullptr;
  return {.scales = first + layout.scales_at,
          .offsets = first + layout.offsets_at,
          .outer = layout.scales_at > 0 ? first : tensor_scale,
          .count = layout.groups() * kPanelRows,
          .blocks = shape.blocks,
          .stride = stride};
}

LOWBIT_INLINE RawParams tiled_params(const Matrix& tiled, const PanelLayout& layout, int64_t panel,
                                     const SliceShape& shape) {
  const uint8_t* first = tiled.data.row(panel) + layout.header_at(shape.first_group);
  return params_in_headers(tiled, layout, shape, first, layout.block_bytes);
}

// Copies the parameters of `count` groups from `first` on, side by side.
LOWBIT_INLINE void gather_params(const ParamRow& from, int64_t first, int64_t count, uint8_t* to) {
  if (from.gap > 0) {
    // Swizzled scales are single bytes, and are padded to whole fours.
    assert(from.size == 1 && first % 4 == 0);
    for (int64_t i = 0; i < count; i += 4) store(to + i, load<uint32_t>(from.at(first + i)));
    return;
  }
  const auto copy = [=, stride = from.stride, source = from.at(first)]<class T>(T /*size*/) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; ++i) store(to + i * sizeof(T), load<T>(source + i * stride));
  };
  if (from.size == 1) copy(uint8_t{});
  if (from.size == 2) copy(uint16_t{});
  if (from.size == 4) copy(uint32_t{});
}

// Turns parameters into those of the integer kernels, where
//
//   value = (operand - middle_operand()) * scale + offset
//
// Make it outside the loops: choosing its function takes as long as a short slice does.
class Centring {
 public:
  explicit Centring(const Format& format);

  LOWBIT_INLINE bool has_offsets() const { return coding_.offsets != Offsets::kNone; }

  // Without has_offsets(), none are written.
  LOWBIT_INLINE void convert(const RawParams& raw, float* scales, float* offsets) const {
    convert_(*this, raw, scales, offsets);
  }

 private:
  template <class Known>
  static void convert_as(const Centring& self, const RawParams& raw, float* scales, float* offsets);

  ParamCoding coding_;
  float middle_element_;
  void (*convert_)(const Centring&, const RawParams&, float*, float*);
};

}  // namespace lowbit::LOWBIT_ISA
