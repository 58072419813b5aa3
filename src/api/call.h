// One call of an operation, or of its query twin: checks the operands, then selects and runs.
#pragma once

#include <memory>

#include "src/api/boundary.h"
#include "src/api/buffers.h"
#include "src/api/handles.h"
#include "src/format/descriptor.h"
#include "src/runtime/executor.h"

namespace lowbit {

enum class Holds { kFloats, kIndices, kCount };

struct Allowed {
  Choices dtypes;
  const char* names;
};

// In the order of Holds.
constexpr Allowed kAllowed[] = {{{DType::kF32, DType::kF16, DType::kBF16}, "f32, f16 or bf16"},
                                {{DType::kI32, DType::kI64}, "int32 or int64"},
                                {{DType::kI64}, "int64"}};

// For a Dense or a Matrix.
template <class Operand>
void require_shape(const char* name, const Operand& operand, int64_t rows, int64_t cols) {
  if (operand.rows == rows && operand.cols == cols) return;
  fail(LOWBIT_INVALID_ARGUMENT, "%s is [%lld, %lld], but must be [%lld, %lld]", name,
       ll(operand.rows), ll(operand.cols), ll(rows), ll(cols));
}

// Outputs must be declared before inputs, which are checked against them. The checks that every
// call makes are inline, since they are most of the cost of a small one.
class Call {
 public:
  // With a `plan`, this is a query.
  Call(lowbit_context* context, const lowbit_exec* exec, lowbit_plan* plan)
      : context_(*require(context, "context")), plan_(plan) {
    if (exec != nullptr) read_exec(exec);
  }

  bool is_query() const { return plan_ != nullptr; }
  bool on_gpu() const { return context_.gpu != nullptr; }
  const lowbit_exec& exec() const { return exec_; }
  const lowbit_context& context() const { return context_; }
  const Outputs& outputs() const { return outputs_; }
  const Registry& registry() const { return context_.registry; }

  LOWBIT_INLINE Dense output(const char* name, const lowbit_dense& dense,
                             Holds holds = Holds::kFloats) {
    const Plane buffer = check_dense(name, dense, holds);
    outputs_.add({name, ""}, buffer);
    return {buffer.data, DType(dense.dtype), dense.rows, dense.cols, buffer.stride};
  }
  const Matrix& output(const char* name, const lowbit_tensor* tensor);
  uint8_t* output(const char* name, void* data, uint64_t bytes, int64_t needed);

  LOWBIT_INLINE Dense input(const char* name, const lowbit_dense& dense,
                            Holds holds = Holds::kFloats) const {
    const Plane buffer = check_dense(name, dense, holds);
    outputs_.check_apart({name, ""}, buffer);
    return {buffer.data, DType(dense.dtype), dense.rows, dense.cols, buffer.stride};
  }

  LOWBIT_INLINE const Matrix& input(const char* name, const lowbit_tensor* tensor) const {
    const Matrix& matrix = require(tensor, name)->matrix;
    check_placement(name, *tensor);
    for (size_t i = 0; i < std::size(kPlanes); ++i) {
      outputs_.check_apart({name, kPlaneSuffixes[i]}, matrix.*kPlanes[i]);
    }
    return matrix;
  }

  // Bytes whose layout is private. Kernels only read them.
  uint8_t* input(const char* name, const void* data, uint64_t bytes, int64_t needed) const;

  // An input that is one row of integers.
  LOWBIT_INLINE Dense list(const char* name, const lowbit_dense& dense) const {
    const Dense list = input(name, dense, Holds::kIndices);
    require_shape(name, list, 1, list.cols);
    return list;
  }

  // Gives the position of the first bad input, or kNoFault. A query fills its plan instead.
  template <class Problem>
  int64_t run(const Problem& problem, int64_t output_bytes = 0) {
    const Choice<Problem> choice = registry().select(problem, exec_.kernel);
    const int64_t bytes = choice.schedule.workspace_bytes;
    if (is_query()) {
      answer(choice.kernel->name, choice.schedule, choice.is_tuned, output_bytes);
      return kNoFault;
    }
    if (on_gpu()) {
      uint8_t* given = bytes > 0 && exec_.workspace != nullptr ? workspace(bytes) : nullptr;
      context_.gpu->launch(*choice.kernel, problem, exec_.stream, given, bytes);
      return kNoFault;
    }
    uint8_t* scratch = bytes > 0 ? workspace(bytes) : nullptr;
    return Executor(context_.pool, exec_, modes_.before())
        .execute(*choice.kernel, problem, choice.schedule, scratch);
  }

  // The same for an operation that has made its own choice: calls work(executor, workspace).
  template <class Problem, class Work>
  void run_on_cpu(const Choice<Problem>& choice, Work work) {
    if (is_query()) return answer(choice.kernel->name, choice.schedule, choice.is_tuned, 0);
    work(Executor(context_.pool, exec_, modes_.before()),
         workspace(choice.schedule.workspace_bytes));
  }

 private:
  LOWBIT_INLINE Plane check_dense(const char* name, const lowbit_dense& dense, Holds holds) const {
    require_zero(dense.reserved, name);
    const auto dtype = DType(dense.dtype);
    const Allowed& allowed = kAllowed[int(holds)];
    if (!allowed.dtypes.has(dtype)) {
      fail(LOWBIT_INVALID_ARGUMENT, "%s.dtype is %d (%s), but must be %s", name, dense.dtype,
           dtype_name(dtype), allowed.names);
    }
    check_shape(name, dense.rows, dense.cols);
    return check_buffer({name, ""}, dense.data, dense.bytes, dense.row_stride, dense.rows,
                        dense.cols * size_of(dtype), is_query());
  }

  LOWBIT_INLINE void check_placement(const char* name, const lowbit_tensor& tensor) const {
    if (tensor.placement != context_.placement) fail_placement(name, tensor);
  }

  [[noreturn]] void fail_placement(const char* name, const lowbit_tensor& tensor) const;
  void read_exec(const lowbit_exec* exec);
  void answer(const char* kernel, const Schedule& schedule, bool is_tuned,
              int64_t output_bytes) const;
  uint8_t* workspace(int64_t bytes);

  ScopedFloatModes modes_;
  lowbit_context& context_;
  lowbit_exec exec_ = {};
  lowbit_plan* plan_;
  Outputs outputs_;
  std::unique_ptr<uint8_t[]> own_workspace_;
};

inline bool is_absent(const lowbit_dense& dense) {
  const lowbit_dense zeros = {};
  return std::memcmp(&dense, &zeros, sizeof dense) == 0;
}

// The body of an operation's entry point: body(call, args).
template <class Args, class Body>
lowbit_status perform(const char* operation, lowbit_context* context, const Args* args,
                      lowbit_error* error, Body body, lowbit_plan* plan = nullptr) {
  return guarded(operation, error, [&] {
    Args resized;
    const Args& ours = view_struct(args, resized, "args");
    Call call(context, ours.exec, plan);
    body(call, ours);
  });
}

template <class Args, class Body>
lowbit_status query(const char* operation, lowbit_context* context, const Args* args,
                    lowbit_plan* plan, lowbit_error* error, Body body) {
  if (plan == nullptr) return guarded(operation, error, [&] { require(plan, "plan"); });
  return perform(operation, context, args, error, body, plan);
}

}  // namespace lowbit
