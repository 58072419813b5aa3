// Selecting a ROCm device for the length of a call. hipSetDevice only notes the thread's choice,
// and takes nothing on the device, so it can put the old choice back too.
#pragma once

#include "kernels/gpu/common/vendor_calls.h"

namespace lowbit::gpu {

inline const char* select_device(int index, PriorDevice* prior) {
  const char* failure = LOWBIT_CALL(GetDevice, &prior->index);
  if (failure != nullptr || prior->index == index) return failure;
  prior->is_replaced = true;
  return LOWBIT_CALL(SetDevice, index);
}

inline void restore_device(const PriorDevice& prior) { LOWBIT_CALL(SetDevice, prior.index); }

}  // namespace lowbit::gpu
