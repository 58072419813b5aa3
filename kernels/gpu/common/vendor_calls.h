// Calling the vendor's runtime from the host.
#pragma once

#include "kernels/gpu/common/device.h"

// Null on success, and otherwise the reason.
#define LOWBIT_CALL(name, ...) reason_for(LOWBIT_RUNTIME(name)(__VA_ARGS__))

namespace lowbit::gpu {

// While any thread captures a graph, the runtime refuses calls that might have been meant for that
// graph, and spoils the capture. This lifts the ban, for calls that are sound in or beside one.
class RelaxedCapture {
 public:
  RelaxedCapture() { LOWBIT_CALL(ThreadExchangeStreamCaptureMode, &mode_); }
  ~RelaxedCapture() { LOWBIT_CALL(ThreadExchangeStreamCaptureMode, &mode_); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;

 private:
  LOWBIT_RUNTIME(StreamCaptureMode) mode_ = LOWBIT_RUNTIME(StreamCaptureModeRelaxed);
};

}  // namespace lowbit::gpu
