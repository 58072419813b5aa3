// Quantizing, as a part of other operations.
#pragma once

#include "kernels/gpu/common/device.h"

namespace lowbit::gpu {

const char* why_not_quantize(const QuantizeProblem& problem);
void enqueue_quantize(Queue& queue, const QuantizeProblem& problem, FaultRecord* faults);

// False, with nothing enqueued, if no kernel is compiled for this format and group.
bool enqueue_tuned_quantize(Queue& queue, const QuantizeProblem& problem, FaultRecord* faults);

}  // namespace lowbit::gpu
