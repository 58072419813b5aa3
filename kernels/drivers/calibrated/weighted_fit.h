// Choosing a group's parameters for the least weighted error.
#pragma once

#include "kernels/drivers/calibrated/weighted_values.h"

namespace lowbit {

// As fit_by_search(), in any format. FP8's error does not depend on its scale, so that is only
// fitted to the peak.
Encoder fit_by_weights(const WeightedValues& values, const Matrix& out,
                       const QuantizeOptions& options, int64_t top, int64_t group);

}  // namespace lowbit
