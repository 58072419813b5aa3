// The prepacked layout of every format with 1 to 8 bit codes and groups along its rows.
//
// Rows go in panels of 16, and a panel is one row of each plane:
//
//   data     for each step of 32 columns, `bits` tiles of 64 bytes
//   scales   for each group, the 16 rows' scales, as the source stores them
//   zeros    likewise its zero points, biases or minimums
//
//   tile     |  row 0      |  row 1      | ... |  row 15     |
//   byte     |  0  1  2  3 |  4  5  6  7 |     | 60 61 62 63 |
//
// A step is 8 quads of 4 columns. Byte j of a row holds bits of column j of several quads, placed
// as torchao places the value runs of a unit. So a 32-bit lane belongs to one row, and a shift and
// a mask give it a quad of codes, ready for a 4-byte dot product.
//
// Missing rows repeat the last, and missing columns hold any code. The layout is only ever read.
#pragma once

#include "kernels/codec/fbgemm.h"
#include "kernels/codec/mx4.h"
#include "kernels/codec/torchao_bits.h"

namespace lowbit {

constexpr int64_t kPanelRows = 16;
constexpr int64_t kQuadCols = 4;
constexpr int64_t kStepQuads = 8;
constexpr int64_t kStepCols = kStepQuads * kQuadCols;
constexpr int64_t kTileBytes = kPanelRows * kQuadCols;

// Calls visit(tile of the step, bit in its bytes, field) for each piece of one quad's codes.
template <class Visit>
LOWBIT_INLINE void for_each_quad_field(const TorchaoUnit& unit, int bits, int quad, Visit visit) {
  int position = quad / unit.value_runs * unit.value_runs * bits;
  LOWBIT_UNROLL
  for (int i = 0; i < unit.field_count; ++i) {
    const TorchaoField field = unit.field(i);
    if (field.value_run == quad % unit.value_runs) visit(position / 8, position % 8, field);
    position += field.width;
  }
}

LOWBIT_INLINE constexpr TorchaoUnit tile_unit(int bits) { return torchao_unit(bits, 128); }

// Whether no step of a row holds two groups.
LOWBIT_INLINE bool has_whole_steps(const Matrix& matrix) {
  return matrix.groups == 1 || matrix.group_cols % kStepCols == 0;
}

// Whether tiles can hold a tensor's codes and parameters as they are.
LOWBIT_INLINE bool suits_tiles(const Matrix& matrix) {
  return matrix.layout != Layout::kFp8 && !matrix.format.groups_along_columns && matrix.cols > 0 &&
         has_whole_steps(matrix);
}

// One kind of parameter of a row: group g's is `size` bytes at first + g * step.
struct ParamRow {
  uint8_t* first;  // null if the format has none
  int64_t step;
  int64_t size;

  LOWBIT_INLINE uint8_t* at(int64_t group) const {
    return size == 0 ? nullptr : first + group * step;
  }
};

struct ParamRows {
  ParamRow scales;
  ParamRow offsets;
};

LOWBIT_INLINE int64_t scale_size(const Format& format) { return size_of(format.scale_dtype); }

LOWBIT_INLINE int64_t offset_size(const Format& format) {
  const bool is_float = format.scheme == Scheme::kFbgemm || format.scheme == Scheme::kDeepspeed;
  return is_float ? scale_size(format) : format.has_zeros ? 1 : 0;
}

// For a matrix that suits tiles, in its own layout or in them.
LOWBIT_INLINE ParamRows param_rows(const Matrix& matrix, int64_t row) {
  const int64_t scale = scale_size(matrix.format);
  const int64_t offset = offset_size(matrix.format);
  if (matrix.layout == Layout::kFbgemm) {
    uint8_t* pair = FbgemmCodec(matrix, row).pair;
    return {{pair, 0, scale}, {pair + scale, 0, offset}};
  }
  if (matrix.layout == Layout::kMx4) {
    const Mx4Codec codec(matrix, row);
    return {{codec.data + codec.code_bytes(), codec.code_bytes() + 1, 1}, {}};
  }
  const bool tiled = matrix.layout == Layout::kTiles;
  const auto in = [&](const Plane& plane, int64_t size) -> ParamRow {
    if (size == 0) return {};
    if (!tiled) return {plane.row(row), size, size};
    return {plane.row(row / kPanelRows) + row % kPanelRows * size, kPanelRows * size, size};
  };
  return {in(matrix.scales, scale), in(matrix.zeros, offset)};
}

// A format's codec, reading from tiles.
template <class Codec>
struct Tiled : Codec {
  const uint8_t* lane;  // this row's bytes of the first tile
  ParamRows param_places;
  int code_bits;

  LOWBIT_INLINE Tiled(const Matrix& matrix, int64_t row)
      : Codec(matrix, row / kPanelRows),
        lane(matrix.data.row(row / kPanelRows) + row % kPanelRows * kQuadCols),
        param_places(param_rows(matrix, row)),
        code_bits(matrix.format.bits) {}

  LOWBIT_INLINE uint8_t code(int64_t col) const {
    const uint8_t* bytes = lane + col / kStepCols * code_bits * kTileBytes + col % kQuadCols;
    int code = 0;
    for_each_quad_field(tile_unit(code_bits), code_bits, int(col % kStepCols / kQuadCols),
                        [&](int tile, int shift, TorchaoField field) {
                          const int mask = (1 << field.width) - 1;
                          code |= ((bytes[tile * kTileBytes] >> shift) & mask) << field.from;
                        });
    return uint8_t(code);
  }

  LOWBIT_INLINE auto params(int64_t group) const {
    return this->params_at(param_places.scales.at(group), param_places.offsets.at(group));
  }
};

}  // namespace lowbit
