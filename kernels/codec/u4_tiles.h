// The prepacked layout of int4. Rows go in panels of 8, and a panel is one row of each plane:
//
//   data     for each 8 columns, a 32-byte tile: the 4 bytes of row 0's bit stream, of row 1's, ...
//   scales   for each group, the 8 rows' scales
//   zeros    likewise
//
// So a 32-bit lane of a tile belongs to one row. Columns are padded to a multiple of 32 and rows to
// a multiple of 8, with zero bytes. The layout is only ever read: quantize does not write it.
#pragma once

#include "kernels/codec/bit_stream.h"
#include "kernels/codec/group.h"

namespace lowbit {

constexpr int64_t kPanelRows = 8;
constexpr int64_t kTileCols = 8;
constexpr int64_t kTileLaneBytes = 4;
constexpr int64_t kTileBytes = kPanelRows * kTileLaneBytes;
constexpr int64_t kTileStepCols = 32;

struct U4TilesCodec {
  uint8_t* data;  // this row's lane of the first tile
  uint8_t* scales;
  uint8_t* zeros;  // null if the format has none
  DType scale_dtype;

  LOWBIT_INLINE U4TilesCodec(const Matrix& matrix, int64_t row)
      : data(matrix.data.row(row / kPanelRows) + row % kPanelRows * kTileLaneBytes),
        scales(matrix.scales.row(row / kPanelRows) +
               row % kPanelRows * size_of(matrix.format.scale_dtype)),
        zeros(matrix.format.has_zeros ? matrix.zeros.row(row / kPanelRows) + row % kPanelRows
                                      : nullptr),
        scale_dtype(matrix.format.scale_dtype) {}

  LOWBIT_INLINE uint8_t* lane(int64_t tile) const { return data + tile * kTileBytes; }

  LOWBIT_INLINE uint8_t code(int64_t col) const {
    return read_stream(lane(col / kTileCols), 4, col % kTileCols);
  }

  LOWBIT_INLINE Params params(int64_t group) const {
    return {load_float(scale_dtype, scales, group * kPanelRows),
            zeros != nullptr ? float(zeros[group * kPanelRows]) : 8};
  }

  LOWBIT_INLINE static float decode(uint8_t code, const Params& params) {
    return (float(code) - params.offset) * params.scale;
  }
};

}  // namespace lowbit
