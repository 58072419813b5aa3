// The shapes of a tensor's planes.
#pragma once

#include "kernels/formats/matrix.h"

namespace lowbit {

// The one plane that is optional, and so not part of what lay_out() gives.
constexpr Plane kTensorScale = {nullptr, sizeof(float), 1, sizeof(float)};

// A matrix whose planes have their sizes and gapless strides, but no data yet. Fails if the format
// cannot hold the shape.
Matrix lay_out(const Format& format, int64_t rows, int64_t cols);

// The element type of a plane, counted as in kPlanes; kNone if the format has no such plane.
DType plane_dtype(const Format& format, int plane);

// Whether tiles, or slabs, can hold a tensor as it is, in at most a tenth more than its own bytes.
bool is_worth_packing(const Matrix& matrix, Packing packing);

// The same tensor in a prepacked layout, or in its own with the gaps closed. It has no data yet.
Matrix lay_out_prepacked(const Matrix& source, Packing packing);

}  // namespace lowbit
