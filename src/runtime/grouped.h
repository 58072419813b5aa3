// A grouped product on a CPU: a second driver over matmul's own kernels.
//
// Each expert that has slots becomes an ordinary MatmulProblem, whose rows are those slots. All of
// them then run as one kernel would, in two phases:
//
//   prepare   an item is a row of x: round it once, and pack it for each expert that it goes to
//   run       the experts' items, one expert after another, and each as long as its cost
#pragma once

#include "src/registry/registry.h"
#include "src/runtime/executor.h"

namespace lowbit {

// What can be decided before the ids are read, and so by a query.
class GroupedPlan {
 public:
  // `forced` names a matmul kernel, or is null.
  GroupedPlan(const GroupedProblem& problem, const Registry& registry, const char* forced);

  // The kernel of an expert with an average share, and the whole call's time and workspace.
  const Choice<MatmulProblem>& summary() const { return summary_; }

  // Fails on a bad id, before anything is written.
  void run(const Executor& executor, uint8_t* workspace) const;

 private:
  class Run;

  // Experts with up to 1, 2, 4 and so on slots share a kernel. The last class has all the rest.
  static constexpr int kSizeClasses = 8;
  static int size_class(int64_t slots);

  // The problem of an expert with this many slots, but for where its x and its results lie.
  MatmulProblem problem_of(int64_t expert, int64_t slots) const;

  const GroupedProblem& problem_;
  const Kernel<MatmulProblem>* kernels_[kSizeClasses] = {};
  bool rounds_once_ = false;
  Matrix rounded_ = {};  // if so, x as it will lie in the workspace
  // Where each part of the workspace starts. The routing is first.
  int64_t shares_at_ = 0;
  int64_t rounded_at_ = 0;
  int64_t packed_at_ = 0;
  Choice<MatmulProblem> summary_ = {};
};

}  // namespace lowbit
