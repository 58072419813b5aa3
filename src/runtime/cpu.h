// What the processor under this process offers.
#pragma once

#include "kernels/kernel.h"

namespace lowbit {

// Only those that the operating system also saves the registers of.
Features detect_features();

// The features of an instruction set and of those below it. Fails on a name it does not know.
Features features_up_to(const char* isa);

// How many CPUs this thread may run on.
int usable_cpus();

}  // namespace lowbit
