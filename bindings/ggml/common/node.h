// Runs one of lowbit's operations inside a custom node, on the threads that ggml calls it on.
#pragma once

#include <ggml.h>

#include <lowbit/lowbit.hpp>

#include "team.h"
#include "workspaces.h"

namespace lowbit_for_ggml {

struct NodeThread {
  int index;
  int count;
};

// Every thread calls this with the same plan, and those that have work call work(exec). That may
// throw. The node's `extra` must be null.
//
// A small product is cut into slices: each thread rounds x for itself, and none waits for another.
// For a larger one they form a team, which rounds x once, and shares out the work as it goes.
template <class Work>
void run_in_node(ggml_tensor& node, NodeThread thread, const lowbit_plan& plan,
                 Workspaces& workspaces, Work work) {
  constexpr uint64_t kMostSliceWorkspace = 32 << 10;
  constexpr double kLongestSliceNanoseconds = 100e3;
  auto exec = lowbit::defaults<lowbit_exec>();
  exec.workspace_bytes = plan.workspace_bytes;
  if (plan.workspace_bytes <= kMostSliceWorkspace &&
      plan.estimated_ns <= kLongestSliceNanoseconds * thread.count) {
    uint8_t workspace[kMostSliceWorkspace];
    exec.workspace = workspace;
    exec.slice_index = thread.index;
    exec.slice_count = thread.count;
    work(exec);
  } else if (thread.index == 0) {
    Team team(node.extra, thread.count);
    const Workspaces::Loan workspace(workspaces, plan.workspace_bytes);
    exec.workspace = workspace.data();
    team.lend_to(exec);
    work(exec);
  } else {
    Team::follow(node.extra);
  }
}

}  // namespace lowbit_for_ggml
