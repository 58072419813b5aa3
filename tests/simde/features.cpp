// Stands in for detect_features(), by the linker's --wrap, where the wider kernels need only AVX2.
#include "src/runtime/cpu.h"

namespace lowbit {

Features real_features() asm("__real__ZN6lowbit15detect_featuresEv");
Features emulated_features() asm("__wrap__ZN6lowbit15detect_featuresEv");

Features emulated_features() {
  const Features real = real_features();
  return (real & kAvx2) != 0 ? real | kAvxVnni | kAvx512 | kAvx512Vnni : real;
}

}  // namespace lowbit
