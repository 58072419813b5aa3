#include "src/api/call.h"

#include <iterator>

namespace lowbit {
namespace {

void check_exec(const lowbit_exec& exec, bool on_gpu) {
  require_zero(exec.reserved, "exec");
  if (on_gpu) {
    if (exec.parallel_for == nullptr && (exec.threads | exec.slice_index | exec.slice_count) == 0)
      return;
    fail(LOWBIT_INVALID_ARGUMENT, "exec asks for threads or slices, but the device is a GPU");
  }
  if (exec.stream != nullptr) {
    fail(LOWBIT_INVALID_ARGUMENT, "exec.stream is set, but a CPU has no streams");
  }
  if (exec.threads < 0) fail(LOWBIT_INVALID_ARGUMENT, "exec.threads is %d", exec.threads);
  if (exec.slice_index == 0 && exec.slice_count == 0) return;
  if (exec.slice_index < 0 || exec.slice_index >= exec.slice_count) {
    fail(LOWBIT_INVALID_ARGUMENT, "exec.slice_index is %d, but exec.slice_count is %d",
         exec.slice_index, exec.slice_count);
  }
  if (exec.parallel_for != nullptr || exec.threads > 1) {
    fail(LOWBIT_INVALID_ARGUMENT, "a slice runs on one thread, but exec asks for more");
  }
}

// A caller's workspace may start anywhere, so it is asked for with room to align.
int64_t with_alignment(int64_t bytes) { return bytes > 0 ? bytes + kWorkspaceAlignment - 1 : 0; }

}  // namespace

void Call::read_exec(const lowbit_exec* exec) {
  exec_ = read_struct(exec, "exec");
  check_exec(exec_, on_gpu());
  const auto bytes = int64_t(min<uint64_t>(exec_.workspace_bytes, kLargestSize));
  output("exec.workspace", exec_.workspace, exec_.workspace_bytes, bytes);
}

const Matrix& Call::output(const char* name, const lowbit_tensor* tensor) {
  if (require(tensor, name)->read_only) {
    fail(LOWBIT_INVALID_ARGUMENT, "%s is read-only or prepacked", name);
  }
  check_placement(name, *tensor);
  for (size_t i = 0; i < std::size(kPlanes); ++i) {
    outputs_.add({name, kPlaneSuffixes[i]}, tensor->matrix.*kPlanes[i]);
  }
  return tensor->matrix;
}

uint8_t* Call::output(const char* name, void* data, uint64_t bytes, int64_t needed) {
  const Plane buffer = check_buffer({name, ""}, data, bytes, 0, 1, needed, is_query());
  outputs_.add({name, ""}, buffer);
  return buffer.data;
}

uint8_t* Call::input(const char* name, const void* data, uint64_t bytes, int64_t needed) const {
  const Plane buffer =
      check_buffer({name, ""}, const_cast<void*>(data), bytes, 0, 1, needed, is_query());
  outputs_.check_apart({name, ""}, buffer);
  return buffer.data;
}

void Call::fail_placement(const char* name, const lowbit_tensor& tensor) const {
  fail(LOWBIT_INVALID_ARGUMENT, "%s is on %s:%d, but the context is on %s:%d", name,
       name_of(tensor.placement.device), tensor.placement.index, name_of(context_.placement.device),
       context_.placement.index);
}

void Call::answer(const char* kernel, const Schedule& schedule, bool is_tuned,
                  int64_t output_bytes) const {
  const lowbit_plan plan = {.struct_size = sizeof plan,
                            .kernel = kernel,
                            .workspace_bytes = uint64_t(with_alignment(schedule.workspace_bytes)),
                            .output_bytes = uint64_t(output_bytes),
                            .estimated_ns = schedule.prepare.nanoseconds + schedule.run.nanoseconds,
                            .is_tuned = is_tuned ? 1 : 0,
                            .reserved = 0};
  write_struct(plan, plan_, "plan");
}

uint8_t* Call::workspace(int64_t bytes) {
  size_t room = with_alignment(bytes);
  void* start = exec_.workspace;
  if (start == nullptr) {
    own_workspace_.reset(new (std::nothrow) uint8_t[room]);
    start = own_workspace_.get();
    if (start == nullptr)
      fail(LOWBIT_OUT_OF_MEMORY, "no memory for a workspace of %zu bytes", room);
  } else if (exec_.workspace_bytes < room) {
    fail(LOWBIT_BUFFER_TOO_SMALL, "exec.workspace has %llu bytes, but needs %zu",
         ull(exec_.workspace_bytes), room);
  }
  return static_cast<uint8_t*>(std::align(kWorkspaceAlignment, bytes, start, room));
}

}  // namespace lowbit
