#include "graph.h"

#include <cstdio>
#include <cstring>

#include "../common/node.h"
#include "buffer.h"
#include "host.h"
#include "library.h"

namespace lowbit_for_ggml {
namespace {

bool only_makes_a_view(const ggml_tensor& node) {
  return node.op == GGML_OP_NONE || node.op == GGML_OP_VIEW || node.op == GGML_OP_RESHAPE ||
         node.op == GGML_OP_PERMUTE || node.op == GGML_OP_TRANSPOSE;
}

StoredWeights* prepacked_weights_of(const ggml_tensor* tensor) {
  StoredWeights* weights = tensor != nullptr ? stored_weights_of(*tensor) : nullptr;
  return weights != nullptr && weights->prepacked() != nullptr ? weights : nullptr;
}

}  // namespace

Graph::Graph(const ggml_cgraph& original, bool uses_lowbit)
    : graph_(original), nodes_(original.nodes, original.nodes + original.n_nodes) {
  graph_.nodes = nodes_.data();
  for (ggml_tensor*& node : nodes_) {
    if (only_makes_a_view(*node) || host.nbytes(node) == 0) continue;
    const lowbit_tensor* weights = uses_lowbit && suits_lowbit(*node) ? weights_of(*node) : nullptr;
    node = weights != nullptr ? stand_in_for(*node, weights) : with_unpacked_sources(node);
  }
}

const lowbit_tensor* Graph::weights_of(const ggml_tensor& node) {
  const ggml_tensor& weights = *node.src[0];
  if (const StoredWeights* stored = prepacked_weights_of(&weights)) {
    return weights.view_src == nullptr ? stored->prepacked() : nullptr;
  }
  // ggml's repack buffer does not report is_host, and its bytes are not in ggml's plain layout.
  const bool has_plain_layout = weights.buffer == nullptr || is_in_weights_buffer(weights) ||
                                host.backend_buffer_is_host(weights.buffer);
  if (!has_plain_layout) return nullptr;
  return weights_in_place_.emplace_back(Library::get().rows_of(weights, weights.data)).get();
}

ggml_tensor* Graph::stand_in_for(const ggml_tensor& node, const lowbit_tensor* weights) {
  StandIn& stand_in = stand_ins_.emplace_back(StandIn{*this, node, Operation(node, weights)});
  stand_in.node.op = GGML_OP_CUSTOM;
  stand_in.node.extra = nullptr;
  const ggml_custom_op_params params = {compute, GGML_N_TASKS_MAX, &stand_in};
  std::memcpy(stand_in.node.op_params, &params, sizeof params);
  return &stand_in.node;
}

// For a node of ggml's own. Nearly always it reads nothing prepacked, and stays as it is.
ggml_tensor* Graph::with_unpacked_sources(ggml_tensor* node) {
  ggml_tensor* used = node;
  if (node->view_src != nullptr && prepacked_weights_of(node) != nullptr) {
    throw std::runtime_error(std::string(node->name) + " writes to weights that are prepacked");
  }
  for (int i = 0; i < GGML_MAX_SRC; ++i) {
    StoredWeights* stored = prepacked_weights_of(node->src[i]);
    if (stored == nullptr) continue;
    if (used == node) used = &copies_.emplace_back(*node);
    ggml_tensor& source = copies_.emplace_back(*node->src[i]);
    source.data = unpacked(source, *stored);
    used->src[i] = &source;
  }
  return used;
}

// A few rows are unpacked for this graph alone, so that they do not cost a copy of a whole table.
uint8_t* Graph::unpacked(const ggml_tensor& source, StoredWeights& stored) {
  constexpr size_t kMostBytesForOneGraph = 1 << 20;
  const size_t bytes = host.nbytes(&source);
  if (source.view_src == nullptr || bytes > kMostBytesForOneGraph) {
    return stored.unpacked_copy() + source.view_offs;
  }
  uint8_t* rows = unpacked_views_.emplace_back(bytes).data();
  stored.read(rows, source.view_offs, bytes);
  return rows;
}

void Graph::compute(ggml_tensor* node, int thread, int threads, void* user) {
  const StandIn& stand_in = *static_cast<const StandIn*>(user);
  const Operation& operation = stand_in.operation;
  try {
    run_in_node(*node, {thread, threads}, operation.plan(), Library::get().workspaces,
                [&](const lowbit_exec& exec) { operation.run(exec); });
  } catch (const std::exception& failure) {
    if (stand_in.graph.has_failed_.exchange(true)) return;
    std::fprintf(stderr, "lowbit: %s: %s\n", node->name, failure.what());
  }
}

}  // namespace lowbit_for_ggml
