#include "cpu_device.h"

#include <cstdio>
#include <string_view>

#include "buffer.h"
#include "graph.h"
#include "host.h"

namespace lowbit_for_ggml {
namespace {

using SetUseReference = void (*)(ggml_backend_t, bool);

// ggml's own functions.
ggml_backend_device_i stock_device;
ggml_backend_reg_i stock_registry;
std::atomic<decltype(ggml_backend_i::graph_compute)> stock_graph_compute;
SetUseReference stock_set_use_reference;

// ggml_backend_dev_get_extra_bufts's answer, which ends with a null.
std::vector<ggml_backend_buffer_type_t> extra_buffer_types;

template <bool UsesLowbit>
ggml_status graph_compute(ggml_backend_t backend, ggml_cgraph* original) {
  try {
    Graph graph(*original, UsesLowbit);
    const ggml_status status = stock_graph_compute.load()(backend, graph.get());
    return graph.has_failed() ? GGML_STATUS_FAILED : status;
  } catch (const std::exception& failure) {
    std::fprintf(stderr, "lowbit: %s\n", failure.what());
    return GGML_STATUS_FAILED;
  }
}

ggml_backend_t init_backend(ggml_backend_dev_t device, const char* params) {
  ggml_backend_t backend = stock_device.init_backend(device, params);
  if (backend == nullptr) return nullptr;
  ggml_backend_i& functions = backend->iface;
  stock_graph_compute = functions.graph_compute;
  functions.graph_compute = graph_compute<true>;
  // ggml's own plans would bypass graph_compute, so ours hold only the graph, and call it.
  functions.graph_plan_create = [](ggml_backend_t, const ggml_cgraph* graph) -> void* {
    return new (std::nothrow) ggml_cgraph(*graph);
  };
  functions.graph_plan_free = [](ggml_backend_t, void* plan) {
    delete static_cast<ggml_cgraph*>(plan);
  };
  functions.graph_plan_compute = [](ggml_backend_t own, void* plan) {
    return own->iface.graph_compute(own, static_cast<ggml_cgraph*>(plan));
  };
  return backend;
}

// test-backend-ops compares a back end with one that it has put in reference mode.
void set_use_reference(ggml_backend_t backend, bool is_reference) {
  auto& compute = backend->iface.graph_compute;
  if (compute == graph_compute<true> || compute == graph_compute<false>) {
    compute = is_reference ? graph_compute<false> : graph_compute<true>;
  }
  stock_set_use_reference(backend, is_reference);
}

// llama.cpp also asks this to choose each tensor's buffer, with a trial of the tensor's operator.
// Only a trial's tensors have no data. Lowbit's buffer is no place for a batch of matrices, whose
// products are ggml's.
bool supports_op(ggml_backend_dev_t device, const ggml_tensor* node) {
  for (const ggml_tensor* source : node->src) {
    if (source == nullptr || !is_in_weights_buffer(*source) || source->data != nullptr) continue;
    const bool is_batch =
        node->op == GGML_OP_MUL_MAT && source->view_src == nullptr && source->ne[2] > 1;
    if (is_batch || !can_be_prepacked(*source)) return false;
  }
  return stock_device.supports_op(device, node);
}

bool supports_buft(ggml_backend_dev_t device, ggml_backend_buffer_type_t type) {
  return type == weights_buffer_type() || stock_device.supports_buft(device, type);
}

ggml_backend_buffer_type_t* get_extra_bufts(ggml_backend_dev_t /*device*/) {
  return extra_buffer_types.data();
}

constexpr const char* kGetExtraBufts = "ggml_backend_dev_get_extra_bufts";
constexpr const char* kSetUseReference = "ggml_backend_cpu_set_use_ref";

void* get_proc_address(ggml_backend_reg_t registry, const char* name) {
  if (std::string_view(name) == kGetExtraBufts) return reinterpret_cast<void*>(get_extra_bufts);
  if (std::string_view(name) == kSetUseReference && stock_set_use_reference != nullptr) {
    return reinterpret_cast<void*>(set_use_reference);
  }
  return stock_registry.get_proc_address(registry, name);
}

}  // namespace

void extend_cpu_device(ggml_backend_dev_t cpu) {
  stock_device = cpu->iface;
  stock_registry = cpu->reg->iface;
  stock_set_use_reference = reinterpret_cast<SetUseReference>(
      stock_registry.get_proc_address(cpu->reg, kSetUseReference));

  // A host tries them in order.
  extra_buffer_types = {weights_buffer_type()};
  if (const auto stock_types = reinterpret_cast<ggml_backend_dev_get_extra_bufts_t>(
          stock_registry.get_proc_address(cpu->reg, kGetExtraBufts))) {
    for (auto* type = stock_types(cpu); *type != nullptr; ++type)
      extra_buffer_types.push_back(*type);
  }
  extra_buffer_types.push_back(nullptr);

  cpu->iface.init_backend = init_backend;
  cpu->iface.supports_op = supports_op;
  cpu->iface.supports_buft = supports_buft;
  cpu->reg->iface.get_proc_address = get_proc_address;
}

}  // namespace lowbit_for_ggml
