// Prepack: into slabs, or else a copy with the gaps closed.
#include "kernels/gpu/codecs/slab_copies.h"
#include "kernels/gpu/common/records.h"

namespace lowbit::gpu {
namespace {

// A thread has a step of a row, and neighbours have a panel's rows.
struct PackSlabs : PlainBlocks {
  PrepackProblem p;
  int64_t steps;

  LOWBIT_DEVICE void operator()(int64_t block) const {
    const auto [panel, step] = divide(thread_of(block) / kPanelRows, steps);
    if (panel >= p.target.data.rows) return;
    copy_step_to_slabs(p.source, p.target, panel * kPanelRows + thread_index() % kPanelRows,
                       int(step));
  }
};

struct CopyPlane : PlainBlocks {
  static constexpr int kTeam = 8;  // for each row

  Plane from;
  Plane to;

  LOWBIT_DEVICE void operator()(int64_t block) const {
    const int64_t row = thread_of(block) / kTeam;
    if (row >= to.rows) return;
    copy_bytes(to.row(row), from.row(row), to.row_bytes, thread_index() % kTeam, kTeam);
  }
};

Schedule schedule(const PrepackProblem& p) {
  return {{1, nanoseconds_to_move(2 * double(total_bytes(p.target)))}};
}

const char* run(const PrepackProblem& p, const Launch& launch) {
  Queue queue(launch);
  if (is_in_slabs(p.target) && !is_in_slabs(p.source)) {
    const int64_t steps = round_up(steps_in(p.target.cols), kSlabSteps);
    const int64_t threads = p.target.data.rows * kPanelRows * steps;
    return queue.run(PackSlabs{{}, p, steps}, ceil_div(threads, kThreads)).failure();
  }
  for (const auto plane : kPlanes) {
    const Plane& to = p.target.*plane;
    if (to.row_bytes == 0) continue;
    queue.run(CopyPlane{{}, p.source.*plane, to}, ceil_div(to.rows * CopyPlane::kTeam, kThreads));
  }
  return queue.failure();
}

}  // namespace

Kernel<PrepackProblem> prepack_kernel(const char* name) {
  return {.name = name, .schedule = schedule, .launch = run};
}

}  // namespace lowbit::gpu
