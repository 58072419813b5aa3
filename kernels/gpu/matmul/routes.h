// Which expert each slot of a grouped product goes to, as the device reads it.
#pragma once

#include "kernels/gpu/readers/source.h"

namespace lowbit::gpu {

struct Routes {
  static constexpr int64_t kNoExpert = -1;
  static constexpr int64_t kEveryExpert = -1;

  Dense ids;  // absent for a plain product
  int64_t experts;
  int64_t slots_in_row;  // of x
  // Experts that are not stacked each have a launch, and it leaves the others' slots alone.
  int64_t only_expert;
  FaultRecord* faults;

  // An id that names no expert counts as none, and one thread that reads it `reports` it.
  LOWBIT_DEVICE int64_t expert_of(int64_t slot, bool reports) const {
    const auto [token, choice] = divide(slot, ids.cols);
    const int64_t id = load_integer(ids.dtype, ids.row(token), choice);
    if (id >= kNoExpert && id < experts) return id;
    if (reports) report(faults, FaultKind::kExpert, slot, id);
    return kNoExpert;
  }

  // The first launch writes the zeros of the slots that have no expert.
  LOWBIT_DEVICE bool is_for_this_launch(int64_t expert) const {
    return only_expert == kEveryExpert || only_expert == max<int64_t>(expert, 0);
  }

  LOWBIT_DEVICE int64_t first_weight_row(int64_t expert, int64_t expert_rows) const {
    return only_expert == kEveryExpert ? expert * expert_rows : 0;
  }
};

inline Routes routes_of(const GroupedProblem& p, const Launch& launch) {
  return {p.ids, p.experts, p.slots() / max<int64_t>(p.whole.x.rows, 1), Routes::kEveryExpert,
          launch.faults};
}

// Calls enqueue(weights, routes) once for stacked experts, and otherwise for each.
template <class Enqueue>
void for_each_launch(const GroupedProblem& p, const Launch& launch, Enqueue enqueue) {
  Routes routes = routes_of(p, launch);
  if (p.read_expert == nullptr) return enqueue(source_of(p.whole.weights), routes);
  for (routes.only_expert = 0; routes.only_expert < p.experts; ++routes.only_expert) {
    enqueue(source_of(p.read_expert(p.tensors, routes.only_expert)), routes);
  }
}

}  // namespace lowbit::gpu
