// Makes an update kernel of a quantize kernel. The new rows are quantized into the workspace first,
// so a row that cannot be held leaves the table whole.
#pragma once

#include "kernels/copy_row.h"
#include "kernels/kernel.h"

namespace lowbit {

template <auto ScheduleQuantize, auto Quantize, auto WhyNot = nullptr>
struct Update {
  static const char* why_not(const UpdateProblem& p) {
    if constexpr (WhyNot != nullptr) return WhyNot(p.staged);
    return nullptr;
  }

  // The copying is one item, so that of repeated rows the last wins.
  static Schedule schedule(const UpdateProblem& p) {
    return {.run = {p.rows.cols > 0 ? 1 : 0, 0},
            .prepare = {p.rows.cols, ScheduleQuantize(p.staged).run.nanoseconds},
            .workspace_bytes = max<int64_t>(total_bytes(p.staged.out), 1)};
  }

  static int64_t stage(const UpdateProblem& p, uint8_t* workspace, int64_t begin, int64_t end) {
    int64_t good_end = begin;
    while (good_end < end && names_row(p, good_end)) ++good_end;
    const QuantizeProblem staged = {p.staged.x, placed_at(p.staged.out, workspace),
                                    p.staged.options};
    const int64_t fault = Quantize(staged, nullptr, begin, good_end);
    return fault == kNoFault && good_end < end ? good_end : fault;
  }

  static int64_t copy(const UpdateProblem& p, const uint8_t* workspace, int64_t /*begin*/,
                      int64_t /*end*/) {
    const Matrix staged = placed_at(p.staged.out, const_cast<uint8_t*>(workspace));
    for (int64_t i = 0; i < p.rows.cols; ++i) copy_row(staged, i, p.table, p.rows.integer(i));
    return kNoFault;
  }

  static bool names_row(const UpdateProblem& p, int64_t place) {
    return uint64_t(p.rows.integer(place)) < uint64_t(p.table.rows);
  }
};

template <auto... Functions>
constexpr Kernel<UpdateProblem> update_kernel(const char* name, Features needs) {
  using Steps = Update<Functions...>;
  return {.name = name,
          .needs = needs,
          .why_not = Steps::why_not,
          .schedule = Steps::schedule,
          .prepare = Steps::stage,
          .run = Steps::copy};
}

}  // namespace lowbit
