#include "bindings/executorch/operands.h"

#include <algorithm>
#include <limits>

#include "bindings/executorch/format_cache.h"

namespace lowbit_executorch {
namespace {

using executorch::aten::SizesType;
using executorch::runtime::kTensorDimensionLimit;

template <class Index>
Error check_range(const Index* indices, int64_t count, int64_t rows) {
  for (int64_t i = 0; i < count; ++i) {
    LOWBIT_REQUIRE(indices[i] >= 0 && indices[i] < rows,
                   "indices[%" PRId64 "] is %" PRId64 ", but the table has %" PRId64 " rows", i,
                   int64_t{indices[i]}, rows);
  }
  return Error::Ok;
}

lowbit_dense dense_of(const Tensor& tensor, int64_t rows, int64_t cols) {
  return {tensor.mutable_data_ptr(), tensor.nbytes(), rows, cols, 0, dtype_of(tensor), 0};
}

}  // namespace

Error report(const lowbit_error& refusal) {
  ET_LOG(Error, "lowbit: %s", refusal.message);
  return refusal.status == LOWBIT_OUT_OF_MEMORY ? Error::MemoryAllocationFailed
                                                : Error::InvalidArgument;
}

int32_t dtype_of(const Tensor& tensor) {
  switch (tensor.scalar_type()) {
    case ScalarType::Float: return LOWBIT_F32;
    case ScalarType::Half: return LOWBIT_F16;
    case ScalarType::BFloat16: return LOWBIT_BF16;
    case ScalarType::Int: return LOWBIT_I32;
    case ScalarType::Long: return LOWBIT_I64;
    default: return 0;
  }
}

const char* type_name(const Tensor& tensor) {
  return executorch::runtime::toString(tensor.scalar_type());
}

Error check_plain([[maybe_unused]] const char* name, const Tensor& tensor) {
  const auto order = tensor.dim_order();
  LOWBIT_REQUIRE(executorch::runtime::is_contiguous_dim_order(order.data(), order.size()),
                 "%s is not contiguous", name);
  LOWBIT_REQUIRE(tensor.const_data_ptr() != nullptr || tensor.numel() == 0, "%s has no memory",
                 name);
  return Error::Ok;
}

Error read_matrix(const char* name, const Tensor& tensor, lowbit_dense& matrix) {
  ET_CHECK_OK_OR_RETURN_ERROR(check_plain(name, tensor));
  LOWBIT_REQUIRE(tensor.dim() > 0, "%s is a scalar", name);
  const ssize_t last = tensor.dim() - 1;
  matrix = dense_of(tensor, int64_t(executorch::runtime::getLeadingDims(tensor, last)),
                    tensor.size(last));
  return Error::Ok;
}

Error read_list(const char* name, const Tensor& tensor, lowbit_dense& list) {
  list = dense_of(tensor, 1, tensor.numel());
  return check_plain(name, tensor);
}

Error resize(Tensor& out, const Tensor& like, ssize_t axes, int64_t last) {
  LOWBIT_REQUIRE(size_t(axes) < kTensorDimensionLimit, "the result would have too many axes");
  LOWBIT_REQUIRE(last >= 0 && last <= std::numeric_limits<SizesType>::max(),
                 "out cannot have %" PRId64 " columns", last);
  SizesType sizes[kTensorDimensionLimit];
  for (ssize_t axis = 0; axis < axes; ++axis) sizes[axis] = SizesType(like.size(axis));
  sizes[axes] = SizesType(last);
  LOWBIT_REQUIRE(executorch::runtime::resize_tensor(out, {sizes, size_t(axes + 1)}) == Error::Ok,
                 "out cannot take the result's shape");
  return Error::Ok;
}

Error check_indices(const Tensor& indices, int64_t rows) {
  ET_CHECK_OK_OR_RETURN_ERROR(check_plain("indices", indices));
  if (indices.scalar_type() == ScalarType::Int) {
    return check_range(indices.const_data_ptr<int32_t>(), indices.numel(), rows);
  }
  LOWBIT_REQUIRE(indices.scalar_type() == ScalarType::Long,
                 "indices are %s, but must be Int or Long", type_name(indices));
  return check_range(indices.const_data_ptr<int64_t>(), indices.numel(), rows);
}

void prefetch_first_row(const Tensor& indices, int64_t rows, const Tensor& plane,
                        size_t header_bytes) {
  constexpr size_t kCacheLine = 64;
  constexpr size_t kMostBytes = 16 * kCacheLine;  // past that, the hardware has seen the pattern
  if (indices.numel() == 0 || plane.const_data_ptr() == nullptr) return;
  const size_t row_bytes = (plane.nbytes() - header_bytes) / rows;
  const char* row = plane.const_data_ptr<char>() + header_bytes + index_at(indices, 0) * row_bytes;
  const size_t bytes = std::min(row_bytes, kMostBytes);
  for (size_t at = 0; at < bytes; at += kCacheLine) __builtin_prefetch(row + at);
  __builtin_prefetch(row + bytes);  // the row need not start on a line
}

Error Weights::set_format(const lowbit_format_desc& desc) {
  format_ = cached_format(desc);
  if (format_ != nullptr) return Error::Ok;
  return call(lowbit_format_create_in, &desc, format_storage_, sizeof format_storage_, &format_);
}

Error Weights::set_format(std::string_view name) {
  // One character more than a name may have, so that lowbit refuses a longer one.
  char terminated[257];
  terminated[name.copy(terminated, sizeof terminated - 1)] = '\0';
  return call(lowbit_format_parse_in, terminated, format_storage_, sizeof format_storage_,
              &format_);
}

Error Weights::add_plane(int32_t role, const Tensor& tensor, size_t header_bytes) {
  constexpr const char* kNames[] = {"the weight", "the tensor of scales",
                                    "the tensor of zero points", "the tensor scale"};
  ET_CHECK_OK_OR_RETURN_ERROR(check_plain(kNames[role - LOWBIT_PLANE_DATA], tensor));
  planes_[plane_count_++] = {tensor.mutable_data_ptr<uint8_t>() + header_bytes,
                             tensor.nbytes() - header_bytes, 0, role, 0};
  return Error::Ok;
}

Error Weights::set_shape(int64_t rows, int64_t cols) {
  auto desc = defaults<lowbit_tensor_desc>();
  desc.format = format_;
  desc.rows = rows;
  desc.cols = cols;
  desc.planes = planes_;
  desc.plane_count = plane_count_;
  desc.read_only = 1;
  return call(lowbit_tensor_create_in, &desc, tensor_storage_, sizeof tensor_storage_, &tensor_);
}

}  // namespace lowbit_executorch
