// lowbit::linear.out and lowbit::embedding.out for ExecuTorch's runtime. Linking or loading this
// registers them. lowbit.torch has the schemas, and exports the calls.
//
// Workspaces come from the runtime's temporary allocator, and threads from its pool. The weights
// are read where the program has them.
#include <executorch/extension/kernel_util/make_boxed_from_unboxed_functor.h>
#include <executorch/runtime/kernel/kernel_includes.h>
#include <executorch/runtime/kernel/thread_parallel_interface.h>

#include <lowbit/lowbit.hpp>
#include <string>

namespace {

using executorch::aten::ScalarType;
using executorch::aten::Tensor;
using executorch::runtime::KernelRuntimeContext;
using lowbit::defaults;
using MaybeTensor = std::optional<Tensor>;

// With one thread, so that it starts none.
lowbit_context* shared_context() {
  static const lowbit::Context context([] {
    auto desc = defaults<lowbit_context_desc>();
    desc.threads = 1;
    return desc;
  }());
  return context.get();
}

void on_host_threads(void* /*user*/, int32_t count, void (*task)(void*, int32_t), void* data) {
  executorch::extension::parallel_for(0, count, 1, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) task(data, int32_t(i));
  });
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

// With every axis but the last as rows, or with `is_list` as one row.
lowbit_dense dense_of(const Tensor& tensor, bool is_list = false) {
  if (!executorch::runtime::tensor_is_default_dim_order(tensor) ||
      (!is_list && tensor.dim() == 0)) {
    throw std::invalid_argument("a tensor is a scalar, or is not contiguous");
  }
  const int64_t rows =
      is_list ? 1 : int64_t(executorch::runtime::getLeadingDims(tensor, tensor.dim() - 1));
  const int64_t cols = is_list ? tensor.numel() : tensor.size(tensor.dim() - 1);
  return {tensor.mutable_data_ptr(), tensor.nbytes(), rows, cols, 0, dtype_of(tensor), 0};
}

lowbit::Tensor weights_of(const Tensor& data, const MaybeTensor& scales, const MaybeTensor& zeros,
                          const MaybeTensor& tensor_scale, std::string_view format, int64_t cols) {
  if (data.dim() != 2)
    throw std::invalid_argument("the weights are prepacked; export them with prepack=False");
  std::vector<lowbit_plane> planes;
  int32_t role = LOWBIT_PLANE_DATA;
  for (const MaybeTensor& plane : {MaybeTensor(data), scales, zeros, tensor_scale}) {
    if (plane) planes.push_back({plane->mutable_data_ptr(), plane->nbytes(), 0, role, 0});
    ++role;
  }
  return {std::string(format).c_str(), data.size(0), cols, std::move(planes)};
}

// Gives `out` the first `axes` of another tensor, and then one more.
void resize(Tensor& out, const Tensor& like, ssize_t axes, int64_t last) {
  executorch::aten::SizesType sizes[executorch::runtime::kTensorDimensionLimit + 1];
  for (ssize_t axis = 0; axis < axes; ++axis)
    sizes[axis] = executorch::aten::SizesType(like.size(axis));
  sizes[axes] = executorch::aten::SizesType(last);
  if (executorch::runtime::resize_tensor(out, {sizes, size_t(axes + 1)}) !=
      executorch::runtime::Error::Ok) {
    throw std::invalid_argument("out cannot take the result's shape");
  }
}

template <class Args, class Query, class Operation>
void run(KernelRuntimeContext& host, Args args, Query query, Operation operation) {
  auto exec = defaults<lowbit_exec>();
  exec.parallel_for = on_host_threads;
  exec.threads = int32_t(executorch::extension::get_thread_count());
  args.exec = &exec;
  auto plan = defaults<lowbit_plan>();
  lowbit::call(query, shared_context(), &args, &plan);
  if (plan.workspace_bytes > 0) {
    const auto memory = host.allocate_temp(plan.workspace_bytes);
    if (!memory.ok()) throw std::bad_alloc();
    exec.workspace = memory.get();
    exec.workspace_bytes = plan.workspace_bytes;
  }
  lowbit::call(operation, shared_context(), &args);
}

// A failure fails the method, and its message goes to the runtime's log.
template <class Body>
Tensor& guarded(KernelRuntimeContext& host, Tensor& out, Body body) {
  try {
    body();
  } catch (const std::bad_alloc&) {
    ET_LOG(Error, "lowbit: out of memory, or the method has no temporary allocator");
    host.fail(executorch::runtime::Error::MemoryAllocationFailed);
  } catch (const std::exception& refusal) {
    ET_LOG(Error, "lowbit: %s", refusal.what());
    host.fail(executorch::runtime::Error::InvalidArgument);
  }
  return out;
}

int32_t activations_named(std::string_view name) {
  if (name == "float") return LOWBIT_ACTIVATIONS_FLOAT;
  if (name == "int8") return LOWBIT_ACTIVATIONS_INT8;
  if (name == "fp8") return LOWBIT_ACTIVATIONS_FP8;
  throw std::invalid_argument("activations must be float, int8 or fp8");
}

// NOLINTBEGIN(performance-unnecessary-value-param): the runtime's unboxing has these by value
Tensor& linear_out(KernelRuntimeContext& host, const Tensor& x, const MaybeTensor bias,
                   std::string_view activations, const Tensor& data, const MaybeTensor scales,
                   const MaybeTensor zeros, const MaybeTensor tensor_scale, std::string_view format,
                   int64_t rows, int64_t cols, Tensor& out) {
  return guarded(host, out, [&] {
    const lowbit::Tensor weights = weights_of(data, scales, zeros, tensor_scale, format, cols);
    auto args = defaults<lowbit_matmul_args>();
    args.x = dense_of(x);
    args.weights = weights.get();
    if (bias) args.bias = dense_of(*bias);
    resize(out, x, x.dim() - 1, rows);
    args.out = dense_of(out);
    args.activations = activations_named(activations);
    run(host, args, lowbit_matmul_query, lowbit_matmul);
  });
}

// The schema's dtype is `out`'s already.
Tensor& embedding_out(KernelRuntimeContext& host, const Tensor& indices, int64_t /*dtype*/,
                      const Tensor& data, const MaybeTensor scales, const MaybeTensor zeros,
                      const MaybeTensor tensor_scale, std::string_view format, int64_t /*rows*/,
                      int64_t cols, Tensor& out) {
  return guarded(host, out, [&] {
    const lowbit::Tensor table = weights_of(data, scales, zeros, tensor_scale, format, cols);
    auto args = defaults<lowbit_embedding_args>();
    args.table = table.get();
    args.indices = dense_of(indices, /*is_list=*/true);
    resize(out, indices, indices.dim(), cols);
    args.out = dense_of(out);
    run(host, args, lowbit_embedding_query, lowbit_embedding);
  });
}
// NOLINTEND(performance-unnecessary-value-param)

}  // namespace

EXECUTORCH_LIBRARY(lowbit, "linear.out", linear_out);
EXECUTORCH_LIBRARY(lowbit, "embedding.out", embedding_out);
