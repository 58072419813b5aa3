// The calls that the self-test makes of each operation.
#pragma once

#include <string_view>

#include "src/selftest/trial.h"

namespace lowbit::selftest {

// Gives how many cases the kernel took. Fails, naming the case, at the first wrong one.
int64_t check_kernel(lowbit_context* context, lowbit_context* reference, const char* kernel);

}  // namespace lowbit::selftest
