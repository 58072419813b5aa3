#include "src/runtime/gpu.h"

#include <cstdio>

#include "src/platform/module.h"

namespace lowbit {
namespace {

[[noreturn]] void fail_with(const FaultRecord& record) {
  const int64_t position = record.position();
  char value[32] = "";
  if (record.has_value()) std::snprintf(value, sizeof value, " is %d, which", record.value());
  switch (record.kind()) {
    case FaultKind::kOffset:
      fail_at(LOWBIT_INVALID_ARGUMENT, position,
              "in a lookup, offsets[%lld]%s breaks the rule that they start at 0, never fall, and "
              "end at the number of indices",
              ll(position), value);
    case FaultKind::kIndex:
      fail_at(LOWBIT_OUT_OF_RANGE, position, "in a lookup, indices[%lld]%s names no row",
              ll(position), value);
    case FaultKind::kUpdatedRow:
      fail_at(LOWBIT_OUT_OF_RANGE, position, "in quantize, rows[%lld]%s names no row", ll(position),
              value);
    case FaultKind::kExpert:
      fail_at(LOWBIT_OUT_OF_RANGE, position, "in grouped_matmul, id %lld%s names no expert",
              ll(position), value);
    case FaultKind::kUnrepresentable:
      fail_at(
          LOWBIT_UNREPRESENTABLE, position,
          "in quantize, x has a NaN or an Inf, or overflows the format's scale or bias (row %lld)",
          ll(position));
  }
  LOWBIT_UNREACHABLE();
}

}  // namespace

const char* name_of(Device device) {
  return device == Device::kCpu ? "cpu" : device == Device::kCuda ? "cuda" : "rocm";
}

const Backend& load_backend(Device device, const char* module_folder) {
  const Module module = load_module(name_of(device), module_folder);
  if (module.table != nullptr) return *static_cast<const Backend*>(module.table);
  fail(LOWBIT_DEVICE_UNAVAILABLE, "%s is unavailable: %.400s", name_of(device),
       module.why_not.c_str());
}

int count_gpus(Device device, const Backend& backend) {
  int count = 0;
  if (const char* failure = backend.count(&count)) {
    fail(LOWBIT_DEVICE_UNAVAILABLE, "%s has no driver or no device: %s", name_of(device), failure);
  }
  return count;
}

GpuDevice::GpuDevice(Placement placement, const char* module_folder)
    : placement_(placement), backend_(load_backend(placement.device, module_folder)) {
  if (const int count = count_gpus(placement.device, backend_); placement.index >= count) {
    fail(LOWBIT_DEVICE_UNAVAILABLE, "device_index is %d, but the number of %s devices is %d",
         placement.index, name_of(placement.device), count);
  }
  const Selected selected(*this);
  check(LOWBIT_DEVICE_UNAVAILABLE, backend_.open(placement.index, &gpu_));
}

GpuDevice::~GpuDevice() {
  const Selected selected(*this);
  backend_.close(gpu_);
}

void* GpuDevice::allocate(uint64_t bytes) const {
  const Selected selected(*this);
  void* memory = nullptr;
  check(LOWBIT_OUT_OF_MEMORY, backend_.allocate(bytes, &memory));
  return memory;
}

void GpuDevice::free(void* memory) const {
  const Selected selected(*this);
  backend_.free(memory);
}

void GpuDevice::copy(void* to, const void* from, uint64_t bytes, void* stream) const {
  const Selected selected(*this);
  check(LOWBIT_DEVICE_ERROR, backend_.copy(to, from, bytes, stream));
}

void GpuDevice::synchronize(void* stream) const {
  const Selected selected(*this);
  FaultRecord record;
  check(LOWBIT_DEVICE_ERROR, backend_.take_faults(gpu_, stream, &record));
  if (record.key != FaultRecord::kClear) fail_with(record);
}

void GpuDevice::check(lowbit_status status, const char* failure) const {
  if (failure == nullptr) return;
  fail(status, "%s:%d says: %s", name_of(placement_.device), placement_.index, failure);
}

}  // namespace lowbit
