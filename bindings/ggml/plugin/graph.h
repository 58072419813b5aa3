// A host's graph as ggml's CPU back end is given it: with a custom node standing in for each that
// lowbit computes. A stand-in writes to the memory of the node that it replaces, so the host's own
// nodes are never changed.
#pragma once

#include <ggml-impl.h>

#include <atomic>
#include <deque>
#include <optional>
#include <vector>

#include "operations.h"
#include "stored_weights.h"

namespace lowbit_for_ggml {

class Graph {
 public:
  // Without `uses_lowbit`, ggml computes every node, as it must when it is asked for a reference.
  Graph(const ggml_cgraph& original, bool uses_lowbit);
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  ggml_cgraph* get() { return &graph_; }

  // Whether a stand-in failed as the graph was computed. The first has said why on stderr.
  bool has_failed() const { return has_failed_; }

 private:
  struct StandIn {
    Graph& graph;
    ggml_tensor node;
    Operation operation;
  };

  static void compute(ggml_tensor* node, int thread, int threads, void* user);

  // Null if lowbit cannot reach them.
  const lowbit_tensor* weights_of(const ggml_tensor& node);
  ggml_tensor* stand_in_for(const ggml_tensor& node, const lowbit_tensor* weights);
  ggml_tensor* with_unpacked_sources(ggml_tensor* node);
  uint8_t* unpacked(const ggml_tensor& source, StoredWeights& stored);

  ggml_cgraph graph_;
  std::vector<ggml_tensor*> nodes_;
  std::deque<StandIn> stand_ins_;
  std::vector<lowbit::Tensor> weights_in_place_;
  std::deque<ggml_tensor> copies_;
  std::deque<std::vector<uint8_t>> unpacked_views_;
  std::atomic<bool> has_failed_ = false;
};

}  // namespace lowbit_for_ggml
