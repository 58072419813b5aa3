// Times work on a stream: by the GPU's own events, or on the shim, which has none, by the host.
#pragma once

#include <chrono>

#include "tests/gpu/device.h"

namespace bench {

#ifdef LOWBIT_ON_SHIM

template <class Enqueue>
double seconds_on_stream(const support::Gpu& gpu, const Enqueue& enqueue) {
  MUST(StreamSynchronize, gpu.stream());
  const auto start = std::chrono::steady_clock::now();
  enqueue();
  MUST(StreamSynchronize, gpu.stream());
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

#else

inline auto make_event() {
  RUNTIME(Event_t) event = nullptr;
  MUST(EventCreate, &event);
  return std::shared_ptr<std::remove_pointer_t<RUNTIME(Event_t)> >(
      event, [](auto own) { static_cast<void>(RUNTIME(EventDestroy)(own)); });
}

// The clock starts when the stream's earlier work ends.
template <class Enqueue>
double seconds_on_stream(const support::Gpu& gpu, const Enqueue& enqueue) {
  const auto start = make_event();
  const auto stop = make_event();
  MUST(EventRecord, start.get(), gpu.stream());
  enqueue();
  MUST(EventRecord, stop.get(), gpu.stream());
  MUST(EventSynchronize, stop.get());
  float milliseconds = 0;
  MUST(EventElapsedTime, &milliseconds, start.get(), stop.get());
  return milliseconds / 1e3;
}

#endif

}  // namespace bench
