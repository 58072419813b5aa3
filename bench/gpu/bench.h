// What the sections of the benchmark share, and how an operation's kernels enter a race.
#pragma once

#include <string_view>

#include "bench/gpu/report.h"

namespace bench {

struct Bench {
  Gpu& gpu;
  Context cpu;  // gives the expected results
  const Sizes& sizes;
  Report& report;

  // How many copies of an operand make a working set that no cache holds.
  size_t copies_of(int64_t bytes) const {
    return sizes.rounds > 0 ? (sizes.streamed_bytes + bytes - 1) / bytes : 1;
  }

  void run(const Problem& problem, const std::vector<Entrant>& entrants) const {
    report.add(problem, entrants, race(gpu, sizes, entrants));
  }
};

void run_tables(const Bench& bench);
void run_matvec(const Bench& bench);
void run_weight_only(const Bench& bench);
void run_fp8(const Bench& bench);
void run_grouped(const Bench& bench);

// The library has no kernel for a call, or not the one that was forced.
struct Refusal : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <class Args>
struct Operation {
  std::string_view kernel_prefix;
  lowbit_status (*call)(lowbit_context*, const Args*, lowbit_error*);
  lowbit_status (*query)(lowbit_context*, const Args*, lowbit_plan*, lowbit_error*);

  // The library's own choice, and then every other kernel that takes the problem. `copies` are the
  // same call on different copies of its operands.
  std::vector<Entrant> entrants(Gpu& gpu, const std::vector<Args>& copies,
                                const std::vector<Result>& results) const {
    std::vector<Entrant> all = {entrant(gpu, copies, results, nullptr)};
    for (int64_t i = 0; const char* kernel = lowbit_context_kernel_name(gpu.context(), i); ++i) {
      if (!std::string_view(kernel).starts_with(kernel_prefix) || kernel == all[0].name) continue;
      try {
        all.push_back(entrant(gpu, copies, results, kernel));
      } catch (const Refusal&) {
        continue;  // it is for other problems
      }
    }
    return all;
  }

 private:
  Entrant entrant(Gpu& gpu, const std::vector<Args>& copies, const std::vector<Result>& results,
                  const char* forced) const {
    lowbit_exec exec = gpu.exec();
    exec.kernel = forced;
    Args first = copies[0];
    first.exec = &exec;
    auto plan = sized<lowbit_plan>();
    lowbit_error error;
    const lowbit_status status = query(gpu.context(), &first, &plan, &error);
    if (status == LOWBIT_UNSUPPORTED) throw Refusal(error.message);
    if (status != LOWBIT_OK) throw std::runtime_error(error.message);
    if (forced != nullptr && std::string_view(forced) != plan.kernel)
      throw std::runtime_error(std::string(forced) + " was forced, but gave way to " + plan.kernel);

    // No larger than it asks for, and dirty, so that a kernel can count on neither.
    if (plan.workspace_bytes > 0) {
      exec.workspace = gpu.allocate(int64_t(plan.workspace_bytes));
      exec.workspace_bytes = plan.workspace_bytes;
      gpu.poison(exec.workspace, int64_t(plan.workspace_bytes));
    }
    const auto enqueue = [function = call, context = gpu.context(), copies, exec](size_t copy) {
      Args args = copies[copy];
      args.exec = &exec;
      must(function, context, &args);
    };
    return {plan.kernel, forced != nullptr ? Entrant::Role::kForced : Entrant::Role::kChosen,
            copies.size(), enqueue, results};
  }
};

}  // namespace bench
