// All that the core asks of a GPU module. A `const char*` result is null on success, and otherwise
// the reason for the failure.
#pragma once

#include "kernels/interface/lists.h"

namespace lowbit {

// What a kernel can find wrong with its data.
enum class FaultKind : uint64_t { kOffset, kIndex, kUpdatedRow, kUnrepresentable, kExpert };

// The sticky record, in device memory. Kernels only ever lower its words, so whatever order they
// ran in it ends up with the first bad offset, or else the fault at the least position.
//
//   key      | not an offset: 1 | position: 60 | kind: 3 |
//   detail   | not an offset: 1 | position: 28 | kind: 3 | the bad value: 32 |    if those fit
struct FaultRecord {
  static constexpr uint64_t kClear = ~uint64_t{0};
  static constexpr uint64_t kNotAnOffset = uint64_t{1} << 63;

  uint64_t key = kClear;
  uint64_t detail = kClear;

  LOWBIT_INLINE static FaultRecord of(FaultKind kind, int64_t position, int64_t value) {
    const uint64_t top = kind != FaultKind::kOffset ? kNotAnOffset : 0;
    const uint64_t rest = uint64_t(position) << 3 | uint64_t(kind);
    const bool fits = position < 1 << 28 && value == int32_t(value);
    return {top | rest, fits ? top | rest << 32 | uint32_t(value) : kClear};
  }

  FaultKind kind() const { return FaultKind(key % 8); }
  int64_t position() const { return int64_t((key & ~kNotAnOffset) >> 3); }
  int32_t value() const { return int32_t(detail); }
  bool has_value() const {
    return detail != kClear && of(kind(), position(), value()).detail == detail;
  }
};

// Kernels read whole aligned words of up to this size, so a word that overlaps the end of a buffer
// must be readable. Every allocation is a multiple of it.
constexpr uint64_t kGpuWordBytes = 16;

struct Gpu {
  static constexpr int kFaultRecords = 256;

  int index;
  int wave;  // threads that run in step
  IsaMask isas;
  char name[32];
  FaultRecord* faults;  // kFaultRecords of them. A kernel reports to its Launch's
  void* vendor_gemm;
  void* pool;  // for memory in stream order; null if the device has none
};

struct Launch {
  const Gpu& gpu;
  void* stream;
  uint8_t* workspace;
  FaultRecord* faults;
};

// What a thread was using before Backend::select.
struct PriorDevice {
  bool is_replaced = false;
  void* context = nullptr;  // CUDA's
  int index = 0;            // ROCm's
};

struct Backend {
  const KernelLists& kernels;
  const char* (*count)(int* count);

  // Makes a device the calling thread's, which all that follows needs.
  const char* (*select)(int index, PriorDevice* prior);
  void (*restore)(const PriorDevice& prior);

  const char* (*open)(int index, Gpu* gpu);
  void (*close)(const Gpu& gpu);

  const char* (*allocate)(uint64_t bytes, void** memory);
  void (*free)(void* memory);
  // The same in stream order, with no wait.
  const char* (*allocate_async)(void* pool, uint64_t bytes, void* stream, void** memory);
  const char* (*free_async)(void* pool, void* memory, void* stream);

  // It waits for the stream.
  const char* (*copy)(void* to, const void* from, uint64_t bytes, void* stream);
  const char* (*wait_all)();
  // 0 if the stream is not being captured.
  const char* (*capture_id)(void* stream, uint64_t* id);

  const char* (*record_event)(void* stream, void** event);
  const char* (*wait_for_event)(void* event, void* stream);
  const char* (*query_event)(void* event, bool* is_done);
  void (*destroy_event)(void* event);
};

}  // namespace lowbit
