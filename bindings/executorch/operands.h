// From ExecuTorch's tensors to lowbit's operands, with no exception and nothing from the heap.
#pragma once

#include <executorch/runtime/kernel/kernel_includes.h>

#include <cinttypes>
#include <optional>

#include "lowbit/lowbit.h"

// Unless `condition` holds, logs the cause and returns the error that fails the method.
#define LOWBIT_REQUIRE(condition, ...)                      \
  do {                                                      \
    if (!(condition)) {                                     \
      ET_LOG(Error, "lowbit: " __VA_ARGS__);                \
      return ::executorch::runtime::Error::InvalidArgument; \
    }                                                       \
  } while (false)

namespace lowbit_executorch {

using executorch::aten::ScalarType;
using executorch::aten::Tensor;
using executorch::runtime::Error;
using executorch::runtime::KernelRuntimeContext;
using MaybeTensor = std::optional<Tensor>;

// One of lowbit.h's growable structs, with every default.
template <class Struct>
Struct defaults() {
  Struct value = {};
  value.struct_size = sizeof value;
  return value;
}

// Logs a refusal of lowbit's, and gives the runtime's error for it.
Error report(const lowbit_error& refusal);

// Calls a function of lowbit.h, whose last parameter is the error.
template <class Function, class... Arguments>
Error call(Function function, Arguments... arguments) {
  lowbit_error refusal;
  return function(arguments..., &refusal) == LOWBIT_OK ? Error::Ok : report(refusal);
}

// 0 for a type that no lowbit_dense can have.
int32_t dtype_of(const Tensor& tensor);

const char* type_name(const Tensor& tensor);

// Checks that the elements are in memory, in row-major order.
Error check_plain(const char* name, const Tensor& tensor);

// Every axis but the last counts as rows.
Error read_matrix(const char* name, const Tensor& tensor, lowbit_dense& matrix);

// All the elements are one row.
Error read_list(const char* name, const Tensor& tensor, lowbit_dense& list);

// Gives `out` the first `axes` of another tensor, and then one more.
Error resize(Tensor& out, const Tensor& like, ssize_t axes, int64_t last);

// Checks that each index names a row. lowbit itself would take -1 for a row of zeros, which no
// stock operator does.
Error check_indices(const Tensor& indices, int64_t rows);

// Indices that check_indices has passed.
inline int64_t index_at(const Tensor& indices, int64_t place) {
  return indices.scalar_type() == ScalarType::Int ? indices.const_data_ptr<int32_t>()[place]
                                                  : indices.const_data_ptr<int64_t>()[place];
}

// Asks for the first index's row of a plane that has `rows`. A step of decoding looks up one row,
// which is in no cache, and this lets it arrive while the handles are made.
void prefetch_first_row(const Tensor& indices, int64_t rows, const Tensor& plane,
                        size_t header_bytes = 0);

// A quantized tensor whose handles lie in this object: give it a format, then planes, then a shape.
class Weights {
 public:
  Weights() = default;
  Weights(const Weights&) = delete;
  Weights& operator=(const Weights&) = delete;

  Error set_format(const lowbit_format_desc& desc);
  Error set_format(std::string_view name);

  // The plane starts `header_bytes` into the tensor, which has at least that many.
  Error add_plane(int32_t role, const Tensor& tensor, size_t header_bytes = 0);

  Error set_shape(int64_t rows, int64_t cols);

  const lowbit_tensor* get() const { return tensor_; }

 private:
  const lowbit_format* format_ = nullptr;
  const lowbit_tensor* tensor_ = nullptr;
  int32_t plane_count_ = 0;
  lowbit_plane planes_[LOWBIT_PLANE_TENSOR_SCALE];
  uint8_t format_storage_[LOWBIT_HANDLE_BYTES];
  uint8_t tensor_storage_[LOWBIT_HANDLE_BYTES];
};

}  // namespace lowbit_executorch
