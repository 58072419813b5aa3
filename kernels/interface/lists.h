// A back end's kernels, operation by operation.
#pragma once

#include <span>
#include <tuple>

#include "kernels/interface/kernel.h"

namespace lowbit {

template <class Problem>
using KernelList = std::span<const Kernel<Problem>* const>;

struct KernelLists {
  std::tuple<KernelList<QuantizeProblem>, KernelList<UpdateProblem>, KernelList<DequantizeProblem>,
             KernelList<EmbeddingProblem>, KernelList<PackedEmbeddingProblem>,
             KernelList<EmbeddingBagProblem>, KernelList<MatmulProblem>, KernelList<PrepackProblem>,
             KernelList<ConvertProblem>, KernelList<GroupedProblem>, KernelList<CalibratedProblem>,
             KernelList<FactorProblem>>
      lists;

  template <class Problem>
  KernelList<Problem> of() const {
    return std::get<KernelList<Problem>>(lists);
  }

  // Calls visit(kernel) for every kernel of every operation.
  template <class Visit>
  void for_each(Visit visit) const {
    const auto each = [&](const auto& list) {
      for (const auto* kernel : list) visit(*kernel);
    };
    std::apply([&](const auto&... list) { (each(list), ...); }, lists);
  }
};

}  // namespace lowbit
