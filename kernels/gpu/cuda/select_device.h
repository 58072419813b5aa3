// Selecting a CUDA device for the length of a call.
//
// A thread that has chosen no device is said to be on device 0, and cudaSetDevice makes a context,
// which takes hundreds of megabytes. So what is put back is the driver's context, which may be
// none.
#pragma once

#include "kernels/gpu/common/vendor_calls.h"

namespace lowbit::gpu {

// Found through the runtime, so that the module links to no library of CUDA's. They give 0 on
// success.
struct DriverFunctions {
  int (*get_context)(void** context) = find<int(void**)>("cuCtxGetCurrent");
  int (*set_context)(void* context) = find<int(void*)>("cuCtxSetCurrent");

  template <class Function>
  static Function* find(const char* name) {
    void* address = nullptr;
#if defined(CUDART_VERSION) && CUDART_VERSION < 12050
    LOWBIT_CALL(GetDriverEntryPoint, name, &address, LOWBIT_RUNTIME(EnableDefault), nullptr);
#else
    constexpr unsigned kAsInCuda12 = 12000;
    LOWBIT_CALL(GetDriverEntryPointByVersion, name, &address, kAsInCuda12,
                LOWBIT_RUNTIME(EnableDefault), nullptr);
#endif
    return reinterpret_cast<Function*>(address);
  }
};

inline const DriverFunctions& driver() {
  static const DriverFunctions functions;
  return functions;
}

inline const char* select_device(int index, PriorDevice* prior) {
  if (driver().get_context == nullptr || driver().set_context == nullptr ||
      driver().get_context(&prior->context) != 0) {
    return "the driver does not give the thread's context";
  }
  // A context of the caller's on this device is kept, even if it is not the primary one.
  int current = -1;
  if (prior->context != nullptr) LOWBIT_CALL(GetDevice, &current);
  if (current == index) return nullptr;
  prior->is_replaced = true;
  return LOWBIT_CALL(SetDevice, index);
}

inline void restore_device(const PriorDevice& prior) { driver().set_context(prior.context); }

}  // namespace lowbit::gpu
