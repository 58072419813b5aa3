#include "kernels/cpu/codecs/chunk_codec.h"
#include "kernels/cpu/kernels.h"
#include "kernels/update.h"

namespace lowbit::LOWBIT_ISA {
namespace {

const char* why_not(const QuantizeProblem& p) {
  return p.out.cols == 0 ? "the rows have no columns" : nullptr;
}

Schedule schedule(const QuantizeProblem& p) {
  return {{p.out.rows / p.out.group_rows, 0.7 * kRelativeTime * element_count(p.x)}};
}

int64_t run(const QuantizeProblem& p, const uint8_t* /*workspace*/, int64_t begin, int64_t end) {
  const auto encode = chunk_codec(p.out).encode;
  for (int64_t band = begin; band < end; ++band) {
    if (!encode(p, band * p.out.group_rows)) return band * p.out.group_rows;
  }
  return kNoFault;
}

}  // namespace

constinit const Kernel<QuantizeProblem> kQuantize = {.name = "quantize." LOWBIT_ISA_NAME,
                                                     .needs = kIsaFeatures,
                                                     .why_not = why_not,
                                                     .schedule = schedule,
                                                     .run = run};

constinit const Kernel<UpdateProblem> kUpdate =
    update_kernel<schedule, run, why_not>("update." LOWBIT_ISA_NAME, kIsaFeatures);

}  // namespace lowbit::LOWBIT_ISA
