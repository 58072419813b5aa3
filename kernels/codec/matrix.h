// What a kernel knows of its operands: validated pointers and sizes, with every default resolved.
#pragma once

#include "kernels/codec/dtype.h"

namespace lowbit {

// Numbered as in lowbit.h.
enum class Scheme : int32_t {
  kInt = 1,
  kTorchao,
  kFbgemm,
  kDeepspeed,
  kMx4,
  kFp8E4m3,
  kFp8E4m3Fnuz,
  kFp8E5m2,
};

constexpr int64_t kGroupIsRow = -1;

struct Format {
  Scheme scheme;
  int bits;
  int64_t group;      // values that share a scale, or kGroupIsRow
  DType scale_dtype;  // kNone where the scale is a bare exponent
  bool has_zeros = false;
  bool groups_along_columns = false;
  bool params_in_front = false;
  int row_align = 1;
  int code_align = 1;

  bool operator==(const Format&) const = default;
};

// Which codec reads the bytes. Prepack changes a tensor's layout and keeps its format.
enum class Layout { kInt, kTorchao, kFbgemm, kDeepspeed, kMx4, kFp8, kTiles };

struct Plane {
  uint8_t* data;
  int64_t stride;
  int64_t rows;       // 0 if the format has no such plane
  int64_t row_bytes;  // padding included, but not the gap to the next row

  LOWBIT_INLINE uint8_t* row(int64_t index) const { return data + index * stride; }
};

// A quantized matrix. Parameters are shared by blocks of group_rows x group_cols values, and a
// "band" is one row of such blocks.
struct Matrix {
  Format format;
  Layout layout;
  int group_shift;  // log2 of group_cols, or -1 if that is no power of two
  int64_t rows;
  int64_t cols;
  int64_t group_rows;
  int64_t group_cols;
  int64_t groups;  // in a band
  Plane data;
  Plane scales;
  Plane zeros;
  bool prepacked;  // whether or not that changed the layout
};

// A column's group, without a division where there is no need of one.
LOWBIT_INLINE int64_t group_at(const Matrix& matrix, int64_t col) {
  return col < matrix.group_cols   ? 0
         : matrix.group_shift >= 0 ? col >> matrix.group_shift
                                   : col / matrix.group_cols;
}

// In the order of lowbit.h's roles.
constexpr Plane Matrix::*kPlanes[] = {&Matrix::data, &Matrix::scales, &Matrix::zeros};

LOWBIT_INLINE int64_t extent(const Plane& plane) {
  return plane.rows == 0 ? 0 : (plane.rows - 1) * plane.stride + plane.row_bytes;
}

LOWBIT_INLINE int64_t total_bytes(const Matrix& matrix) {
  return extent(matrix.data) + extent(matrix.scales) + extent(matrix.zeros);
}

// The matrix with its planes one after another from `start`.
LOWBIT_INLINE Matrix placed_at(Matrix matrix, uint8_t* start) {
  matrix.data.data = start;
  matrix.scales.data = matrix.data.data + extent(matrix.data);
  matrix.zeros.data = matrix.scales.data + extent(matrix.scales);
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
