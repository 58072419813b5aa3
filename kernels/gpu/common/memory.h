// A device's memory, as Backend offers it.
#pragma once

#include "kernels/gpu/common/vendor_calls.h"

namespace lowbit::gpu {

using MemoryPool = LOWBIT_RUNTIME(MemPool_t);

inline uint64_t in_whole_words(uint64_t bytes) { return round_up(int64_t(bytes), kGpuWordBytes); }

inline const char* allocate_memory(uint64_t bytes, void** memory) {
  return LOWBIT_CALL(Malloc, memory, in_whole_words(bytes));
}

inline void free_memory(void* memory) { LOWBIT_CALL(Free, memory); }

// A pool of our own, since the device's default one is the host program's to configure. Gives null
// if the device has no pools.
inline void* make_pool(int index) {
  LOWBIT_RUNTIME(MemPoolProps) properties = {};
  properties.allocType = LOWBIT_RUNTIME(MemAllocationTypePinned);
  properties.location.type = LOWBIT_RUNTIME(MemLocationTypeDevice);
  properties.location.id = index;
  MemoryPool pool = nullptr;
  return LOWBIT_CALL(MemPoolCreate, &pool, &properties) == nullptr ? pool : nullptr;
}

// At each synchronization a pool hands freed memory back to the system, until all that it holds is
// within its threshold. That counts memory in use, which may be a model's weights, so the threshold
// follows it. The next step then finds its workspaces, and other libraries get a freed model's
// memory. If either call is refused, the pool is only slower.
inline void keep_spare_memory(MemoryPool pool) {
  constexpr uint64_t kSpareBytes = 512 << 20;
  uint64_t used = 0;
  LOWBIT_CALL(MemPoolGetAttribute, pool, LOWBIT_RUNTIME(MemPoolAttrUsedMemCurrent), &used);
  uint64_t threshold = used + kSpareBytes;
  LOWBIT_CALL(MemPoolSetAttribute, pool, LOWBIT_RUNTIME(MemPoolAttrReleaseThreshold), &threshold);
}

inline void destroy_pool(void* pool) {
  if (pool != nullptr) LOWBIT_CALL(MemPoolDestroy, MemoryPool(pool));
}

inline const char* allocate_async(void* pool, uint64_t bytes, void* stream, void** memory) {
  if (pool == nullptr) return allocate_memory(bytes, memory);
  const RelaxedCapture relaxed;
  return LOWBIT_CALL(MallocFromPoolAsync, memory, in_whole_words(bytes), MemoryPool(pool),
                     Stream(stream));
}

inline const char* free_async(void* pool, void* memory, void* stream) {
  if (pool == nullptr) {
    const char* failure = LOWBIT_CALL(StreamSynchronize, Stream(stream));
    return failure != nullptr ? failure : LOWBIT_CALL(Free, memory);
  }
  const RelaxedCapture relaxed;
  const char* failure = LOWBIT_CALL(FreeAsync, memory, Stream(stream));
  keep_spare_memory(MemoryPool(pool));
  return failure;
}

inline const char* copy_and_wait(void* to, const void* from, uint64_t bytes, void* stream) {
  const char* failure =
      LOWBIT_CALL(MemcpyAsync, to, from, bytes, LOWBIT_RUNTIME(MemcpyDefault), Stream(stream));
  return failure != nullptr ? failure : LOWBIT_CALL(StreamSynchronize, Stream(stream));
}

}  // namespace lowbit::gpu
