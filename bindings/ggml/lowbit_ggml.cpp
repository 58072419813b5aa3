#include "lowbit_ggml.h"

#include <ggml-backend.h>

#include <algorithm>
#include <cstdio>
#include <lowbit/lowbit.hpp>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <tuple>

namespace {

using lowbit::defaults;

// What a node's function is given.
struct Operand {
  lowbit_ggml* ops;
  lowbit::Tensor tensor;
};

struct Weights {
  Operand in_place;
  std::optional<Operand> prepacked;
};

}  // namespace

struct lowbit_ggml {
  int threads;
  lowbit::Context context;
  // By where their bytes are, since a host makes its ggml_tensor structs anew for each graph.
  std::map<std::tuple<void*, ggml_type, int64_t, int64_t, size_t>, Weights> weights;
  std::mutex failure_lock;
  lowbit_error failure;
};

namespace {

enum Source { kWeights, kInput, kScratch };

lowbit_error error_of(lowbit_status status, const char* message) {
  lowbit_error error = {status, 0, -1, {}};
  std::snprintf(error.message, sizeof error.message, "%s", message);
  return error;
}

[[noreturn]] void refuse(const std::string& message) {
  throw lowbit::Error(error_of(LOWBIT_INVALID_ARGUMENT, message.c_str()));
}

template <class Body>
lowbit_status guarded(lowbit_error* error, Body body) {
  lowbit_error failure;
  try {
    body();
    return LOWBIT_OK;
  } catch (const lowbit::Error& refusal) {
    failure = error_of(refusal.status, refusal.what());
  } catch (const std::exception& refusal) {
    failure = error_of(LOWBIT_OUT_OF_MEMORY, refusal.what());
  }
  if (error != nullptr) *error = failure;
  return failure.status;
}

Weights& weights_of(lowbit_ggml* ops, const ggml_tensor* tensor) {
  if (ops == nullptr || tensor == nullptr) refuse("ops or weights is NULL");
  const auto key =
      std::tuple(tensor->data, tensor->type, tensor->ne[0], tensor->ne[1], tensor->nb[1]);
  if (!ggml_is_matrix(tensor) || tensor->nb[0] != ggml_type_size(tensor->type)) {
    refuse("the weights are not a matrix with contiguous rows");
  }
  if (tensor->data == nullptr) refuse("the weights have no data yet");
  if (tensor->buffer != nullptr && !ggml_backend_buffer_is_host(tensor->buffer)) {
    refuse(std::string("the weights are in a buffer of type ") +
           ggml_backend_buffer_name(tensor->buffer));
  }
  if (const auto known = ops->weights.find(key); known != ops->weights.end()) return known->second;
  const lowbit::Format format(tensor->type == GGML_TYPE_MXFP4 ? "gguf_mxfp4"
                                                              : ggml_type_name(tensor->type));
  const lowbit_plane plane = {tensor->data, ggml_nbytes(tensor), int64_t(tensor->nb[1]),
                              LOWBIT_PLANE_DATA, 0};
  Weights weights = {{ops, lowbit::Tensor(format, tensor->ne[1], tensor->ne[0], {plane})}, {}};
  return ops->weights.emplace(key, std::move(weights)).first->second;
}

lowbit_dense dense_of(const ggml_tensor* tensor) {
  const int32_t dtype = tensor->type == GGML_TYPE_F32    ? LOWBIT_F32
                        : tensor->type == GGML_TYPE_F16  ? LOWBIT_F16
                        : tensor->type == GGML_TYPE_BF16 ? LOWBIT_BF16
                        : tensor->type == GGML_TYPE_I32  ? LOWBIT_I32
                                                         : 0;
  const auto stride = int64_t(ggml_is_matrix(tensor) && tensor->ne[1] > 1 ? tensor->nb[1] : 0);
  return {tensor->data, ggml_nbytes(tensor), ggml_nrows(tensor), tensor->ne[0], stride, dtype, 0};
}

struct Matmul {
  static constexpr auto kRun = lowbit_matmul;
  static constexpr auto kQuery = lowbit_matmul_query;

  static lowbit_matmul_args args(const Operand& weights, const ggml_tensor* x, lowbit_dense out) {
    auto args = defaults<lowbit_matmul_args>();
    args.x = dense_of(x);
    args.weights = weights.tensor.get();
    args.out = out;
    args.activations = LOWBIT_ACTIVATIONS_INT8;
    return args;
  }
};

struct Lookup {
  static constexpr auto kRun = lowbit_embedding;
  static constexpr auto kQuery = lowbit_embedding_query;

  static lowbit_embedding_args args(const Operand& table, const ggml_tensor* rows,
                                    lowbit_dense out) {
    auto args = defaults<lowbit_embedding_args>();
    args.table = table.tensor.get();
    args.indices = dense_of(rows);
    args.out = out;
    return args;
  }
};

// ggml calls this on every thread of the graph, however few the node asked for.
template <class Operation>
void compute(ggml_tensor* node, int thread, int threads, void* user) {
  const Operand& weights = *static_cast<const Operand*>(user);
  lowbit_ggml& ops = *weights.ops;
  const ggml_tensor* scratch = node->src[kScratch];
  auto exec = defaults<lowbit_exec>();
  exec.slice_index = thread;
  exec.slice_count = std::min(threads, ops.threads);
  if (thread >= exec.slice_count) return;
  exec.workspace = static_cast<char*>(scratch->data) + thread * scratch->nb[1];
  exec.workspace_bytes = scratch->nb[1];
  auto args = Operation::args(weights, node->src[kInput], dense_of(node));
  args.exec = &exec;
  lowbit_error error;
  if (Operation::kRun(ops.context.get(), &args, &error) == LOWBIT_OK) return;
  const std::lock_guard<std::mutex> guard(ops.failure_lock);
  if (ops.failure.status == LOWBIT_OK) ops.failure = error;
}

template <class Operation>
ggml_tensor* add_node(ggml_context* ctx, Operand& operand, ggml_tensor* weights, ggml_tensor* input,
                      const int64_t (&shape)[4]) {
  if (input->nb[0] != ggml_type_size(input->type) ||
      !(ggml_is_matrix(input) || ggml_is_contiguous(input))) {
    refuse("the input must be contiguous, or a matrix with contiguous rows");
  }
  auto exec = defaults<lowbit_exec>();
  exec.slice_count = operand.ops->threads;
  auto args = Operation::args(
      operand, input, lowbit::dense(nullptr, LOWBIT_F32, shape[1] * shape[2] * shape[3], shape[0]));
  args.exec = &exec;
  auto plan = defaults<lowbit_plan>();
  lowbit::call(Operation::kQuery, operand.ops->context.get(), &args, &plan);
  const auto bytes = std::max<int64_t>(int64_t(plan.workspace_bytes), 1);
  ggml_tensor* sources[] = {weights, input,
                            ggml_new_tensor_2d(ctx, GGML_TYPE_I8, bytes, operand.ops->threads)};
  return ggml_custom_4d(ctx, GGML_TYPE_F32, shape[0], shape[1], shape[2], shape[3], sources,
                        int(std::size(sources)), compute<Operation>, GGML_N_TASKS_MAX, &operand);
}

}  // namespace

lowbit_ggml* lowbit_ggml_create(int threads, lowbit_error* error) {
  lowbit_ggml* ops = nullptr;
  guarded(error, [&] {
    if (threads < 1) refuse("threads is " + std::to_string(threads) + ", but must be 1 or more");
    auto desc = defaults<lowbit_context_desc>();
    desc.threads = 1;  // so that lowbit starts none
    ops = new lowbit_ggml{threads, lowbit::Context(desc), {}, {}, {}};
  });
  return ops;
}

void lowbit_ggml_destroy(lowbit_ggml* ops) { delete ops; }

ggml_tensor* lowbit_ggml_mul_mat(lowbit_ggml* ops, ggml_context* ctx, ggml_tensor* weights,
                                 ggml_tensor* x, lowbit_error* error) {
  ggml_tensor* node = nullptr;
  guarded(error, [&] {
    Weights& ours = weights_of(ops, weights);
    if (ctx == nullptr || x == nullptr) refuse("ctx or x is NULL");
    node = add_node<Matmul>(ctx, ours.prepacked ? *ours.prepacked : ours.in_place, weights, x,
                            {weights->ne[1], x->ne[1], x->ne[2], x->ne[3]});
  });
  return node;
}

ggml_tensor* lowbit_ggml_get_rows(lowbit_ggml* ops, ggml_context* ctx, ggml_tensor* weights,
                                  ggml_tensor* rows, lowbit_error* error) {
  ggml_tensor* node = nullptr;
  guarded(error, [&] {
    Weights& ours = weights_of(ops, weights);
    if (ctx == nullptr || rows == nullptr) refuse("ctx or rows is NULL");
    node = add_node<Lookup>(ctx, ours.in_place, weights, rows, {weights->ne[0], rows->ne[0], 1, 1});
  });
  return node;
}

lowbit_status lowbit_ggml_prepack(lowbit_ggml* ops, ggml_tensor* weights, lowbit_error* error) {
  return guarded(error, [&] {
    Weights& ours = weights_of(ops, weights);
    ours.prepacked = Operand{ops, ops->context.prepack(ours.in_place.tensor)};
  });
}

lowbit_status lowbit_ggml_check(lowbit_ggml* ops, lowbit_error* error) {
  if (ops == nullptr) return guarded(error, [] { refuse("ops is NULL"); });
  const std::lock_guard<std::mutex> guard(ops->failure_lock);
  if (error != nullptr && ops->failure.status != LOWBIT_OK) *error = ops->failure;
  return std::exchange(ops->failure.status, LOWBIT_OK);
}
