#include "tests/simt/runtime.h"

#include <cstdlib>
#include <cstring>
#include <memory>
#include <mutex>
#include <new>
#include <set>
#include <utility>
#include <vector>

#include "tests/simt/block.h"

struct SimtStream {
  std::vector<std::function<bool()>> work;  // each is false if its threads diverged
  std::vector<std::shared_ptr<void>> borrowed;
};

namespace {

constexpr int kDevices = 2;
constexpr std::align_val_t kAlignment{256};

struct State {
  std::recursive_mutex mutex;
  SimtStream default_stream;
  std::set<SimtStream*> streams = {&default_stream};
  SimtStream* capturing = nullptr;
  SimtStream captured;
};

State state;
thread_local int current_device = 0;

SimtStream& or_default(simtStream_t stream) {
  return stream != nullptr ? *stream : state.default_stream;
}

simtError_t enqueue(simtStream_t stream, std::function<bool()> work) {
  const std::lock_guard lock(state.mutex);
  if (state.capturing != nullptr && stream != state.capturing) return simtErrorCapture;
  (state.capturing != nullptr ? state.captured : or_default(stream))
      .work.push_back(std::move(work));
  return simtSuccess;
}

// Fresh memory is not zeros.
void* dirty_memory(size_t bytes) {
  void* memory = bytes >> 34 == 0 ? operator new(bytes, kAlignment, std::nothrow) : nullptr;
  return memory != nullptr ? std::memset(memory, 0xEE, bytes) : nullptr;
}

void release(void* memory) { operator delete(memory, kAlignment); }

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
const char* simtGetErrorString(simtError_t error) {
  constexpr const char* kTexts[] = {
      "no error", "out of memory", "not permitted while a stream is capturing",
      "a block's threads diverged at a barrier or a matrix instruction"};
  return kTexts[error];
}

simtError_t simtGetLastError() { return simtSuccess; }

simtError_t simtGetDeviceCount(int* count) {
  *count = kDevices;
  return simtSuccess;
}

simtError_t simtGetDevice(int* index) {
  *index = current_device;
  return simtSuccess;
}

simtError_t simtSetDevice(int index) {
  current_device = index;
  return simtSuccess;
}

simtError_t simtDeviceGetAttribute(int* value, int attribute, int /*index*/) {
  *value = attribute;
  return simtSuccess;
}

simtError_t simtMalloc(void** memory, size_t bytes) {
  const std::lock_guard lock(state.mutex);
  if (state.capturing != nullptr) return simtErrorCapture;
  *memory = dirty_memory(bytes);
  return *memory != nullptr ? simtSuccess : simtErrorMemoryAllocation;
}

simtError_t simtFree(void* memory) {
  const std::lock_guard lock(state.mutex);
  for (SimtStream* stream : state.streams) {
    if (simtStreamSynchronize(stream) == simtErrorCapture) return simtErrorCapture;
  }
  release(memory);
  return simtSuccess;
}

simtError_t simtMallocAsync(void** memory, size_t bytes, simtStream_t /*stream*/) {
  *memory = dirty_memory(bytes);
  return *memory != nullptr ? simtSuccess : simtErrorMemoryAllocation;
}

simtError_t simtFreeAsync(void* memory, simtStream_t stream) {
  const std::lock_guard lock(state.mutex);
  (state.capturing != nullptr ? state.captured : or_default(stream))
      .borrowed.emplace_back(memory, release);
  return simtSuccess;
}

simtError_t simtMemsetAsync(void* memory, int byte, size_t bytes, simtStream_t stream) {
  return enqueue(stream, [=] { return std::memset(memory, byte, bytes) == memory; });
}

simtError_t simtMemcpyAsync(void* to, const void* from, size_t bytes, simtMemcpyKind /*kind*/,
                            simtStream_t stream) {
  return enqueue(stream, [=] { return std::memcpy(to, from, bytes) == to; });
}

simtError_t simtStreamCreate(simtStream_t* stream) {
  const std::lock_guard lock(state.mutex);
  state.streams.insert(*stream = new SimtStream);
  return simtSuccess;
}

simtError_t simtStreamDestroy(simtStream_t stream) {
  const std::lock_guard lock(state.mutex);
  const simtError_t status = simtStreamSynchronize(stream);
  state.streams.erase(stream);
  delete stream;
  return status;
}

simtError_t simtStreamSynchronize(simtStream_t stream) {
  const std::lock_guard lock(state.mutex);
  if (state.capturing != nullptr) return simtErrorCapture;
  const SimtStream pending = std::exchange(or_default(stream), {});
  for (const auto& work : pending.work) {
    if (!work()) return simtErrorDivergence;
  }
  return simtSuccess;
}

simtError_t simtStreamBeginCapture(simtStream_t stream, simtStreamCaptureMode /*mode*/) {
  const std::lock_guard lock(state.mutex);
  state.capturing = stream;
  return simtSuccess;
}

simtError_t simtStreamEndCapture(simtStream_t /*stream*/, simtGraph_t* graph) {
  const std::lock_guard lock(state.mutex);
  state.capturing = nullptr;
  *graph = new SimtStream(std::exchange(state.captured, {}));
  return simtSuccess;
}

simtError_t simtGraphInstantiateWithFlags(simtGraphExec_t* exec, simtGraph_t graph, int /*flags*/) {
  *exec = new SimtStream(*graph);
  return simtSuccess;
}

simtError_t simtGraphLaunch(simtGraphExec_t exec, simtStream_t stream) {
  for (const auto& work : exec->work) {
    if (const simtError_t status = enqueue(stream, work)) return status;
  }
  return simtSuccess;
}

simtError_t simtGraphDestroy(simtGraph_t graph) {
  delete graph;
  return simtSuccess;
}

simtError_t simtGraphExecDestroy(simtGraphExec_t exec) { return simtGraphDestroy(exec); }

// Blocks run last to first, since a kernel may count on no order.
simtError_t simtLaunch(const std::function<void(int)>& thread, int blocks, int threads, int wave,
                       simtStream_t stream) {
  return enqueue(stream, [=] {
    for (int block = blocks - 1; block >= 0; --block) {
      if (!simt::run_block([&] { thread(block); }, threads, wave)) return false;
    }
    return true;
  });
}
// NOLINTEND(readability-identifier-naming)
