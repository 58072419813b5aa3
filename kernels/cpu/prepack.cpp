// Prepacking a tensor that keeps its layout.
#include "kernels/cpu/kernels.h"

namespace lowbit::cpu {
namespace {

// An item is one row of the target's planes.
Schedule schedule(const PrepackProblem& p) {
  const Plane& data = p.target.data;
  return {{p.target.groups == 0 ? 0 : data.rows, 0.3 * double(data.rows) * double(data.row_bytes)}};
}

const char* why_not_copy(const PrepackProblem& p) {
  return p.target.layout == p.source.layout ? nullptr : "a better layout was chosen";
}

int64_t copy(const PrepackProblem& p, const uint8_t* /*workspace*/, int64_t begin, int64_t end) {
  for (const auto plane : kPlanes) {
    const Plane& from = p.source.*plane;
    for (int64_t row = begin; row < min(end, from.rows); ++row) {
      std::memcpy((p.target.*plane).row(row), from.row(row), from.row_bytes);
    }
  }
  return kNoFault;
}

}  // namespace

constinit const Kernel<PrepackProblem> kPrepackCopy = {
    .name = "prepack.copy", .why_not = why_not_copy, .schedule = schedule, .run = copy};

}  // namespace lowbit::cpu
