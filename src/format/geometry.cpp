#include "src/format/geometry.h"

#include <bit>

#include "kernels/formats/rules.h"
#include "kernels/formats/slabs.h"
#include "kernels/formats/tiles.h"
#include "src/format/name.h"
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
  if (matrix.format.swizzled) {
    return gapless(ceil_div(matrix.rows, kSwizzledRows),
                   round_up(matrix.groups, kSwizzledGroups) * kSwizzledRows);
  }
  const bool is_one = matrix.format.group == kGroupIsTensor;
  return gapless(is_one ? 1 : ceil_div(matrix.rows, matrix.group_rows),
                 matrix.groups * size_of(dtype));
}

}  // namespace

DType plane_dtype(const Format& format, int plane) {
  if (kPlanes[plane] == &Matrix::data) return DType::kU8;
  if (kPlanes[plane] == &Matrix::outer) {
    return format.scales == Scales::kE4m3 ? DType::kF32 : DType::kNone;
  }
  if (kPlanes[plane] == &Matrix::scales) {
    if (format.param_place != ParamPlace::kPlanes) return DType::kNone;
    return format.scale_dtype != DType::kNone ? format.scale_dtype : DType::kU8;
  }
  if (!format.has_zeros) return DType::kNone;
  if (format.offsets == Offsets::kCodeZero) return DType::kU8;
  return format.offsets == Offsets::kSignedZero ? DType::kI8 : format.scale_dtype;
}

Matrix lay_out(const Format& format, int64_t rows, int64_t cols) {
  check_shape("the tensor", rows, cols);
  if (const char* reason = why_not_shape(format, rows, cols)) {
    fail(LOWBIT_INVALID_ARGUMENT, "%s cannot hold a [%lld, %lld] tensor: %s", name_of(format).text,
         ll(rows), ll(cols), reason);
  }
  Matrix matrix = {};
  matrix.format = format;
  matrix.packing = Packing::kSource;
  matrix.rows = rows;
  matrix.cols = cols;
  const int64_t group = format.group == kGroupIsSquare ? kSquareSide : format.group;
  matrix.group_rows = group == kGroupIsTensor ? max<int64_t>(rows, 1)
                      : format.groups_run_down || format.group == kGroupIsSquare ? group
                                                                                 : 1;
  if (group < 0) {
    matrix.group_cols = max<int64_t>(cols, 1);
    matrix.groups = 1;
  } else {
    matrix.group_cols = format.groups_run_down ? 1 : group;
    matrix.groups = ceil_div(cols, matrix.group_cols);
  }
  const auto size = uint64_t(matrix.group_cols);
  matrix.group_shift = std::has_single_bit(size) ? std::countr_zero(size) : -1;
  matrix.data = gapless(rows, row_bytes(format, cols));
  matrix.scales = parameter_plane(matrix, 1);
  matrix.zeros = parameter_plane(matrix, 2);
  return matrix;
}

Matrix lay_out_prepacked(const Matrix& source, Packing packing) {
  Matrix target = lay_out(source.format, source.rows, source.cols);
  if (source.outer.rows > 0) target.outer = kTensorScale;
  if (packing == Packing::kSource) return target;
  // A panel of tiles starts on a cache line, and one of slabs on a packet.
  const int64_t bytes = packing == Packing::kSlabs
                            ? ceil_div(source.cols, kSlabCols) * SlabLayout(target).bytes
                            : round_up(PanelLayout(target).step_at(ceil_div(source.cols, kStepCols),
                                                                   source.groups - 1),
                                       kTileBytes);
  target.packing = packing;
  target.data = gapless(ceil_div(source.rows, kPanelRows), bytes);
  target.scales = target.zeros = {};
  return target;
}

bool is_worth_packing(const Matrix& matrix, Packing packing) {
  if (packing == Packing::kSlabs ? !suits_slabs(matrix) : !suits_tiles(matrix)) return false;
  const int64_t bytes = total_bytes(lay_out(matrix.format, matrix.rows, matrix.cols));
  return total_bytes(lay_out_prepacked(matrix, packing)) + kTileBytes <= bytes + bytes / 10;
}

}  // namespace lowbit
