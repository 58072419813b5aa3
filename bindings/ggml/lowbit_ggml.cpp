#include "lowbit_ggml.h"

#include <ggml-backend.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <tuple>

#include "common/node.h"
#include "common/operands.h"

namespace {

using namespace lowbit_for_ggml;
using lowbit::defaults;

// What a node's function is given.
struct Operand {
  lowbit_ggml* ops;
  lowbit::Tensor tensor;
};

// Tells the weights that were prepacked from others that are later loaded at the same address.
struct Identity {
  void* mark;          // ggml gives a new tensor a null `extra`, and prepacking sets it
  std::string sample;  // of the bytes, for when the old tensor is loaded anew

  explicit Identity(const ggml_tensor* tensor) : mark(tensor->extra) {
    constexpr size_t kPlaces = 16;
    const size_t bytes = ggml_nbytes(tensor);
    const size_t length = std::min<size_t>(bytes, 32);
    for (size_t i = 0; i < kPlaces; ++i) {
      const size_t offset = (bytes - length) * i / (kPlaces - 1);
      sample.append(static_cast<const char*>(tensor->data) + offset, length);
    }
  }

  bool operator==(const Identity& other) const {
    return mark == other.mark && sample == other.sample;
  }
};

struct Weights {
  Operand in_place;
  std::optional<Operand> prepacked;
  std::optional<Identity> prepacked_from;

  Operand& fastest_for(const ggml_tensor* tensor) {
    return prepacked && prepacked_from == Identity(tensor) ? *prepacked : in_place;
  }
};

}  // namespace

struct lowbit_ggml {
  int threads;
  lowbit::Context context;
  // By where their bytes are, since a host may make its ggml_tensor structs anew for each graph.
  std::map<std::tuple<void*, ggml_type, int64_t, int64_t, size_t>, Weights> weights;
  Workspaces workspaces;
  std::mutex failure_lock;
  lowbit_error failure;
};

namespace {

enum Source { kWeights, kInput };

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
    failure.position = refusal.position;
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
  const lowbit::Format format(format_name(ggml_type_name(tensor->type)));
  const lowbit_plane plane = {tensor->data, ggml_nbytes(tensor), int64_t(tensor->nb[1]),
                              LOWBIT_PLANE_DATA, 0};
  Weights weights = {{ops, lowbit::Tensor(format, tensor->ne[1], tensor->ne[0], {plane})}, {}, {}};
  return ops->weights.emplace(key, std::move(weights)).first->second;
}

// One that no tensor has had before.
void* new_mark() {
  static std::atomic<uintptr_t> marks;
  return reinterpret_cast<void*>(++marks);  // NOLINT(performance-no-int-to-ptr): never followed
}

struct Matmul {
  static constexpr auto kRun = lowbit_matmul;
  static constexpr auto kQuery = lowbit_matmul_query;

  static lowbit_matmul_args args(const Operand& weights, const ggml_tensor* x, lowbit_dense out) {
    auto args = defaults<lowbit_matmul_args>();
    args.x = dense_of(*x);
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
    args.indices = dense_of(*rows);
    args.out = out;
    return args;
  }
};

template <class Operation, class Args>
lowbit_plan plan_of(const lowbit_ggml& ops, Args args) {
  // Ask as a slice, so that the plan leaves out kernels that allocate, as the real call will.
  auto exec = defaults<lowbit_exec>();
  exec.slice_count = 1;
  args.exec = &exec;
  auto plan = defaults<lowbit_plan>();
  lowbit::call(Operation::kQuery, ops.context.get(), &args, &plan);
  return plan;
}

// ggml calls this on every thread of the graph, however few the node asked for.
template <class Operation>
void compute(ggml_tensor* node, int thread, int threads, void* user) {
  const Operand& weights = *static_cast<const Operand*>(user);
  lowbit_ggml& ops = *weights.ops;
  if (thread >= ops.threads) return;
  lowbit_error error;
  const lowbit_status status = guarded(&error, [&] {
    auto args = Operation::args(weights, node->src[kInput], dense_of(*node));
    run_in_node(*node, {thread, std::min(threads, ops.threads)}, plan_of<Operation>(ops, args),
                ops.workspaces, [&](const lowbit_exec& exec) {
                  args.exec = &exec;
                  lowbit::call(Operation::kRun, ops.context.get(), &args);
                });
  });
  if (status == LOWBIT_OK) return;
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
  const lowbit_dense out =
      lowbit::dense(nullptr, LOWBIT_F32, shape[1] * shape[2] * shape[3], shape[0]);
  const lowbit_plan plan = plan_of<Operation>(*operand.ops, Operation::args(operand, input, out));
  const Workspaces::Loan grown_now_and_not_in_computing(operand.ops->workspaces,
                                                        plan.workspace_bytes);
  ggml_tensor* sources[] = {weights, input};
  return ggml_custom_4d(ctx, GGML_TYPE_F32, shape[0], shape[1], shape[2], shape[3], sources,
                        int(std::size(sources)), compute<Operation>, GGML_N_TASKS_MAX, &operand);
}

}  // namespace

lowbit_ggml* lowbit_ggml_create(int threads, lowbit_error* error) {
  lowbit_ggml* ops = nullptr;
  guarded(error, [&] {
    if (threads < 1) refuse("threads is " + std::to_string(threads) + ", but must be 1 or more");
    ops = new lowbit_ggml{threads, threadless_context(), {}, {}, {}, {}};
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
    node = add_node<Matmul>(ctx, ours.fastest_for(weights), weights, x,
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
    if (weights->extra == nullptr) weights->extra = new_mark();
    ours.prepacked_from = Identity(weights);
  });
}

lowbit_status lowbit_ggml_check(lowbit_ggml* ops, lowbit_error* error) {
  if (ops == nullptr) return guarded(error, [] { refuse("ops is NULL"); });
  const std::lock_guard<std::mutex> guard(ops->failure_lock);
  if (error != nullptr && ops->failure.status != LOWBIT_OK) *error = ops->failure;
  return std::exchange(ops->failure.status, LOWBIT_OK);
}
