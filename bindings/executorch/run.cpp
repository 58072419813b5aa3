#include "bindings/executorch/run.h"

#include <executorch/runtime/kernel/thread_parallel_interface.h>
#include <executorch/runtime/platform/runtime.h>

// The source has the pool's own header and the package does not. The package has get_thread_count,
// which the source of 1.5.0 does not.
#if defined(ET_USE_THREADPOOL) && __has_include(<executorch/extension/threadpool/threadpool.h>)
#include <executorch/extension/threadpool/threadpool.h>
#define LOWBIT_SEES_THREADPOOL
#endif

namespace lowbit_executorch {
namespace {

struct SharedContext {
  lowbit_context* context;  // null if it could not be made
  lowbit_error refusal;
};

// With one thread, so that it starts none. It is never destroyed, since the registry keeps the
// kernels until the process ends.
Error get_context(lowbit_context*& context) {
  static const SharedContext shared = [] {
    auto desc = defaults<lowbit_context_desc>();
    desc.threads = 1;
    SharedContext made = {};
    lowbit_context_create(&desc, &made.context, &made.refusal);
    return made;
  }();
  context = shared.context;
  return context != nullptr ? Error::Ok : report(shared.refusal);
}

int32_t host_thread_count() {
#if defined(LOWBIT_SEES_THREADPOOL)
  const auto* pool = executorch::extension::threadpool::get_threadpool();
  return pool != nullptr ? int32_t(pool->get_thread_count()) : 1;
#elif defined(ET_USE_THREADPOOL)
  return int32_t(executorch::extension::get_thread_count());
#else
  return 1;
#endif
}

void on_host_threads(void* /*user*/, int32_t count, void (*task)(void*, int32_t), void* data) {
  executorch::extension::parallel_for(0, count, 1, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) task(data, int32_t(i));
  });
}

lowbit_exec host_exec() {
  auto exec = defaults<lowbit_exec>();
  exec.parallel_for = on_host_threads;
  exec.threads = host_thread_count();
  return exec;
}

}  // namespace

Error prepare_to_run() {
  // A refusal is logged, which the runtime must be ready for.
  executorch::runtime::runtime_init();
  // The runtime starts its pool when it is first asked about it.
  host_thread_count();
  lowbit_context* context = nullptr;
  return get_context(context);
}

// A lookup needs no workspace, so there is no query.
Error run_embedding(const Weights& table, const Tensor& indices, Tensor& out) {
  lowbit_context* context = nullptr;
  ET_CHECK_OK_OR_RETURN_ERROR(get_context(context));
  // A row is never split among threads, and asking the pool for its size takes a lock.
  const lowbit_exec exec = indices.numel() > 1 ? host_exec() : defaults<lowbit_exec>();
  auto args = defaults<lowbit_embedding_args>();
  args.table = table.get();
  args.exec = &exec;
  ET_CHECK_OK_OR_RETURN_ERROR(read_list("indices", indices, args.indices));
  ET_CHECK_OK_OR_RETURN_ERROR(resize(out, indices, indices.dim(), lowbit_tensor_cols(args.table)));
  ET_CHECK_OK_OR_RETURN_ERROR(read_matrix("out", out, args.out));
  return call(lowbit_embedding, context, &args);
}

Error run_matmul(KernelRuntimeContext& host, lowbit_matmul_args args) {
  lowbit_context* context = nullptr;
  ET_CHECK_OK_OR_RETURN_ERROR(get_context(context));
  lowbit_exec exec = host_exec();
  args.exec = &exec;
  auto plan = defaults<lowbit_plan>();
  ET_CHECK_OK_OR_RETURN_ERROR(call(lowbit_matmul_query, context, &args, &plan));
  if (plan.workspace_bytes > 0) {
    const auto memory = host.allocate_temp(plan.workspace_bytes);
    ET_CHECK_OR_RETURN_ERROR(memory.ok(), MemoryAllocationFailed,
                             "lowbit: the method's temporary allocator lacks %" PRIu64 " bytes",
                             plan.workspace_bytes);
    exec.workspace = memory.get();
    exec.workspace_bytes = plan.workspace_bytes;
  }
  return call(lowbit_matmul, context, &args);
}

}  // namespace lowbit_executorch
