// The two loops of kernels/drivers/calibrated, on vectors.
#include "kernels/drivers/calibrated/calibrated.h"

#include "kernels/cpu/simd/simd.h"
#include "kernels/drivers/calibrated/factoring.h"
#include "kernels/interface/cpu_records.h"

namespace lowbit::LOWBIT_ISA {
namespace {

void add_residuals(const float* values, const float* weights, int64_t count, const Grids& grids,
                   GridResiduals& residuals) {
  add_residuals_with<F32>(values, weights, count, grids, residuals);
}

void add_product(const Square& a, const Square& b, Square& sum) {
  add_product_with<F32, kLanes == 8 ? 4 : 8>(a, b, sum);  // AVX2 has half as many registers
}

constexpr int kNanosecondsPerProduct = 8000 / kLanes;
constexpr CalibratedLoops kLoops = {40 * kRelativeTime, kNanosecondsPerProduct, add_residuals,
                                    add_product};

}  // namespace

constinit const Kernel<CalibratedProblem> kCalibrated =
    calibrated_kernel<kLoops>("calibrated." LOWBIT_ISA_NAME, kIsaMask);

constinit const Kernel<FactorProblem> kFactor =
    factoring_kernel<add_product, kNanosecondsPerProduct>("factor." LOWBIT_ISA_NAME, kIsaMask);

}  // namespace lowbit::LOWBIT_ISA
