// Without VNNI, AVX-512 leaves int8 matmul to AVX2. At 256 bits those chips have a third port for
// its additions, and a higher clock.
#pragma once

#include "kernels/cpu/simd.h"

namespace lowbit::avx512 {

constexpr Features kDotFeatures = kAvx512;

}  // namespace lowbit::avx512
