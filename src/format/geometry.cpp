#include "src/format/geometry.h"

#include <bit>

#include "kernels/codec/tiles.h"
#include "src/format/name.h"
#include "src/format/schemes.h"
#include "src/format/sizes.h"

namespace lowbit {
namespace {

Plane gapless(int64_t rows, int64_t row_bytes) {
  if (!product_fits(rows, row_bytes)) {
    fail(LOWBIT_INVALID_ARGUMENT, "%lld rows of %lld bytes overflow the limit of 2^56 bytes",
         ll(rows), ll(row_bytes));
  }
  return {.data = nullptr, .stride = row_bytes, .rows = rows, .row_bytes = row_bytes};
}

Plane parameter_plane(const Matrix& matrix, int plane) {
  const DType dtype = plane_dtype(matrix.format, plane);
  if (dtype == DType::kNone) return {};
  return gapless(matrix.rows / matrix.group_rows, matrix.groups * size_of(dtype));
}

}  // namespace

DType plane_dtype(const Format& format, int plane) {
  const SchemeRow& row = scheme_row(format.scheme);
  if (kPlanes[plane] == &Matrix::data) return DType::kU8;
  if (kPlanes[plane] == &Matrix::scales) {
    return row.has_scales_plane ? format.scale_dtype : DType::kNone;
  }
  if (!format.has_zeros) return DType::kNone;
  return row.zeros_dtype != DType::kNone ? row.zeros_dtype : format.scale_dtype;
}

Matrix lay_out(const Format& format, int64_t rows, int64_t cols) {
  check_shape("the tensor", rows, cols);
  const SchemeRow& row = scheme_row(format.scheme);
  if (const char* reason = row.why_not_shape ? row.why_not_shape(format, rows, cols) : nullptr) {
    fail(LOWBIT_INVALID_ARGUMENT, "%s cannot hold a [%lld, %lld] tensor: %s", name_of(format).text,
         ll(rows), ll(cols), reason);
  }
  Matrix matrix = {};
  matrix.format = format;
  matrix.layout = row.layout;
  matrix.rows = rows;
  matrix.cols = cols;
  matrix.group_rows = format.groups_along_columns ? format.group : 1;
  if (format.group == kGroupIsRow) {
    matrix.group_cols = max<int64_t>(cols, 1);
    matrix.groups = 1;
  } else {
    matrix.group_cols = format.groups_along_columns ? 1 : format.group;
    matrix.groups = ceil_div(cols, matrix.group_cols);
  }
  const auto size = uint64_t(matrix.group_cols);
  matrix.group_shift = std::has_single_bit(size) ? std::countr_zero(size) : -1;
  matrix.data =
      gapless(rows, row.row_bytes ? row.row_bytes(format, cols) : stream_bytes(cols, format.bits));
  matrix.scales = parameter_plane(matrix, 1);
  matrix.zeros = parameter_plane(matrix, 2);
  return matrix;
}

Matrix lay_out_prepacked(const Matrix& source, Layout layout) {
  Matrix target = lay_out(source.format, source.rows, source.cols);
  if (layout != Layout::kTiles) return target;
  const Format& format = source.format;
  const auto panels = [&](int64_t row_bytes) {
    return row_bytes == 0 ? Plane{}
                          : gapless(ceil_div(source.rows, kPanelRows), row_bytes * kPanelRows);
  };
  target.layout = layout;
  target.data = panels(round_up(source.cols, kStepCols) / 8 * format.bits);
  target.scales = panels(source.groups * scale_size(format));
  target.zeros = panels(source.groups * offset_size(format));
  return target;
}

bool is_worth_tiling(const Matrix& matrix) {
  if (!suits_tiles(matrix)) return false;
  const int64_t bytes = total_bytes(lay_out(matrix.format, matrix.rows, matrix.cols));
  return total_bytes(lay_out_prepacked(matrix, Layout::kTiles)) + kTileBytes <= bytes + bytes / 10;
}

}  // namespace lowbit
