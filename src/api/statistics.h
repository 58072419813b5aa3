// Quantize's statistics of the inputs: an importance, or a factored Hessian.
#pragma once

#include "src/api/call.h"

namespace lowbit {

bool has_statistics(const lowbit_quantize_args& args);

// Checks them, and that the other options go with them.
CalibratedProblem with_statistics(const Call& call, const QuantizeProblem& plain,
                                  const lowbit_quantize_args& args);

}  // namespace lowbit
