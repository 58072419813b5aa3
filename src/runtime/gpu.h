// An open GPU: its module, its sticky fault records, its memory and its streams.
#pragma once

#include "kernels/interface/backend.h"
#include "src/failure.h"
#include "src/runtime/fault_slots.h"

namespace lowbit {

struct Placement {
  Device device = Device::kCpu;
  int32_t index = 0;

  bool operator==(const Placement&) const = default;
};

const char* name_of(Device device);

// Both fail with LOWBIT_DEVICE_UNAVAILABLE, and the reason, if there is no module or no driver.
const Backend& load_backend(Device device, const char* module_folder);
int count_gpus(Device device, const Backend& backend);

enum class FaultsOf : uint8_t { kAnyStream, kThisStream };

class GpuDevice {
 public:
  GpuDevice(Placement placement, const char* module_folder);
  ~GpuDevice();
  GpuDevice(const GpuDevice&) = delete;
  GpuDevice& operator=(const GpuDevice&) = delete;

  const KernelLists& kernels() const { return backend_.kernels; }
  IsaMask isas() const { return gpu_.isas; }
  const char* name() const { return gpu_.name; }

  void* allocate(uint64_t bytes) const;
  void free(void* memory) const;
  void* allocate_async(uint64_t bytes, void* stream) const;
  void free_async(void* memory, void* stream) const;
  void copy(void* to, const void* from, uint64_t bytes, void* stream) const;

  // Waits for the stream, and fails with the first fault among those asked for.
  void synchronize(void* stream, FaultsOf asked) const;
  void wait_all() const;
  uint64_t capture_id(void* stream) const;

  void* record_event(void* stream) const;
  void wait_for_event(void* event, void* stream) const;
  bool is_done(void* event) const;
  void destroy_event(void* event) const;

  // With no `workspace`, one of `workspace_bytes` is borrowed in stream order.
  template <class Problem>
  void launch(const Kernel<Problem>& kernel, const Problem& problem, void* stream,
              uint8_t* workspace, int64_t workspace_bytes) const {
    const Selected selected(*this);
    check(LOWBIT_DEVICE_ERROR, selected.failure());
    FaultRecord* faults = faults_of(stream);
    void* borrowed = nullptr;
    if (workspace == nullptr && workspace_bytes > 0) {
      check(LOWBIT_OUT_OF_MEMORY,
            backend_.allocate_async(gpu_.pool, workspace_bytes, stream, &borrowed));
      workspace = static_cast<uint8_t*>(borrowed);
    }
    const char* launch_failure = kernel.launch(problem, {gpu_, stream, workspace, faults});
    const char* free_failure =
        borrowed != nullptr ? backend_.free_async(gpu_.pool, borrowed, stream) : nullptr;
    check(LOWBIT_DEVICE_ERROR, launch_failure);
    check(LOWBIT_DEVICE_ERROR, free_failure);
  }

 private:
  // The caller's own choice of device is put back afterwards.
  class Selected {
   public:
    explicit Selected(const GpuDevice& device)
        : backend_(device.backend_), failure_(backend_.select(device.placement_.index, &prior_)) {}
    ~Selected() {
      if (prior_.is_replaced) backend_.restore(prior_);
    }
    Selected(const Selected&) = delete;
    Selected& operator=(const Selected&) = delete;

    const char* failure() const { return failure_; }

   private:
    const Backend& backend_;
    PriorDevice prior_;
    const char* const failure_;
  };

  // Calls one of the module's functions with the device selected. Its failure gets `status`.
  template <class Function, class... Arguments>
  void call(lowbit_status status, Function function, Arguments... arguments) const;
  void check(lowbit_status status, const char* failure) const;
  FaultRecord* faults_of(void* stream) const;

  const Placement placement_;
  const Backend& backend_;
  Gpu gpu_ = {};
  mutable FaultSlots fault_slots_;
};

}  // namespace lowbit
