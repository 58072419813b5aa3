// Rows of a table that torchao has packed for its linear operator, to tie the two.
//
// Rows lie in panels of 8, and the last panel is padded:
//
//   panel   a record for each group of columns, and then 8 f32 biases if there are any
//   record  a tile for each 16 columns; 8 f32 scales; 8 int32 sums; 8 int32 zero points if any
//   tile    one of torchao's blocks of 128 codes, with row r and column c at
//           64 (c / 8) + 8 r + c % 8
//
// No lowbit format has this layout, since nothing but this lookup would read it.
#pragma once

#include <cstdint>

namespace lowbit_executorch {

struct TorchaoPanels {
  static constexpr int64_t kPanelRows = 8;
  static constexpr int64_t kTileCols = 16;

  const uint8_t* data;  // past the header
  int64_t cols;
  int64_t group_size;  // a multiple of kTileCols that divides cols
  int bits;
  bool has_zeros;
  bool has_bias;

  int64_t record_bytes() const;
  int64_t panel_bytes() const;

  // A row is spread over all of its panel, which is eight times its size.
  void prefetch_row(int64_t row) const;

  // Writes the row's values, (q - zero) * scale.
  void decode_row(int64_t row, float* out) const;
};

}  // namespace lowbit_executorch
