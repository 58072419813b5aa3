// The entry points for a device's memory and streams.
#include <cstdlib>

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

void* allocate(const GpuDevice* gpu, uint64_t bytes) {
  if (bytes <= uint64_t{kLargestSize}) {
    const uint64_t rounded = round_up(max<int64_t>(int64_t(bytes), 1), kAlignment);
    if (gpu != nullptr) return gpu->allocate(max<uint64_t>(bytes, 1));
    if (void* memory = std::aligned_alloc(kAlignment, rounded)) return memory;
  }
  fail(LOWBIT_OUT_OF_MEMORY, "there is no memory for %llu bytes", ull(bytes));
}

}  // namespace
}  // namespace lowbit

using namespace lowbit;

lowbit_status lowbit_alloc(const lowbit_context* context, uint64_t bytes, void** memory,
                           lowbit_error* error) {
  return guarded("alloc", error, [&] {
    *require(memory, "memory") = nullptr;
    *memory = allocate(gpu_of(context), bytes);
  });
}

void lowbit_free(const lowbit_context* context, void* memory) {
  if (context == nullptr || memory == nullptr) return;
  if (context->gpu != nullptr) return context->gpu->free(memory);
  std::free(memory);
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
    if (const GpuDevice* gpu = gpu_of(context, stream)) gpu->synchronize(stream);
  });
}
