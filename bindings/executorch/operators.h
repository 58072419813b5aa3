// The operators. After the context, each takes its schema's arguments in the schema's order.
#pragma once

#include "bindings/executorch/operands.h"

namespace lowbit_executorch {

// ---- lowbit:: -----------------------------------------------------------------------------------

Error linear(KernelRuntimeContext& host, const Tensor& x, const MaybeTensor& bias,
             std::string_view activations, const Tensor& data, const MaybeTensor& scales,
             const MaybeTensor& zeros, const MaybeTensor& tensor_scale, std::string_view format,
             int64_t rows, int64_t cols, Tensor& out);

Error embedding(KernelRuntimeContext& host, const Tensor& indices, int64_t dtype,
                const Tensor& data, const MaybeTensor& scales, const MaybeTensor& zeros,
                const MaybeTensor& tensor_scale, std::string_view format, int64_t rows,
                int64_t cols, Tensor& out);

// ---- quantized_decomposed::, for 8, 4 and 2 bits ------------------------------------------------

template <int Bits>
struct Decomposed {
  static Error embedding(KernelRuntimeContext& host, const Tensor& weight, const Tensor& scales,
                         const MaybeTensor& zeros, int64_t quant_min, int64_t quant_max,
                         const Tensor& indices, Tensor& out);

  static Error embedding_dtype(KernelRuntimeContext& host, const Tensor& weight,
                               const Tensor& scales, const MaybeTensor& zeros, int64_t quant_min,
                               int64_t quant_max, const Tensor& indices,
                               std::optional<ScalarType> dtype, Tensor& out);
};

// ---- torchao::, for 1 to 8 bits -----------------------------------------------------------------

template <int Bits>
struct Torchao {
  static Error embedding(KernelRuntimeContext& host, const Tensor& packed, int64_t rows,
                         int64_t cols, const Tensor& scales, const Tensor& zeros,
                         const Tensor& indices, Tensor& out);

  static Error shared_embedding(KernelRuntimeContext& host, const Tensor& packed,
                                int64_t group_size, int64_t rows, int64_t cols,
                                const Tensor& indices, Tensor& out);
};

}  // namespace lowbit_executorch
