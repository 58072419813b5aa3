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
  check(LOWBIT_DEVICE_UNAVAILABLE, selected.failure());
  check(LOWBIT_DEVICE_UNAVAILABLE, backend_.open(placement.index, &gpu_));
}

// Here, in free and in destroy_event, a failure cannot be reported. If the device cannot be
// selected, the release is left out, lest it make a context on another.
GpuDevice::~GpuDevice() {
  const Selected selected(*this);
  if (selected.failure() == nullptr) backend_.close(gpu_);
}

template <class Function, class... Arguments>
void GpuDevice::call(lowbit_status status, Function function, Arguments... arguments) const {
  const Selected selected(*this);
  check(LOWBIT_DEVICE_ERROR, selected.failure());
  check(status, function(arguments...));
}

void* GpuDevice::allocate(uint64_t bytes) const {
  void* memory = nullptr;
  call(LOWBIT_OUT_OF_MEMORY, backend_.allocate, bytes, &memory);
  return memory;
}

void GpuDevice::free(void* memory) const {
  const Selected selected(*this);
  if (selected.failure() == nullptr) backend_.free(memory);
}

void* GpuDevice::allocate_async(uint64_t bytes, void* stream) const {
  void* memory = nullptr;
  call(LOWBIT_OUT_OF_MEMORY, backend_.allocate_async, gpu_.pool, bytes, stream, &memory);
  return memory;
}

void GpuDevice::free_async(void* memory, void* stream) const {
  call(LOWBIT_DEVICE_ERROR, backend_.free_async, gpu_.pool, memory, stream);
}

void GpuDevice::copy(void* to, const void* from, uint64_t bytes, void* stream) const {
  call(LOWBIT_DEVICE_ERROR, backend_.copy, to, from, bytes, stream);
}

// A graph may be launched on any stream, so captured kernels report to the shared record.
FaultRecord* GpuDevice::faults_of(void* stream) const {
  uint64_t capture = 0;
  if (!is_default_stream(stream)) check(LOWBIT_DEVICE_ERROR, backend_.capture_id(stream, &capture));
  return gpu_.faults + (capture != 0 ? FaultSlots::kShared : fault_slots_.claim(stream));
}

void GpuDevice::synchronize(void* stream, FaultsOf asked) const {
  const bool takes_all = asked == FaultsOf::kAnyStream || is_default_stream(stream);
  const int own = fault_slots_.find(stream);
  const int count = fault_slots_.count();
  FaultRecord records[Gpu::kFaultRecords];
  copy(records, gpu_.faults, count * sizeof(FaultRecord), stream);
  const FaultRecord clear;
  FaultRecord first;
  for (int slot = 0; slot < count; ++slot) {
    const bool is_ours = takes_all || slot == own || slot == FaultSlots::kShared;
    if (!is_ours || records[slot].key == FaultRecord::kClear) continue;
    copy(gpu_.faults + slot, &clear, sizeof clear, stream);
    if (records[slot].key < first.key) first = records[slot];
  }
  if (first.key != FaultRecord::kClear) fail_with(first);
}

void GpuDevice::wait_all() const { call(LOWBIT_DEVICE_ERROR, backend_.wait_all); }

uint64_t GpuDevice::capture_id(void* stream) const {
  uint64_t id = 0;
  call(LOWBIT_DEVICE_ERROR, backend_.capture_id, stream, &id);
  return id;
}

void* GpuDevice::record_event(void* stream) const {
  void* event = nullptr;
  call(LOWBIT_DEVICE_ERROR, backend_.record_event, stream, &event);
  return event;
}

void GpuDevice::wait_for_event(void* event, void* stream) const {
  call(LOWBIT_DEVICE_ERROR, backend_.wait_for_event, event, stream);
}

bool GpuDevice::is_done(void* event) const {
  bool is_done = false;
  call(LOWBIT_DEVICE_ERROR, backend_.query_event, event, &is_done);
  return is_done;
}

void GpuDevice::destroy_event(void* event) const {
  const Selected selected(*this);
  if (selected.failure() == nullptr) backend_.destroy_event(event);
}

void GpuDevice::check(lowbit_status status, const char* failure) const {
  if (failure == nullptr) return;
  fail(status, "%s:%d says: %s", name_of(placement_.device), placement_.index, failure);
}

}  // namespace lowbit
