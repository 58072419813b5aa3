// What a kernel knows of its operands: validated pointers and sizes, with every default resolved.
#pragma once

#include "kernels/formats/traits.h"

namespace lowbit {

struct Plane {
  uint8_t* data;
  int64_t stride;
  int64_t rows;       // 0 if the format has no such plane
  int64_t row_bytes;  // padding included, but not the gap to the next row

  LOWBIT_INLINE uint8_t* row(int64_t index) const { return data + index * stride; }
};

// How a matrix's bytes are arranged. Prepack changes this, and keeps the format.
enum class Packing : uint8_t {
  kSource,  // as the format's own layout has them
  kTiles,   // a panel in each row of the data plane; see panel_layout.h
  kSlabs,   // likewise, for a GPU; see slabs.h
};

// A quantized matrix. A group is group_rows x group_cols values, and a band is one row of groups.
struct Matrix {
  Format format;
  Packing packing;
  int group_shift;  // log2 of group_cols, or -1 if that is no power of two
  int64_t rows;
  int64_t cols;
  int64_t group_rows;
  int64_t group_cols;
  int64_t groups;  // in a band
  Plane data;
  Plane scales;
  Plane zeros;
  Plane outer;     // the tensor scale
  bool prepacked;  // true even if prepack only copied it
};

LOWBIT_INLINE bool is_tiled(const Matrix& matrix) { return matrix.packing == Packing::kTiles; }
LOWBIT_INLINE bool is_in_slabs(const Matrix& matrix) { return matrix.packing == Packing::kSlabs; }

// 1 if the matrix has none.
LOWBIT_INLINE float tensor_scale_of(const Matrix& matrix) {
  const bool has_one = matrix.format.scales == Scales::kE4m3 && matrix.outer.rows > 0;
  return has_one ? load<float>(matrix.outer.data) : 1;
}

// A column's group, without a division where there is no need of one.
LOWBIT_INLINE int64_t group_at(const Matrix& matrix, int64_t col) {
  return col < matrix.group_cols   ? 0
         : matrix.group_shift >= 0 ? col >> matrix.group_shift
                                   : col / matrix.group_cols;
}

LOWBIT_INLINE int64_t band_of(const Matrix& matrix, int64_t row) {
  return matrix.group_rows > 1 ? row / matrix.group_rows : row;
}

// Whether the format's groups span rows, however few this matrix has.
LOWBIT_INLINE bool shares_parameters(const Matrix& matrix) {
  return matrix.group_rows > 1 || matrix.format.group == kGroupIsTensor;
}

// In the order of lowbit.h's roles.
constexpr Plane Matrix::*kPlanes[] = {&Matrix::data, &Matrix::scales, &Matrix::zeros,
                                      &Matrix::outer};

LOWBIT_INLINE int64_t extent(const Plane& plane) {
  return plane.rows == 0 ? 0 : (plane.rows - 1) * plane.stride + plane.row_bytes;
}

LOWBIT_INLINE int64_t total_bytes(const Matrix& matrix) {
  return extent(matrix.data) + extent(matrix.scales) + extent(matrix.zeros) + extent(matrix.outer);
}

// The matrix with its planes one after another from `start`. A tensor scale that already has an
// address keeps it.
LOWBIT_INLINE Matrix placed_at(Matrix matrix, uint8_t* start) {
  matrix.data.data = start;
  matrix.scales.data = matrix.data.data + extent(matrix.data);
  matrix.zeros.data = matrix.scales.data + extent(matrix.scales);
  if (matrix.outer.data == nullptr) matrix.outer.data = matrix.zeros.data + extent(matrix.zeros);
  return matrix;
}

// The same codes with every scale 1, for a format with a plane of float scales, one to a row.
LOWBIT_HOST_INLINE Matrix with_unit_scales(Matrix matrix) {
  static constexpr float kOne = 1;
  matrix.format.scale_dtype = DType::kF32;
  matrix.scales.data = reinterpret_cast<uint8_t*>(const_cast<float*>(&kOne));
  matrix.scales.stride = 0;
  return matrix;
}

struct Dense {
  uint8_t* data;
  DType dtype;  // kNone if the argument is absent
  int64_t rows;
  int64_t cols;
  int64_t stride;

  LOWBIT_INLINE bool present() const { return dtype != DType::kNone; }
  LOWBIT_INLINE uint8_t* row(int64_t index) const { return data + index * stride; }
  LOWBIT_INLINE uint8_t* at(int64_t r, int64_t c) const { return row(r) + c * size_of(dtype); }
  LOWBIT_INLINE float get(int64_t r, int64_t c) const { return load_float(dtype, row(r), c); }
  LOWBIT_INLINE int64_t integer(int64_t c) const { return load_integer(dtype, data, c); }
  LOWBIT_INLINE void set(int64_t r, int64_t c, float value) const {
    store_float(dtype, row(r), c, value);
  }
};

}  // namespace lowbit
