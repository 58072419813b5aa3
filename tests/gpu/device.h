// A GPU's runtime and memory, for the programs that check and time it.
#pragma once

#include "tests/support/operands.h"

#if defined(LOWBIT_ON_SHIM)
#include "tests/simt/runtime.h"
#define RUNTIME(name) simt##name
#elif defined(__HIP_PLATFORM_AMD__)
#include <hip/hip_runtime_api.h>
#define RUNTIME(name) hip##name
#else
#include <cuda_runtime_api.h>
#define RUNTIME(name) cuda##name
#endif

#define MUST(name, ...) support::check_status(#name, RUNTIME(name)(__VA_ARGS__))

namespace support {

inline void check_status(const std::string& call, RUNTIME(Error_t) status) {
  if (status != RUNTIME(Success))
    throw std::runtime_error(call + ": " + RUNTIME(GetErrorString)(status));
}

using Graph = std::shared_ptr<std::remove_pointer_t<RUNTIME(GraphExec_t)>>;

struct DeviceTensor {
  const lowbit_tensor* handle = nullptr;
  std::vector<lowbit_dense> planes;
  int64_t bytes = 0;
};

// A context, a stream, and everything that was put on the device.
class Gpu {
 public:
  // Frees what was put on the device while it lived.
  class Scope {
   public:
    explicit Scope(Gpu& gpu) : gpu_(gpu), kept_(gpu.owned_.size()) {}
    ~Scope() { gpu_.owned_.resize(kept_); }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    Gpu& gpu_;
    size_t kept_;
  };

  explicit Gpu(const std::string& vendor)
      : device_(vendor == "rocm" ? LOWBIT_DEVICE_ROCM : LOWBIT_DEVICE_CUDA),
        context_(make_gpu_context(device_)) {
    MUST(StreamCreate, &stream_);
    exec_.stream = stream_;
  }
  ~Gpu() { static_cast<void>(RUNTIME(StreamDestroy)(stream_)); }
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;

  lowbit_context* context() const { return context_.get(); }
  RUNTIME(Stream_t) stream() const { return stream_; }
  lowbit_exec& exec() { return exec_; }
  void synchronize() const { must(lowbit_synchronize, context(), stream_); }

  void copy(void* to, const void* from, int64_t bytes) const {
    must(lowbit_copy, context(), to, from, bytes, stream_);
  }

  // Every float becomes a NaN.
  void poison(void* memory, int64_t bytes) const {
    MUST(MemsetAsync, memory, 0xFF, bytes, stream_);
  }

  const lowbit_tensor* keep(lowbit_tensor* tensor) {
    owned_.emplace_back(tensor, lowbit_tensor_destroy);
    return tensor;
  }

  void* allocate(int64_t bytes) {
    void* memory = nullptr;
    must(lowbit_alloc, context(), bytes, &memory);
    owned_.emplace_back(memory,
                        [context = context_](void* own) { lowbit_free(context.get(), own); });
    return memory;
  }

  lowbit_dense empty(int32_t dtype, int64_t rows, int64_t cols) {
    const int64_t bytes = rows * cols * size_of(lowbit::DType(dtype));
    return {allocate(bytes), uint64_t(bytes), rows, cols, 0, dtype, 0};
  }

  lowbit_dense upload(const Plain& plain) {
    const lowbit_dense dense = empty(int32_t(plain.dtype), plain.rows, plain.cols);
    copy(dense.data, plain.memory.data(), plain.memory.bytes());
    return dense;
  }

  DeviceTensor empty(const char* name, int64_t rows, int64_t cols) {
    const auto format = make_format(name);
    DeviceTensor tensor;
    std::vector<lowbit_plane> planes;
    for (const int32_t role : {LOWBIT_PLANE_DATA, LOWBIT_PLANE_SCALES, LOWBIT_PLANE_ZEROS}) {
      lowbit_dense layout;
      must(lowbit_format_plane, format.get(), role, rows, cols, &layout);
      if (layout.dtype == 0) continue;
      layout.data = allocate(int64_t(layout.bytes));
      planes.push_back({layout.data, layout.bytes, 0, role, 0});
      tensor.planes.push_back(layout);
      tensor.bytes += int64_t(layout.bytes);
    }
    const lowbit_tensor_desc desc = {sizeof desc, format.get(),  rows,
                                     cols,        planes.data(), int32_t(planes.size()),
                                     0,           device_,       0};
    lowbit_tensor* handle = nullptr;
    must(lowbit_tensor_create, &desc, &handle);
    tensor.handle = keep(handle);
    return tensor;
  }

  std::vector<uint8_t> download(const lowbit_dense& dense) const {
    std::vector<uint8_t> bytes(dense.bytes);
    copy(bytes.data(), dense.data, int64_t(dense.bytes));
    return bytes;
  }

  void give_workspace(int64_t bytes) {
    exec_.workspace = allocate(bytes);
    exec_.workspace_bytes = bytes;
  }

  // The calls that `enqueue` makes, as a graph that can be launched again and again.
  template <class Enqueue>
  Graph capture(Enqueue enqueue) const {
    RUNTIME(Graph_t) graph = nullptr;
    RUNTIME(GraphExec_t) runnable = nullptr;
    MUST(StreamBeginCapture, stream_, RUNTIME(StreamCaptureModeGlobal));
    try {
      enqueue();
    } catch (...) {
      // Left capturing, the stream would fail every later call too.
      if (RUNTIME(StreamEndCapture)(stream_, &graph) == RUNTIME(Success)) MUST(GraphDestroy, graph);
      throw;
    }
    MUST(StreamEndCapture, stream_, &graph);
    MUST(GraphInstantiateWithFlags, &runnable, graph, 0);
    MUST(GraphDestroy, graph);
    return {runnable, [](auto own) { static_cast<void>(RUNTIME(GraphExecDestroy)(own)); }};
  }

 private:
  int32_t device_;
  Context context_;
  RUNTIME(Stream_t) stream_ = nullptr;
  lowbit_exec exec_ = sized<lowbit_exec>();
  std::vector<std::shared_ptr<void>> owned_;
};

}  // namespace support
