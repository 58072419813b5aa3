// lowbit::linear.out and lowbit::embedding.out. lowbit.torch has the schemas, and exports the
// calls.
#include "bindings/executorch/operators.h"
#include "bindings/executorch/run.h"

namespace lowbit_executorch {
namespace {

Error read_weights(const Tensor& data, const MaybeTensor& scales, const MaybeTensor& zeros,
                   const MaybeTensor& tensor_scale, std::string_view format, int64_t cols,
                   Weights& weights) {
  LOWBIT_REQUIRE(data.dim() == 2, "the weights are prepacked; export them with prepack=False");
  ET_CHECK_OK_OR_RETURN_ERROR(weights.set_format(format));
  int32_t role = LOWBIT_PLANE_DATA;
  for (const MaybeTensor& plane : {MaybeTensor(data), scales, zeros, tensor_scale}) {
    if (plane) ET_CHECK_OK_OR_RETURN_ERROR(weights.add_plane(role, *plane));
    ++role;
  }
  return weights.set_shape(data.size(0), cols);
}

// 0 for any other name.
int32_t activations_named(std::string_view name) {
  if (name == "float") return LOWBIT_ACTIVATIONS_FLOAT;
  if (name == "int8") return LOWBIT_ACTIVATIONS_INT8;
  if (name == "fp8") return LOWBIT_ACTIVATIONS_FP8;
  return 0;
}

}  // namespace

Error linear(KernelRuntimeContext& host, const Tensor& x, const MaybeTensor& bias,
             std::string_view activations, const Tensor& data, const MaybeTensor& scales,
             const MaybeTensor& zeros, const MaybeTensor& tensor_scale, std::string_view format,
             int64_t rows, int64_t cols, Tensor& out) {
  Weights weights;
  ET_CHECK_OK_OR_RETURN_ERROR(
      read_weights(data, scales, zeros, tensor_scale, format, cols, weights));
  auto args = defaults<lowbit_matmul_args>();
  args.weights = weights.get();
  args.activations = activations_named(activations);
  LOWBIT_REQUIRE(args.activations != 0, "activations must be float, int8 or fp8");
  ET_CHECK_OK_OR_RETURN_ERROR(read_matrix("x", x, args.x));
  if (bias) ET_CHECK_OK_OR_RETURN_ERROR(read_matrix("bias", *bias, args.bias));
  ET_CHECK_OK_OR_RETURN_ERROR(resize(out, x, x.dim() - 1, rows));
  ET_CHECK_OK_OR_RETURN_ERROR(read_matrix("out", out, args.out));
  return run_matmul(host, args);
}

// The schema's dtype is `out`'s already.
Error embedding(KernelRuntimeContext& /*host*/, const Tensor& indices, int64_t /*dtype*/,
                const Tensor& data, const MaybeTensor& scales, const MaybeTensor& zeros,
                const MaybeTensor& tensor_scale, std::string_view format, int64_t /*rows*/,
                int64_t cols, Tensor& out) {
  Weights table;
  ET_CHECK_OK_OR_RETURN_ERROR(read_weights(data, scales, zeros, tensor_scale, format, cols, table));
  return run_embedding(table, indices, out);
}

}  // namespace lowbit_executorch
