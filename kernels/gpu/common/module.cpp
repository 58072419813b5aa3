// A GPU module's entry point: its calls to the vendor's runtime.
#include "kernels/interface/module.h"

#include <cstdio>

#include "kernels/gpu/common/records.h"

namespace lowbit::gpu {
namespace {

#define LOWBIT_CALL(name, ...) reason_for(LOWBIT_RUNTIME(name)(__VA_ARGS__))

const char* count(int* count) {
  *count = 0;  // without a driver, CUDA leaves it alone
  return LOWBIT_CALL(GetDeviceCount, count);
}

int select(int index) {
  int before = index;
  LOWBIT_CALL(GetDevice, &before);
  if (before != index) LOWBIT_CALL(SetDevice, index);
  return before;
}

const char* allocate(uint64_t bytes, void** memory) { return LOWBIT_CALL(Malloc, memory, bytes); }
void free(void* memory) { LOWBIT_CALL(Free, memory); }

const char* borrow(uint64_t bytes, void* stream, void** memory) {
  return LOWBIT_CALL(MallocAsync, memory, bytes, Stream(stream));
}
void give_back(void* memory, void* stream) { LOWBIT_CALL(FreeAsync, memory, Stream(stream)); }

const char* copy(void* to, const void* from, uint64_t bytes, void* stream) {
  const char* failure =
      LOWBIT_CALL(MemcpyAsync, to, from, bytes, LOWBIT_RUNTIME(MemcpyDefault), Stream(stream));
  return failure != nullptr ? failure : LOWBIT_CALL(StreamSynchronize, Stream(stream));
}

const char* take_faults(const Gpu& gpu, void* stream, FaultRecord* faults) {
  const char* failure = copy(faults, gpu.faults, sizeof *faults, stream);
  if (failure != nullptr || faults->key == FaultRecord::kClear) return failure;
  const FaultRecord clear;
  return copy(gpu.faults, &clear, sizeof clear, stream);
}

// Being a kernel, it also shows that the module has code for the chip.
struct ClearFaults : PlainBlocks {
  FaultRecord* faults;

  LOWBIT_DEVICE void operator()(int64_t /*block*/) const {
    if (thread_index() == 0) *faults = {};
  }
};

void close(const Gpu& gpu) {
#ifdef LOWBIT_HAS_CUBLAS_LT
  close_cublas_lt(gpu);
#endif
  free(gpu.faults);
}

const char* open(int index, Gpu* gpu) {
  *gpu = {};
  gpu->index = index;
  int major = 0;
  int minor = 0;
  void* faults = nullptr;
  const char* failure = LOWBIT_CALL(DeviceGetAttribute, &major, kMajorAttribute, index);
  if (failure == nullptr) failure = LOWBIT_CALL(DeviceGetAttribute, &minor, kMinorAttribute, index);
  if (failure == nullptr)
    failure = LOWBIT_CALL(DeviceGetAttribute, &gpu->wave, kWaveAttribute, index);
  if (failure == nullptr) failure = allocate(sizeof(FaultRecord), &faults);
  if (failure != nullptr) return failure;
  std::snprintf(gpu->name, sizeof gpu->name, LOWBIT_GPU_NAME " %d.%d", major, minor);
  gpu->faults = static_cast<FaultRecord*>(faults);
  const Launch launch = {*gpu, nullptr, nullptr, gpu->faults};
  failure = Queue(launch).run(ClearFaults{{}, gpu->faults}, 1).failure();
  if (failure == nullptr) failure = LOWBIT_CALL(StreamSynchronize, nullptr);
#ifdef LOWBIT_HAS_CUBLAS_LT
  if (failure == nullptr) open_cublas_lt(major, *gpu);
#endif
  if (failure != nullptr) close(*gpu);
  return failure;
}

const Backend& backend() {
  static const Backend table = {kernel_lists(), count,  open,      close, select,     allocate,
                                free,           borrow, give_back, copy,  take_faults};
  return table;
}

}  // namespace
}  // namespace lowbit::gpu

const void* lowbit_module(const char* build_id) {
  return lowbit::if_same_build(build_id, &lowbit::gpu::backend());
}
