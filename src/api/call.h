// One call of an operation, or of its query twin: checks the operands, then selects and runs.
#pragma once

#include <memory>

#include "src/api/boundary.h"
#include "src/api/buffers.h"
#include "src/api/handles.h"
#include "src/runtime/executor.h"

namespace lowbit {

enum class Holds { kFloats, kIndices };

// Outputs must be declared before inputs, which are checked against them.
class Call {
 public:
  // With a `plan`, this is a query.
  Call(lowbit_context* context, const lowbit_exec* exec, lowbit_plan* plan);

  bool is_query() const { return plan_ != nullptr; }
  const lowbit_exec& exec() const { return exec_; }
  const Registry& registry() const { return context_.registry; }

  Dense output(const char* name, const lowbit_dense& dense);
  const Matrix& output(const char* name, const lowbit_tensor* tensor);
  uint8_t* output(const char* name, void* data, uint64_t bytes, int64_t needed);

  Dense input(const char* name, const lowbit_dense& dense, Holds holds = Holds::kFloats) const;
  const Matrix& input(const char* name, const lowbit_tensor* tensor) const;

  // Gives the position of the first bad input, or kNoFault. A query fills its plan instead.
  template <class Problem>
  int64_t run(const Problem& problem, int64_t output_bytes = 0) {
    const Choice<Problem> choice = registry().select(problem, exec_.kernel);
    const int64_t bytes = choice.schedule.workspace_bytes;
    if (is_query()) {
      answer(choice.kernel->name, bytes, output_bytes);
      return kNoFault;
    }
    uint8_t* scratch = bytes > 0 ? workspace(bytes) : nullptr;
    return Executor(context_.pool, exec_)
        .execute(*choice.kernel, problem, choice.schedule, scratch);
  }

 private:
  Plane check_dense(const char* name, const lowbit_dense& dense, Holds holds) const;
  void answer(const char* kernel, int64_t workspace_bytes, int64_t output_bytes) const;
  uint8_t* workspace(int64_t bytes);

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

inline void require_shape(const char* name, const Dense& dense, int64_t rows, int64_t cols) {
  if (dense.rows == rows && dense.cols == cols) return;
  fail(LOWBIT_INVALID_ARGUMENT, "%s is [%lld, %lld], but must be [%lld, %lld]", name,
       ll(dense.rows), ll(dense.cols), ll(rows), ll(cols));
}

// The body of an operation's entry point: body(call, args).
template <class Args, class Body>
lowbit_status perform(const char* operation, lowbit_context* context, const Args* args,
                      lowbit_error* error, Body body, lowbit_plan* plan = nullptr) {
  return guarded(operation, error, [&] {
    const Args ours = read_struct(args, "args");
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
