// What the processor under this process offers.
#pragma once

#include <string>

#include "kernels/kernel.h"

namespace lowbit {

// Only those that the operating system also saves the registers of.
Features detect_features();

// The features of an instruction set and of those below it. Fails on a name it does not know.
Features features_up_to(const char* isa);

// The maker and model, and the widest of these instruction sets, such as "AuthenticAMD-25-1 avx2".
std::string cpu_name(Features features);

// How many CPUs this thread may run on.
int usable_cpus();

}  // namespace lowbit
