// The entry points for a device's memory and streams.
#include <new>

#include "src/api/boundary.h"
#include "src/api/handles.h"
#include "src/format/sizes.h"

namespace lowbit {
namespace {

constexpr uint64_t kAlignment = 256;

// Null for the CPU.
const GpuDevice* gpu_of(const lowbit_context* context, const void* stream = nullptr) {
  const GpuDevice* gpu = require(context, "context")->gpu.get();
  if (gpu == nullptr && stream != nullptr) {
    fail(LOWBIT_INVALID_ARGUMENT, "stream is set, but a CPU has no streams");
  }
  return gpu;
}

[[noreturn]] void fail_to_allocate(uint64_t bytes) {
  fail(LOWBIT_OUT_OF_MEMORY, "there is no memory for %llu bytes", ull(bytes));
}

// Even an empty allocation has an address of its own.
uint64_t allocation_size(uint64_t bytes) {
  if (bytes > uint64_t{kLargestSize}) fail_to_allocate(bytes);
  return max<uint64_t>(bytes, 1);
}

void* allocate_on_cpu(uint64_t bytes) {
  void* memory = operator new (allocation_size(bytes), std::align_val_t{kAlignment}, std::nothrow);
  if (memory == nullptr) fail_to_allocate(bytes);
  return memory;
}

void free_on_cpu(void* memory) { operator delete (memory, std::align_val_t{kAlignment}); }

const GpuDevice& gpu_for_events(const lowbit_context* context) {
  const GpuDevice* gpu = gpu_of(context);
  if (gpu == nullptr) fail(LOWBIT_UNSUPPORTED, "a CPU has no events");
  return *gpu;
}

}  // namespace
}  // namespace lowbit

using namespace lowbit;

lowbit_status lowbit_alloc(const lowbit_context* context, uint64_t bytes, void** memory,
                           lowbit_error* error) {
  return guarded("alloc", error, [&] {
    *require(memory, "memory") = nullptr;
    const GpuDevice* gpu = gpu_of(context);
    *memory = gpu != nullptr ? gpu->allocate(allocation_size(bytes)) : allocate_on_cpu(bytes);
  });
}

void lowbit_free(const lowbit_context* context, void* memory) {
  if (context == nullptr || memory == nullptr) return;
  if (context->gpu != nullptr) return context->gpu->free(memory);
  free_on_cpu(memory);
}

lowbit_status lowbit_alloc_async(const lowbit_context* context, uint64_t bytes, void* stream,
                                 void** memory, lowbit_error* error) {
  return guarded("alloc", error, [&] {
    *require(memory, "memory") = nullptr;
    const GpuDevice* gpu = gpu_of(context, stream);
    *memory = gpu != nullptr ? gpu->allocate_async(allocation_size(bytes), stream)
                             : allocate_on_cpu(bytes);
  });
}

lowbit_status lowbit_free_async(const lowbit_context* context, void* memory, void* stream,
                                lowbit_error* error) {
  return guarded("free", error, [&] {
    const GpuDevice* gpu = gpu_of(context, stream);
    if (gpu == nullptr) return free_on_cpu(memory);
    if (memory != nullptr) gpu->free_async(memory, stream);
  });
}

lowbit_status lowbit_copy(const lowbit_context* context, void* to, const void* from, uint64_t bytes,
                          void* stream, lowbit_error* error) {
  return guarded("copy", error, [&] {
    const GpuDevice* gpu = gpu_of(context, stream);
    if (bytes == 0) return;
    const auto target = reinterpret_cast<uintptr_t>(require(to, "to"));
    const auto source = reinterpret_cast<uintptr_t>(require(from, "from"));
    if (max(target, source) - min(target, source) < bytes) {
      fail(LOWBIT_INVALID_ARGUMENT, "to overlaps from, over %llu bytes", ull(bytes));
    }
    if (gpu != nullptr) return gpu->copy(to, from, bytes, stream);
    std::memcpy(to, from, bytes);
  });
}

lowbit_status lowbit_synchronize(const lowbit_context* context, void* stream, lowbit_error* error) {
  return guarded("synchronize", error, [&] {
    if (const GpuDevice* gpu = gpu_of(context, stream))
      gpu->synchronize(stream, FaultsOf::kAnyStream);
  });
}

lowbit_status lowbit_stream_synchronize(const lowbit_context* context, void* stream,
                                        lowbit_error* error) {
  return guarded("synchronize", error, [&] {
    if (const GpuDevice* gpu = gpu_of(context, stream))
      gpu->synchronize(stream, FaultsOf::kThisStream);
  });
}

lowbit_status lowbit_wait_for_device(const lowbit_context* context, lowbit_error* error) {
  return guarded("wait_for_device", error, [&] {
    if (const GpuDevice* gpu = gpu_of(context)) gpu->wait_all();
  });
}

lowbit_status lowbit_stream_capture_id(const lowbit_context* context, void* stream, uint64_t* id,
                                       lowbit_error* error) {
  return guarded("stream_capture_id", error, [&] {
    *require(id, "id") = 0;
    if (const GpuDevice* gpu = gpu_of(context, stream)) *id = gpu->capture_id(stream);
  });
}

lowbit_status lowbit_event_record(const lowbit_context* context, void* stream, void** event,
                                  lowbit_error* error) {
  return guarded("event", error, [&] {
    *require(event, "event") = nullptr;
    *event = gpu_for_events(context).record_event(stream);
  });
}

lowbit_status lowbit_stream_wait_event(const lowbit_context* context, void* stream, void* event,
                                       lowbit_error* error) {
  return guarded("event", error,
                 [&] { gpu_for_events(context).wait_for_event(require(event, "event"), stream); });
}

lowbit_status lowbit_event_is_done(const lowbit_context* context, void* event, int32_t* is_done,
                                   lowbit_error* error) {
  return guarded("event", error, [&] {
    *require(is_done, "is_done") = 0;
    *is_done = gpu_for_events(context).is_done(require(event, "event")) ? 1 : 0;
  });
}

void lowbit_event_destroy(const lowbit_context* context, void* event) {
  if (context == nullptr || context->gpu == nullptr || event == nullptr) return;
  context->gpu->destroy_event(event);
}
