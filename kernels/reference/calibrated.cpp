// The two loops of kernels/drivers/calibrated, a value at a time.
#include "kernels/drivers/calibrated/calibrated.h"

#include "kernels/drivers/calibrated/factoring.h"
#include "kernels/reference/kernels.h"

namespace lowbit::reference {
namespace {

void add_residuals(const float* values, const float* weights, int64_t count, const Grids& grids,
                   GridResiduals& residuals) {
  add_residuals_with<float>(values, weights, count, grids, residuals);
}

void add_product(const Square& a, const Square& b, Square& sum) {
  add_product_with<float, 4>(a, b, sum);
}

constexpr int kNanosecondsPerProduct = 10000;
constexpr CalibratedLoops kLoops = {300, kNanosecondsPerProduct, add_residuals, add_product};

}  // namespace

constinit const Kernel<CalibratedProblem> kCalibrated =
    calibrated_kernel<kLoops>("calibrated.reference", kBaselineIsa);

constinit const Kernel<FactorProblem> kFactor =
    factoring_kernel<add_product, kNanosecondsPerProduct>("factor.reference", kBaselineIsa);

}  // namespace lowbit::reference
