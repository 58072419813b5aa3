// Making a Factor, in steps between which the threads meet:
//
//   step 0             ranks the columns, and copies H into the squares
//   steps 1 to n       Cholesky's method, for one of the n columns of squares
//   step n + 1         divides the pivots out
#pragma once

#include "kernels/drivers/calibrated/factor.h"

namespace lowbit {

LOWBIT_INLINE int64_t factoring_steps(int64_t cols) { return ceil_div(cols, kSide) + 2; }

Schedule schedule_factoring(const FactorProblem& p, double nanoseconds_per_product);
int64_t prepare_factoring(const FactorProblem& p, AddProduct add_product, uint8_t* workspace);
int64_t run_factoring(const FactorProblem& p, AddProduct add_product, const uint8_t* workspace,
                      int64_t begin, int64_t end);

template <AddProduct Add, int NanosecondsPerProduct>
constexpr Kernel<FactorProblem> factoring_kernel(const char* name, IsaMask needs) {
  return {.name = name,
          .needs = needs,
          .schedule =
              [](const FactorProblem& p) { return schedule_factoring(p, NanosecondsPerProduct); },
          .prepare = [](const FactorProblem& p, uint8_t* workspace, int64_t /*begin*/,
                        int64_t /*end*/) { return prepare_factoring(p, Add, workspace); },
          .run = [](const FactorProblem& p, const uint8_t* workspace, int64_t begin,
                    int64_t end) { return run_factoring(p, Add, workspace, begin, end); }};
}

}  // namespace lowbit
