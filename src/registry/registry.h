// Chooses a kernel among those that the device can run and that accept the problem: a tuning
// table's, or else the one whose schedule is cheapest for this shape. Of equals, the first listed.
#pragma once

#include <cstring>
#include <string>
#include <string_view>
#include <vector>

#include "src/failure.h"
#include "src/registry/tuning.h"

namespace lowbit {

template <class Problem>
struct Choice {
  const Kernel<Problem>* kernel;
  Schedule schedule;
  bool is_tuned = false;

  double nanoseconds() const { return schedule.prepare.nanoseconds + schedule.run.nanoseconds; }
};

class Registry {
 public:
  Registry(const KernelLists& kernels, IsaMask isas, std::string device_name,
           const std::vector<std::string_view>& forced, bool verbose);

  // What a tuning table must be for.
  const char* device_name() const { return device_name_.c_str(); }
  void load_tuning(std::string_view text) { tuning_.add(text, device_name_); }

  // The name of the index-th kernel that can run here, or null.
  const char* kernel_name(int64_t index) const;

  // The layout that prepack should give a tensor.
  Packing fastest_packing(const Matrix& matrix, Device device) const;

  IsaMask isas() const { return isas_; }

  // The kernel that is forced or tuned for a product. Empty if the cost rule decides.
  std::string_view asked_for(const MatmulProblem& problem, const char* forced) const;

  // What a product gets if no kernel is forced.
  Choice<MatmulProblem> best(const MatmulProblem& problem) const;

  // `forced` is a kernel's name, or null.
  template <class Problem>
  Choice<Problem> select(const Problem& problem, const char* forced) const {
    if (forced == nullptr && !forced_.empty()) forced = forced_for(Problem::kOperation);
    const Choice<Problem> choice = forced != nullptr ? named(problem, forced) : best(problem);
    if (verbose_) explain(problem, choice);
    return choice;
  }

 private:
  template <class Problem>
  bool can_run(const Kernel<Problem>& kernel) const {
    return (kernel.needs & ~isas_) == 0;
  }

  static bool is_batch_invariant(const MatmulProblem& p) { return p.batch_invariant; }
  static bool is_batch_invariant(const GroupedProblem& p) { return p.whole.batch_invariant; }
  static bool is_batch_invariant(const auto& /*other problem*/) { return false; }

  // Availability comes first, since a kernel's own functions may use its instructions.
  template <class Problem>
  const char* why_not(const Kernel<Problem>& kernel, const Problem& problem) const {
    if (!can_run(kernel)) return "the device, or max_isa, lacks what it needs";
    if (is_batch_invariant(problem) && kernel.order == SumOrder::kUnpromised) {
      return "its sums depend on the batch";
    }
    return kernel.why_not != nullptr ? kernel.why_not(problem) : nullptr;
  }

  template <class Problem, class Allowed>
  Choice<Problem> cheapest(const Problem& problem, Allowed allowed) const {
    Choice<Problem> best = {};
    for (const Kernel<Problem>* kernel : kernels_.of<Problem>()) {
      if (!allowed(*kernel) || why_not(*kernel, problem) != nullptr) continue;
      const Choice<Problem> choice = {kernel, kernel->schedule(problem)};
      if (best.kernel == nullptr || choice.nanoseconds() < best.nanoseconds()) best = choice;
    }
    if (best.kernel != nullptr) return best;
    const KernelList<Problem> all = kernels_.of<Problem>();
    const char* reason = all.empty() ? nullptr : why_not(*all.back(), problem);
    fail(LOWBIT_UNSUPPORTED, "no kernel accepts these arguments: %s",
         reason != nullptr ? reason : "the device has none");
  }

  template <class Problem>
  Choice<Problem> best(const Problem& problem) const {
    return cheapest(problem, [](const Kernel<Problem>& /*kernel*/) { return true; });
  }

  template <class Problem>
  Choice<Problem> named(const Problem& problem, const char* name) const {
    for (const Kernel<Problem>* kernel : kernels_.of<Problem>()) {
      if (std::strcmp(kernel->name, name) != 0) continue;
      if (const char* reason = why_not(*kernel, problem)) {
        fail(LOWBIT_UNSUPPORTED, "the forced kernel %s cannot run: %s", name, reason);
      }
      return {kernel, kernel->schedule(problem)};
    }
    fail(LOWBIT_INVALID_ARGUMENT, "it has no kernel named \"%.80s\"", name);
  }

  template <class Problem>
  void explain(const Problem& problem, const Choice<Problem>& chosen) const {
    for (const Kernel<Problem>* kernel : kernels_.of<Problem>()) {
      const char* reason = why_not(*kernel, problem);
      const Schedule schedule = reason != nullptr ? Schedule{} : kernel->schedule(problem);
      const char* verdict = chosen.is_tuned ? "chosen by the tuning table" : "chosen";
      print_verdict(kernel->name, kernel == chosen.kernel ? verdict : "passed over", reason,
                    Choice<Problem>{kernel, schedule}.nanoseconds());
    }
  }

  const char* forced_for(std::string_view operation) const;
  static void print_verdict(const char* name, const char* verdict, const char* refusal,
                            double nanoseconds);

  const KernelLists& kernels_;
  IsaMask isas_;
  std::string device_name_;
  TuningTable tuning_;
  std::vector<const char*> forced_;
  bool verbose_;
};

}  // namespace lowbit
