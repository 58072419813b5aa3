// Quantize with statistics of the inputs, for any instruction set that has two loops.
#pragma once

#include "kernels/drivers/calibrated/factor.h"
#include "kernels/drivers/calibrated/weighted_values.h"

namespace lowbit {

struct CalibratedLoops {
  double nanoseconds_per_value;    // to search
  double nanoseconds_per_product;  // of two squares
  AddResiduals add_residuals;
  AddProduct add_product;
};

Schedule schedule_calibrated(const CalibratedLoops& loops, const CalibratedProblem& p);
int64_t prepare_calibrated(const CalibratedProblem& p, uint8_t* workspace, int64_t begin,
                           int64_t end);
int64_t run_calibrated(const CalibratedLoops& loops, const CalibratedProblem& p,
                       const uint8_t* workspace, int64_t begin, int64_t end);

template <const CalibratedLoops& Loops>
constexpr Kernel<CalibratedProblem> calibrated_kernel(const char* name, IsaMask needs) {
  return {.name = name,
          .needs = needs,
          .schedule = [](const CalibratedProblem& p) { return schedule_calibrated(Loops, p); },
          .prepare = prepare_calibrated,
          .run = [](const CalibratedProblem& p, const uint8_t* workspace, int64_t begin,
                    int64_t end) { return run_calibrated(Loops, p, workspace, begin, end); }};
}

}  // namespace lowbit
