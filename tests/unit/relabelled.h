// The shim's device memory is the host's, so the CPU's operands serve it once they are relabelled.
#pragma once

#include <deque>
#include <vector>

#include "src/api/handles.h"

namespace support {

class Relabelled {
 public:
  explicit Relabelled(lowbit::Placement placement) : placement_(placement) {}

  // Points the arguments at copies of their tensors' handles, which live as long as this.
  template <class Args>
  void relabel(Args& args) {
    if constexpr (requires { args.seed; }) move(args.out);
    if constexpr (requires { args.tensor; }) move(args.tensor);
    if constexpr (requires { args.table; }) move(args.table);
    if constexpr (requires { args.packed_out; }) move(args.packed_out);
    if constexpr (requires { args.x_quantized; }) {
      move(args.x_quantized);
      move(args.weights);
    }
    if constexpr (requires { args.stacked; }) {
      move(args.stacked);
      if (args.experts != nullptr) {
        experts_.assign(args.experts, args.experts + args.expert_count);
        for (const lowbit_tensor*& expert : experts_) move(expert);
        args.experts = experts_.data();
      }
    }
    if constexpr (requires { args.features; }) {
      features_.assign(args.features, args.features + args.feature_count);
      for (lowbit_feature& feature : features_) move(feature.table);
      args.features = features_.data();
    }
  }

 private:
  void move(const lowbit_tensor*& tensor) {
    if (tensor == nullptr || tensor->placement == placement_) return;
    tensors_.push_back(*tensor);
    tensors_.back().placement = placement_;
    tensor = &tensors_.back();
  }

  lowbit::Placement placement_;
  std::deque<lowbit_tensor> tensors_;
  std::vector<lowbit_feature> features_;
  std::vector<const lowbit_tensor*> experts_;
};

}  // namespace support
