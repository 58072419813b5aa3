// A GPU module's entry point: opening a device, and the table of all that the core may call.
#include "kernels/interface/module.h"

#include <cstdio>

#include "kernels/gpu/common/memory.h"
#include "kernels/gpu/common/records.h"
#include "kernels/gpu/common/streams.h"

#ifdef __HIP__
#include "kernels/gpu/rocm/select_device.h"
#else
#include "kernels/gpu/cuda/select_device.h"
#endif

namespace lowbit::gpu {
namespace {

const char* count(int* count) {
  *count = 0;  // without a driver, CUDA leaves it alone
  return LOWBIT_CALL(GetDeviceCount, count);
}

// Being a kernel, it also shows that the module has code for the chip.
struct ClearFaults : PlainBlocks {
  FaultRecord* faults;

  LOWBIT_DEVICE void operator()(int64_t block) const {
    if (thread_of(block) < Gpu::kFaultRecords) faults[thread_of(block)] = {};
  }
};

void close(const Gpu& gpu) {
#ifdef LOWBIT_HAS_CUBLAS_LT
  close_cublas_lt(gpu);
#endif
  free_memory(gpu.faults);
  destroy_pool(gpu.pool);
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
  if (failure == nullptr)
    failure = allocate_memory(Gpu::kFaultRecords * sizeof(FaultRecord), &faults);
  if (failure != nullptr) return failure;
  std::snprintf(gpu->name, sizeof gpu->name, LOWBIT_GPU_NAME " %d.%d", major, minor);
  gpu->faults = static_cast<FaultRecord*>(faults);
  gpu->pool = make_pool(index);
  const Launch launch = {*gpu, nullptr, nullptr, gpu->faults};
  const int64_t blocks = ceil_div(Gpu::kFaultRecords, kThreads);
  failure = Queue(launch).run(ClearFaults{{}, gpu->faults}, blocks).failure();
  if (failure == nullptr) failure = LOWBIT_CALL(StreamSynchronize, nullptr);
#ifdef LOWBIT_HAS_CUBLAS_LT
  if (failure == nullptr) open_cublas_lt(major, *gpu);
#endif
  if (failure != nullptr) close(*gpu);
  return failure;
}

const Backend& backend() {
  static const Backend table = {.kernels = kernel_lists(),
                                .count = count,
                                .select = select_device,
                                .restore = restore_device,
                                .open = open,
                                .close = close,
                                .allocate = allocate_memory,
                                .free = free_memory,
                                .allocate_async = allocate_async,
                                .free_async = free_async,
                                .copy = copy_and_wait,
                                .wait_all = wait_all,
                                .capture_id = capture_id,
                                .record_event = record_event,
                                .wait_for_event = wait_for_event,
                                .query_event = query_event,
                                .destroy_event = destroy_event};
  return table;
}

}  // namespace
}  // namespace lowbit::gpu

const void* lowbit_module(const char* build_id) {
  return lowbit::if_same_build(build_id, &lowbit::gpu::backend());
}
