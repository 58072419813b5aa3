// A stand-in for the part of CUDA's and HIP's runtime that lowbit and its checks call, on the CPU.
//
// Work waits in its stream until somebody synchronizes, so a call that ignores its stream, or reads
// a result too early, goes wrong. Memory is overwritten as it is freed. While a stream is being
// captured, whatever a real runtime would forbid is an error, and spoils the capture. Contexts
// behave as CUDA 12's do.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

// NOLINTBEGIN(readability-identifier-naming): these are the vendors' names, with another prefix
enum simtError_t {
  simtSuccess,
  simtErrorMemoryAllocation,
  simtErrorCapture,
  simtErrorDivergence,
  simtErrorInvalidValue,
  simtErrorNotReady,
  simtErrorNotSupported,
  simtErrorDevicesUnavailable,
};
enum simtMemcpyKind { simtMemcpyDefault };
enum simtStreamCaptureMode { simtStreamCaptureModeGlobal, simtStreamCaptureModeRelaxed };
enum simtStreamCaptureStatus { simtStreamCaptureStatusNone, simtStreamCaptureStatusActive };
enum simtMemAllocationType { simtMemAllocationTypePinned = 1 };
enum simtMemLocationType { simtMemLocationTypeDevice = 1 };
enum simtMemPoolAttr { simtMemPoolAttrReleaseThreshold, simtMemPoolAttrUsedMemCurrent };
enum { simtEnableDefault = 0, simtEventDisableTiming = 2 };
using simtStream_t = struct SimtStream*;
using simtEvent_t = struct SimtEvent*;
using simtGraph_t = struct SimtGraph*;
using simtGraphExec_t = struct SimtGraph*;
using simtMemPool_t = struct SimtPool*;

struct simtMemPoolProps {
  simtMemAllocationType allocType;
  struct {
    simtMemLocationType type;
    int id;
  } location;
};

// What tests may see and set. No vendor has the like.
struct SimtProbe {
  int64_t allocations;   // that have not been freed, nor queued to be
  int64_t last_bytes;    // that the latest allocation asked for
  int64_t pool_growths;  // times that a pool had to ask the system for memory
  int64_t device_waits;  // times that the host waited for every stream
  int64_t misuses;       // calls with a destroyed stream, or with memory that was not allocated
  int64_t contexts;      // a bit for each device that has one
  int64_t busy_devices;  // set a device's bit, and it cannot be selected
  int64_t lacks_pools;   // set it, and no pool can be made
};

#pragma GCC visibility push(default)

// With C's linkage, for the tests in Python.
extern "C" {

SimtProbe* simtProbe();

const char* simtGetErrorString(simtError_t error);
simtError_t simtGetLastError();
simtError_t simtGetDeviceCount(int* count);
simtError_t simtGetDevice(int* index);
simtError_t simtSetDevice(int index);
// An attribute is its own value.
simtError_t simtDeviceGetAttribute(int* value, int attribute, int index);
simtError_t simtDeviceSynchronize();
// It has cuCtxGetCurrent and cuCtxSetCurrent.
simtError_t simtGetDriverEntryPointByVersion(const char* name, void** function, unsigned version,
                                             unsigned long long flags, void* result);

simtError_t simtMalloc(void** memory, size_t bytes);
simtError_t simtFree(void* memory);
simtError_t simtMemPoolCreate(simtMemPool_t* pool, const simtMemPoolProps* properties);
simtError_t simtMemPoolGetAttribute(simtMemPool_t pool, simtMemPoolAttr attribute, void* value);
simtError_t simtMemPoolSetAttribute(simtMemPool_t pool, simtMemPoolAttr attribute, void* value);
simtError_t simtMemPoolDestroy(simtMemPool_t pool);
simtError_t simtMallocFromPoolAsync(void** memory, size_t bytes, simtMemPool_t pool,
                                    simtStream_t stream);
simtError_t simtFreeAsync(void* memory, simtStream_t stream);
simtError_t simtMemsetAsync(void* memory, int byte, size_t bytes, simtStream_t stream);
simtError_t simtMemcpyAsync(void* to, const void* from, size_t bytes, simtMemcpyKind kind,
                            simtStream_t stream);

simtError_t simtStreamCreate(simtStream_t* stream);
simtError_t simtStreamDestroy(simtStream_t stream);
simtError_t simtStreamSynchronize(simtStream_t stream);
simtError_t simtStreamWaitEvent(simtStream_t stream, simtEvent_t event, unsigned flags);

simtError_t simtEventCreateWithFlags(simtEvent_t* event, unsigned flags);
simtError_t simtEventRecord(simtEvent_t event, simtStream_t stream);
simtError_t simtEventQuery(simtEvent_t event);
simtError_t simtEventDestroy(simtEvent_t event);

simtError_t simtThreadExchangeStreamCaptureMode(simtStreamCaptureMode* mode);
simtError_t simtStreamIsCapturing(simtStream_t stream, simtStreamCaptureStatus* status);
simtError_t simtStreamGetCaptureInfo(simtStream_t stream, simtStreamCaptureStatus* status,
                                     unsigned long long* id);
simtError_t simtStreamBeginCapture(simtStream_t stream, simtStreamCaptureMode mode);
simtError_t simtStreamEndCapture(simtStream_t stream, simtGraph_t* graph);
// It only counts them.
simtError_t simtGraphGetNodes(simtGraph_t graph, std::nullptr_t nodes, size_t* count);
// A graph's allocations keep their addresses, as with the flag AutoFreeOnLaunch.
simtError_t simtGraphInstantiateWithFlags(simtGraphExec_t* exec, simtGraph_t graph, int flags);
simtError_t simtGraphLaunch(simtGraphExec_t exec, simtStream_t stream);
simtError_t simtGraphDestroy(simtGraph_t graph);
simtError_t simtGraphExecDestroy(simtGraphExec_t exec);

}  // extern "C"

// thread(block) is run by every thread of every block.
simtError_t simtLaunch(const std::function<void(int)>& thread, int blocks, int threads, int wave,
                       simtStream_t stream);

#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming)
