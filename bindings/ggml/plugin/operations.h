// MUL_MAT, MUL_MAT_ID and GET_ROWS, as calls of lowbit.
#pragma once

#include <ggml.h>

#include <lowbit/lowbit.hpp>
#include <variant>

namespace lowbit_for_ggml {

// Whether lowbit computes a node of this operator, types and shapes, wherever its weights lie.
bool suits_lowbit(const ggml_tensor& node);

// A node that suits lowbit, with all the rows of its first source as `weights`.
class Operation {
 public:
  Operation(const ggml_tensor& node, const lowbit_tensor* weights);

  const lowbit_plan& plan() const { return plan_; }

  void run(const lowbit_exec& exec) const;

 private:
  using Args = std::variant<lowbit_matmul_args, lowbit_grouped_matmul_args, lowbit_embedding_args>;

  // An input whose rows are not evenly spaced takes a call for each of its matrices.
  int64_t call_count() const;
  Args args_of(int64_t call) const;

  const ggml_tensor& node_;
  const lowbit_tensor* weights_;
  lowbit_plan plan_ = lowbit::defaults<lowbit_plan>();
};

}  // namespace lowbit_for_ggml
