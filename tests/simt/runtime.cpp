#include "tests/simt/runtime.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <new>
#include <set>
#include <string_view>
#include <utility>
#include <vector>

#include "tests/simt/block.h"

namespace {

using Work = std::function<bool()>;  // false if its threads diverged

constexpr int kDevices = 2;
constexpr int kNoDevice = -1;
constexpr std::align_val_t kAlignment{256};
constexpr size_t kWordBytes = 16;  // kernels may read the whole of a word that overlaps a buffer
constexpr int kPoison = 0xEE;

// Only a pool's accounts are kept. Its memory is always fresh, so that sanitizers see a late use.
struct PoolAccount {
  uint64_t release_threshold = 0;
  uint64_t used_bytes = 0;
  uint64_t spare_bytes = 0;
};

// Neither fresh nor freed memory is zeros.
struct Allocation {
  explicit Allocation(size_t wanted)
      : bytes((wanted + kWordBytes - 1) / kWordBytes * kWordBytes),
        memory(wanted >> 34 == 0 ? operator new(bytes, kAlignment, std::nothrow) : nullptr) {
    if (memory != nullptr) poison();
  }
  ~Allocation() { operator delete(memory, kAlignment); }
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;

  void poison() const { std::memset(memory, kPoison, bytes); }

  size_t bytes;
  void* memory;
  std::shared_ptr<PoolAccount> pool;  // null unless it is in stream order
  uint64_t capture = 0;               // that it was made in
};

}  // namespace

struct SimtStream {
  std::deque<Work> work;
};

struct SimtEvent {
  SimtStream* stream = nullptr;
  std::shared_ptr<bool> is_done = std::make_shared<bool>(true);
  uint64_t capture = 0;  // that it was recorded in
};

struct SimtGraph {
  std::vector<Work> work;
  std::vector<std::shared_ptr<Allocation>> allocations;
};

struct SimtPool {
  std::shared_ptr<PoolAccount> account = std::make_shared<PoolAccount>();
};

namespace {

// There is one at a time. The work of all its streams goes into one list, in the order of the
// calls.
struct Capture {
  uint64_t id = 0;  // 0 if there is none
  std::set<SimtStream*> streams;
  SimtGraph graph;
  bool is_spoilt = false;
};

struct State {
  std::recursive_mutex mutex;
  SimtStream default_stream;
  std::set<SimtStream*> streams = {&default_stream};
  std::set<SimtPool*> pools;
  std::map<void*, std::shared_ptr<Allocation>> allocations;
  Capture capture;
  uint64_t captures_begun = 0;
  SimtProbe probe = {};
};

State state;
thread_local int current_device = kNoDevice;
thread_local simtStreamCaptureMode capture_mode = simtStreamCaptureModeGlobal;

SimtStream* or_default(simtStream_t stream) {
  return stream != nullptr ? stream : &state.default_stream;
}

uint64_t capture_of(simtStream_t stream) {
  return state.capture.streams.contains(stream) ? state.capture.id : 0;
}

simtError_t spoil_capture() {
  state.capture.is_spoilt = state.capture.id != 0;
  return simtErrorCapture;
}

bool forbids_unsafe_calls() {
  return state.capture.id != 0 && capture_mode != simtStreamCaptureModeRelaxed;
}

simtError_t misuse() {
  ++state.probe.misuses;
  return simtErrorInvalidValue;
}

// The default stream waits for every other, so it cannot be used beside a capture.
simtError_t check_stream(simtStream_t stream) {
  if (!state.streams.contains(or_default(stream))) return misuse();
  return stream == nullptr && state.capture.id != 0 ? spoil_capture() : simtSuccess;
}

simtError_t enqueue(simtStream_t stream, Work work) {
  const std::lock_guard lock(state.mutex);
  if (const simtError_t status = check_stream(stream)) return status;
  if (capture_of(stream) != 0) {
    state.capture.graph.work.push_back(std::move(work));
  } else {
    or_default(stream)->work.push_back(std::move(work));
  }
  return simtSuccess;
}

bool run_next(SimtStream& stream) {
  const Work work = std::move(stream.work.front());
  stream.work.pop_front();
  return work();
}

simtError_t finish(SimtStream& stream) {
  bool is_sound = true;
  while (is_sound && !stream.work.empty()) is_sound = run_next(stream);
  stream.work.clear();
  for (const SimtPool* pool : state.pools) {
    PoolAccount& account = *pool->account;
    const uint64_t room =
        std::max(account.release_threshold, account.used_bytes) - account.used_bytes;
    account.spare_bytes = std::min(account.spare_bytes, room);
  }
  return is_sound ? simtSuccess : simtErrorDivergence;
}

// A call that needs a context makes one, on device 0 if the thread has chosen none.
void make_context() {
  if (current_device == kNoDevice) current_device = 0;
  state.probe.contexts |= 1 << current_device;
}

// A context is known by the address of its device's number.
int context_devices[kDevices] = {0, 1};

int get_context(void** context) {
  *context = current_device != kNoDevice ? &context_devices[current_device] : nullptr;
  return 0;
}

int set_context(void* context) {
  current_device = context != nullptr ? *static_cast<int*>(context) : kNoDevice;
  return 0;
}

std::shared_ptr<Allocation> allocate(size_t bytes) {
  make_context();
  auto allocation = std::make_shared<Allocation>(bytes);
  if (allocation->memory == nullptr) return nullptr;
  state.probe.last_bytes = int64_t(bytes);
  ++state.probe.allocations;
  return state.allocations[allocation->memory] = allocation;
}

void forget(void* memory) {
  const Allocation& allocation = *state.allocations[memory];
  if (allocation.pool != nullptr) allocation.pool->used_bytes -= allocation.bytes;
  state.allocations.erase(memory);
  --state.probe.allocations;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
SimtProbe* simtProbe() { return &state.probe; }

const char* simtGetErrorString(simtError_t error) {
  constexpr const char* kTexts[] = {
      "no error",
      "out of memory",
      "not permitted while a stream is capturing",
      "a block's threads diverged at a barrier or a matrix instruction",
      "invalid argument",
      "not ready",
      "not supported",
      "the device is busy"};
  return kTexts[error];
}

simtError_t simtGetLastError() { return simtSuccess; }

simtError_t simtGetDeviceCount(int* count) {
  *count = kDevices;
  return simtSuccess;
}

simtError_t simtGetDevice(int* index) {
  *index = current_device != kNoDevice ? current_device : 0;
  return simtSuccess;
}

simtError_t simtSetDevice(int index) {
  const std::lock_guard lock(state.mutex);
  if ((state.probe.busy_devices >> index & 1) != 0) return simtErrorDevicesUnavailable;
  current_device = index;
  make_context();
  return simtSuccess;
}

simtError_t simtDeviceGetAttribute(int* value, int attribute, int /*index*/) {
  *value = attribute;
  return simtSuccess;
}

simtError_t simtDeviceSynchronize() {
  const std::lock_guard lock(state.mutex);
  if (state.capture.id != 0) return spoil_capture();
  ++state.probe.device_waits;
  simtError_t status = simtSuccess;
  for (SimtStream* stream : state.streams) {
    if (const simtError_t failure = finish(*stream)) status = failure;
  }
  return status;
}

simtError_t simtGetDriverEntryPointByVersion(const char* name, void** function,
                                             unsigned /*version*/, unsigned long long /*flags*/,
                                             void* /*result*/) {
  *function = nullptr;
  if (std::string_view(name) == "cuCtxGetCurrent") *function = reinterpret_cast<void*>(get_context);
  if (std::string_view(name) == "cuCtxSetCurrent") *function = reinterpret_cast<void*>(set_context);
  return simtSuccess;
}

// ---- Memory ----

simtError_t simtMalloc(void** memory, size_t bytes) {
  const std::lock_guard lock(state.mutex);
  if (forbids_unsafe_calls()) return spoil_capture();
  const auto allocation = allocate(bytes);
  if (allocation == nullptr) return simtErrorMemoryAllocation;
  *memory = allocation->memory;
  return simtSuccess;
}

// As in CUDA, it waits for nothing if the memory is in stream order.
simtError_t simtFree(void* memory) {
  const std::lock_guard lock(state.mutex);
  if (state.capture.id != 0) return spoil_capture();
  if (!state.allocations.contains(memory)) return misuse();
  const auto allocation = state.allocations[memory];
  if (allocation->pool == nullptr) simtDeviceSynchronize();
  allocation->poison();
  forget(memory);
  return simtSuccess;
}

simtError_t simtMemPoolCreate(simtMemPool_t* pool, const simtMemPoolProps* properties) {
  const std::lock_guard lock(state.mutex);
  if (state.probe.lacks_pools != 0) return simtErrorNotSupported;
  if (properties->location.id != current_device) return misuse();
  state.pools.insert(*pool = new SimtPool);
  return simtSuccess;
}

simtError_t simtMemPoolGetAttribute(simtMemPool_t pool, simtMemPoolAttr attribute, void* value) {
  const std::lock_guard lock(state.mutex);
  const PoolAccount& account = *pool->account;
  *static_cast<uint64_t*>(value) =
      attribute == simtMemPoolAttrUsedMemCurrent ? account.used_bytes : account.release_threshold;
  return simtSuccess;
}

simtError_t simtMemPoolSetAttribute(simtMemPool_t pool, simtMemPoolAttr /*attribute*/,
                                    void* value) {
  const std::lock_guard lock(state.mutex);
  pool->account->release_threshold = *static_cast<uint64_t*>(value);
  return simtSuccess;
}

simtError_t simtMemPoolDestroy(simtMemPool_t pool) {
  const std::lock_guard lock(state.mutex);
  state.pools.erase(pool);
  delete pool;
  return simtSuccess;
}

simtError_t simtMallocFromPoolAsync(void** memory, size_t bytes, simtMemPool_t pool,
                                    simtStream_t stream) {
  const std::lock_guard lock(state.mutex);
  if (const simtError_t status = check_stream(stream)) return status;
  if (capture_of(stream) == 0 && forbids_unsafe_calls()) return spoil_capture();
  const auto allocation = allocate(bytes);
  if (allocation == nullptr) return simtErrorMemoryAllocation;
  allocation->pool = pool->account;
  allocation->pool->used_bytes += allocation->bytes;
  allocation->capture = capture_of(stream);
  if (allocation->capture != 0) {
    state.capture.graph.allocations.push_back(allocation);
  } else if (pool->account->spare_bytes >= allocation->bytes) {
    pool->account->spare_bytes -= allocation->bytes;
  } else {
    ++state.probe.pool_growths;
  }
  *memory = allocation->memory;
  return simtSuccess;
}

simtError_t simtFreeAsync(void* memory, simtStream_t stream) {
  const std::lock_guard lock(state.mutex);
  if (const simtError_t status = check_stream(stream)) return status;
  if (!state.allocations.contains(memory)) return misuse();
  const auto allocation = state.allocations[memory];
  const bool is_captured = capture_of(stream) != 0;
  if (is_captured ? allocation->capture == 0 : forbids_unsafe_calls()) return spoil_capture();
  forget(memory);
  return enqueue(stream, [allocation] {
    allocation->poison();
    if (allocation->pool != nullptr && allocation->capture == 0) {
      allocation->pool->spare_bytes += allocation->bytes;
    }
    return true;
  });
}

simtError_t simtMemsetAsync(void* memory, int byte, size_t bytes, simtStream_t stream) {
  return enqueue(stream, [=] { return std::memset(memory, byte, bytes) == memory; });
}

simtError_t simtMemcpyAsync(void* to, const void* from, size_t bytes, simtMemcpyKind /*kind*/,
                            simtStream_t stream) {
  return enqueue(stream, [=] { return std::memcpy(to, from, bytes) == to; });
}

// ---- Streams and events ----

simtError_t simtStreamCreate(simtStream_t* stream) {
  const std::lock_guard lock(state.mutex);
  state.streams.insert(*stream = new SimtStream);
  return simtSuccess;
}

simtError_t simtStreamDestroy(simtStream_t stream) {
  const std::lock_guard lock(state.mutex);
  const simtError_t status = finish(*stream);
  state.streams.erase(stream);
  delete stream;
  return status;
}

simtError_t simtStreamSynchronize(simtStream_t stream) {
  const std::lock_guard lock(state.mutex);
  if (const simtError_t status = check_stream(stream)) return status;
  return state.capture.id != 0 ? spoil_capture() : finish(*or_default(stream));
}

// Waiting for a captured event joins its capture. No other wait may cross a capture's edge.
simtError_t simtStreamWaitEvent(simtStream_t stream, simtEvent_t event, unsigned /*flags*/) {
  const std::lock_guard lock(state.mutex);
  if (const simtError_t status = check_stream(stream)) return status;
  if (event->capture != 0 && event->capture == state.capture.id) {
    state.capture.streams.insert(stream);
    return simtSuccess;
  }
  if (event->capture != 0 || capture_of(stream) != 0) return spoil_capture();
  return enqueue(stream, [recorded = *event] {
    while (!*recorded.is_done) {
      if (recorded.stream->work.empty() || !run_next(*recorded.stream)) return false;
    }
    return true;
  });
}

simtError_t simtEventCreateWithFlags(simtEvent_t* event, unsigned /*flags*/) {
  *event = new SimtEvent;
  return simtSuccess;
}

simtError_t simtEventRecord(simtEvent_t event, simtStream_t stream) {
  const std::lock_guard lock(state.mutex);
  if (const simtError_t status = check_stream(stream)) return status;
  const bool is_idle = or_default(stream)->work.empty();
  *event = {or_default(stream), std::make_shared<bool>(is_idle), capture_of(stream)};
  if (is_idle || event->capture != 0) return simtSuccess;
  return enqueue(stream, [is_done = event->is_done] { return *is_done = true; });
}

simtError_t simtEventQuery(simtEvent_t event) {
  const std::lock_guard lock(state.mutex);
  if (event->capture != 0 || forbids_unsafe_calls()) return spoil_capture();
  return *event->is_done ? simtSuccess : simtErrorNotReady;
}

simtError_t simtEventDestroy(simtEvent_t event) {
  delete event;
  return simtSuccess;
}

// ---- Graphs ----

simtError_t simtThreadExchangeStreamCaptureMode(simtStreamCaptureMode* mode) {
  std::swap(*mode, capture_mode);
  return simtSuccess;
}

simtError_t simtStreamIsCapturing(simtStream_t stream, simtStreamCaptureStatus* status) {
  unsigned long long id = 0;
  return simtStreamGetCaptureInfo(stream, status, &id);
}

// Asking about the default stream beside a capture fails, but spoils nothing.
simtError_t simtStreamGetCaptureInfo(simtStream_t stream, simtStreamCaptureStatus* status,
                                     unsigned long long* id) {
  const std::lock_guard lock(state.mutex);
  if (stream == nullptr && state.capture.id != 0) return simtErrorCapture;
  *id = capture_of(stream);
  *status = *id != 0 ? simtStreamCaptureStatusActive : simtStreamCaptureStatusNone;
  return check_stream(stream);
}

simtError_t simtStreamBeginCapture(simtStream_t stream, simtStreamCaptureMode /*mode*/) {
  const std::lock_guard lock(state.mutex);
  state.capture = {++state.captures_begun, {stream}, {}, false};
  return simtSuccess;
}

simtError_t simtStreamEndCapture(simtStream_t /*stream*/, simtGraph_t* graph) {
  const std::lock_guard lock(state.mutex);
  Capture ended = std::exchange(state.capture, {});
  *graph = ended.is_spoilt ? nullptr : new SimtGraph(std::move(ended.graph));
  return ended.is_spoilt ? simtErrorCapture : simtSuccess;
}

simtError_t simtGraphGetNodes(simtGraph_t graph, std::nullptr_t /*nodes*/, size_t* count) {
  *count = graph->work.size();
  return simtSuccess;
}

simtError_t simtGraphInstantiateWithFlags(simtGraphExec_t* exec, simtGraph_t graph, int /*flags*/) {
  *exec = new SimtGraph(*graph);
  return simtSuccess;
}

simtError_t simtGraphLaunch(simtGraphExec_t exec, simtStream_t stream) {
  return enqueue(stream, [graph = *exec] {
    return std::ranges::all_of(graph.work, [](const Work& work) { return work(); });
  });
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
