// Chooses a kernel: among those that the device can run and that accept the problem, the one whose
// schedule is cheapest for this shape. Of equals, the first in its list.
#pragma once

#include <cstring>
#include <iterator>
#include <string_view>
#include <vector>

#include "src/failure.h"
#include "src/registry/lists.h"

namespace lowbit {

template <class Problem>
struct Choice {
  const Kernel<Problem>* kernel;
  Schedule schedule;

  double nanoseconds() const { return schedule.prepare.nanoseconds + schedule.run.nanoseconds; }
};

class Registry {
 public:
  // `forced` is a list of kernel names, separated by commas; it may be empty.
  Registry(Device device, Features features, std::string_view forced, bool verbose);

  // The name of the index-th kernel that can run here, or null.
  const char* kernel_name(int64_t index) const;

  // The layout that prepack should give a tensor.
  Layout fastest_layout(const Matrix& matrix) const;

  // `forced` is a kernel's name, or null.
  template <class Problem>
  Choice<Problem> select(const Problem& problem, const char* forced) const {
    if (forced == nullptr && !forced_.empty()) forced = forced_for(Problem::kOperation);
    const Choice<Problem> choice = forced != nullptr ? named(problem, forced) : cheapest(problem);
    if (verbose_) explain(problem, *choice.kernel);
    return choice;
  }

 private:
  template <class Problem>
  const char* why_unavailable(const Kernel<Problem>& kernel) const {
    if (kernel.device != device_) return "it is for another device";
    if ((kernel.needs & ~features_) != 0) return "the CPU, or max_isa, lacks its instructions";
    return nullptr;
  }

  // Availability comes first, since a kernel's own functions may use its instructions.
  template <class Problem>
  const char* why_not(const Kernel<Problem>& kernel, const Problem& problem) const {
    if (const char* reason = why_unavailable(kernel)) return reason;
    return kernel.why_not != nullptr ? kernel.why_not(problem) : nullptr;
  }

  template <class Problem>
  Choice<Problem> cheapest(const Problem& problem) const {
    const auto accepts = [&](const Kernel<Problem>* kernel) {
      return why_not(*kernel, problem) == nullptr;
    };
    const auto end = std::end(kKernels<Problem>);
    auto kernel = std::begin(kKernels<Problem>);
    while (kernel != end && !accepts(*kernel)) ++kernel;
    if (kernel == end) fail(LOWBIT_UNSUPPORTED, "no kernel accepts these arguments");
    Choice<Problem> best = {*kernel, (*kernel)->schedule(problem)};
    while (++kernel != end) {
      if (!accepts(*kernel)) continue;
      const Choice<Problem> choice = {*kernel, (*kernel)->schedule(problem)};
      if (choice.nanoseconds() < best.nanoseconds()) best = choice;
    }
    return best;
  }

  template <class Problem>
  Choice<Problem> named(const Problem& problem, const char* name) const {
    for (const Kernel<Problem>* kernel : kKernels<Problem>) {
      if (std::strcmp(kernel->name, name) != 0) continue;
      if (const char* reason = why_not(*kernel, problem)) {
        fail(LOWBIT_UNSUPPORTED, "the forced kernel %s cannot run: %s", name, reason);
      }
      return {kernel, kernel->schedule(problem)};
    }
    fail(LOWBIT_INVALID_ARGUMENT, "it has no kernel named \"%.80s\"", name);
  }

  template <class Problem>
  void explain(const Problem& problem, const Kernel<Problem>& chosen) const {
    for (const Kernel<Problem>* kernel : kKernels<Problem>) {
      const char* reason = why_not(*kernel, problem);
      const Schedule schedule = reason != nullptr ? Schedule{} : kernel->schedule(problem);
      print_verdict(kernel->name, kernel == &chosen, reason,
                    Choice<Problem>{kernel, schedule}.nanoseconds());
    }
  }

  const char* forced_for(std::string_view operation) const;
  static void print_verdict(const char* name, bool chosen, const char* refusal, double nanoseconds);

  Device device_;
  Features features_;
  std::vector<const char*> forced_;
  bool verbose_;
};

}  // namespace lowbit
