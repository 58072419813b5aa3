#include "operations.h"

#include "../common/operands.h"
#include "host.h"
#include "library.h"

namespace lowbit_for_ggml {
namespace {

using lowbit::defaults;

bool is_matrix(const ggml_tensor& tensor) { return tensor.ne[2] == 1 && tensor.ne[3] == 1; }

ggml_tensor matrix_of(const ggml_tensor& tensor, int64_t index) {
  ggml_tensor matrix = tensor;
  matrix.ne[2] = matrix.ne[3] = 1;
  matrix.data = static_cast<char*>(tensor.data) + index % tensor.ne[2] * tensor.nb[2] +
                index / tensor.ne[2] * tensor.nb[3];
  return matrix;
}

// Whether dense_of() describes it.
bool is_dense(const ggml_tensor& tensor) {
  const int32_t dtype = dtype_of(tensor.type);
  const size_t element_bytes = dtype == LOWBIT_F16 || dtype == LOWBIT_BF16 ? 2 : 4;
  const int64_t stride = row_stride(tensor);
  return dtype != 0 && tensor.nb[0] == element_bytes &&
         (stride == 0 || stride >= int64_t(tensor.ne[0] * element_bytes));
}

// ggml rounds x to int8 too. A node may forbid that, by naming a wider type than GGML_PREC_Q8.
int32_t activations_of(const ggml_tensor& node) {
  constexpr int kPrecisionOfInt8 = 30;
  const int precision = host.prec_get_src != nullptr ? host.prec_get_src(&node, 1) : 0;
  return precision != 0 && precision < kPrecisionOfInt8 ? LOWBIT_ACTIVATIONS_FLOAT
                                                        : LOWBIT_ACTIVATIONS_INT8;
}

constexpr auto functions_for(const lowbit_matmul_args& /*args*/) {
  return std::pair(&lowbit_matmul, &lowbit_matmul_query);
}
constexpr auto functions_for(const lowbit_grouped_matmul_args& /*args*/) {
  return std::pair(&lowbit_grouped_matmul, &lowbit_grouped_matmul_query);
}
constexpr auto functions_for(const lowbit_embedding_args& /*args*/) {
  return std::pair(&lowbit_embedding, &lowbit_embedding_query);
}

}  // namespace

bool suits_lowbit(const ggml_tensor& node) {
  if (node.op != GGML_OP_MUL_MAT && node.op != GGML_OP_MUL_MAT_ID && node.op != GGML_OP_GET_ROWS) {
    return false;
  }
  const ggml_tensor& weights = *node.src[0];
  const ggml_tensor& input = *node.src[1];
  if (!Library::get().reads(weights) || !is_dense(node)) return false;
  if (node.op == GGML_OP_GET_ROWS) {
    return is_matrix(weights) && row_count(input) == 1 && is_dense(input);
  }
  if (node.op == GGML_OP_MUL_MAT) return is_matrix(weights) && is_dense(matrix_of(input, 0));
  // x is [K, S, T], or [K, 1, T] if a token's S experts share its row.
  const ggml_tensor& ids = *node.src[2];
  return is_dense(input) && is_dense(ids) && (input.ne[1] == 1 || input.ne[1] == ids.ne[0]);
}

Operation::Operation(const ggml_tensor& node, const lowbit_tensor* weights)
    : node_(node), weights_(weights) {
  // Ask as a slice, so that the plan leaves out kernels that allocate, as the real call will.
  auto exec = defaults<lowbit_exec>();
  exec.slice_count = 1;
  std::visit(
      [&](auto args) {
        args.exec = &exec;
        lowbit::call(functions_for(args).second, Library::get().context.get(), &args, &plan_);
      },
      args_of(0));
}

void Operation::run(const lowbit_exec& exec) const {
  for (int64_t call = 0; call < call_count(); ++call) {
    std::visit(
        [&](auto args) {
          args.exec = &exec;
          lowbit::call(functions_for(args).first, Library::get().context.get(), &args);
        },
        args_of(call));
  }
}

int64_t Operation::call_count() const {
  const ggml_tensor& input = *node_.src[1];
  return is_dense(input) ? 1 : input.ne[2] * input.ne[3];
}

Operation::Args Operation::args_of(int64_t call) const {
  const ggml_tensor& input = *node_.src[1];
  if (node_.op == GGML_OP_GET_ROWS) {
    auto args = defaults<lowbit_embedding_args>();
    args.table = weights_;
    args.indices = dense_of(input);
    args.out = dense_of(node_);
    return args;
  }
  if (node_.op == GGML_OP_MUL_MAT_ID) {
    auto args = defaults<lowbit_grouped_matmul_args>();
    args.x = dense_of(input);
    args.ids = dense_of(*node_.src[2]);
    args.stacked = weights_;
    args.expert_count = node_.src[0]->ne[2];
    args.out = dense_of(node_);
    args.activations = activations_of(node_);
    return args;
  }
  const bool is_whole = is_dense(input);
  auto args = defaults<lowbit_matmul_args>();
  args.x = is_whole ? dense_of(input) : dense_of(matrix_of(input, call));
  args.weights = weights_;
  args.out = is_whole ? dense_of(node_) : dense_of(matrix_of(node_, call));
  args.activations = activations_of(node_);
  return args;
}

}  // namespace lowbit_for_ggml
