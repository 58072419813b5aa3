// A device's streams and events, as Backend offers them.
#pragma once

#include "kernels/gpu/common/vendor_calls.h"

namespace lowbit::gpu {

using Event = LOWBIT_RUNTIME(Event_t);

inline const char* wait_all() { return reason_for(LOWBIT_RUNTIME(DeviceSynchronize)()); }

inline const char* capture_id(void* stream, uint64_t* id) {
  constexpr auto kNotCapturing = LOWBIT_RUNTIME(StreamCaptureStatusNone);
  auto status = kNotCapturing;
  *id = 0;
  const char* failure = LOWBIT_CALL(StreamIsCapturing, Stream(stream), &status);
  if (failure != nullptr || status == kNotCapturing) return failure;
  unsigned long long vendors_id = 0;
  failure = LOWBIT_CALL(StreamGetCaptureInfo, Stream(stream), &status, &vendors_id);
  *id = vendors_id + 1;  // neither vendor promises that its own is not 0
  return failure;
}

inline void destroy_event(void* event) { LOWBIT_CALL(EventDestroy, Event(event)); }

inline const char* record_event(void* stream, void** event) {
  Event made = nullptr;
  const char* failure =
      LOWBIT_CALL(EventCreateWithFlags, &made, LOWBIT_RUNTIME(EventDisableTiming));
  if (failure != nullptr) return failure;
  failure = LOWBIT_CALL(EventRecord, made, Stream(stream));
  if (failure != nullptr) destroy_event(made);
  *event = failure == nullptr ? made : nullptr;
  return failure;
}

inline const char* wait_for_event(void* event, void* stream) {
  return LOWBIT_CALL(StreamWaitEvent, Stream(stream), Event(event), 0);
}

inline const char* query_event(void* event, bool* is_done) {
  const RelaxedCapture relaxed;
  const Status status = LOWBIT_RUNTIME(EventQuery)(Event(event));
  const char* failure = reason_for(status);
  *is_done = failure == nullptr;
  return status == LOWBIT_RUNTIME(ErrorNotReady) ? nullptr : failure;
}

}  // namespace lowbit::gpu
