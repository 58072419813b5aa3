// An open GPU: its module, its sticky fault record, and its memory.
#pragma once

#include "kernels/interface/backend.h"
#include "src/failure.h"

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
  void copy(void* to, const void* from, uint64_t bytes, void* stream) const;

  // Waits for the stream, and fails with the first fault that any kernel has met since last time.
  void synchronize(void* stream) const;

  // With no `workspace`, one of `workspace_bytes` is borrowed in stream order.
  template <class Problem>
  void launch(const Kernel<Problem>& kernel, const Problem& problem, void* stream,
              uint8_t* workspace, int64_t workspace_bytes) const {
    const Selected selected(*this);
    void* borrowed = nullptr;
    if (workspace == nullptr && workspace_bytes > 0) {
      check(LOWBIT_OUT_OF_MEMORY, backend_.borrow(workspace_bytes, stream, &borrowed));
      workspace = static_cast<uint8_t*>(borrowed);
    }
    const char* failure = kernel.launch(problem, {gpu_, stream, workspace, gpu_.faults});
    if (borrowed != nullptr) backend_.give_back(borrowed, stream);
    check(LOWBIT_DEVICE_ERROR, failure);
  }

 private:
  // The caller's own choice of device is put back afterwards.
  class Selected {
   public:
    explicit Selected(const GpuDevice& device)
        : backend_(device.backend_), before_(backend_.select(device.placement_.index)) {}
    ~Selected() { backend_.select(before_); }
    Selected(const Selected&) = delete;
    Selected& operator=(const Selected&) = delete;

   private:
    const Backend& backend_;
    const int before_;
  };

  void check(lowbit_status status, const char* failure) const;

  const Placement placement_;
  const Backend& backend_;
  Gpu gpu_ = {};
};

}  // namespace lowbit
