// A stand-in for the part of CUDA's and HIP's runtime that lowbit and its checks call, on the CPU.
//
// Work waits in its stream until somebody synchronizes, so a call that ignores its stream, or reads
// a result too early, goes wrong. While a stream is being captured, whatever a real runtime would
// forbid is an error.
#pragma once

#include <cstddef>
#include <functional>

// NOLINTBEGIN(readability-identifier-naming): these are the vendors' names, with another prefix
enum simtError_t { simtSuccess, simtErrorMemoryAllocation, simtErrorCapture, simtErrorDivergence };
enum simtMemcpyKind { simtMemcpyDefault };
enum simtStreamCaptureMode { simtStreamCaptureModeGlobal };
using simtStream_t = struct SimtStream*;
using simtGraph_t = struct SimtStream*;
using simtGraphExec_t = struct SimtStream*;

#pragma GCC visibility push(default)

const char* simtGetErrorString(simtError_t error);
simtError_t simtGetLastError();
simtError_t simtGetDeviceCount(int* count);
simtError_t simtGetDevice(int* index);
simtError_t simtSetDevice(int index);
// An attribute is its own value.
simtError_t simtDeviceGetAttribute(int* value, int attribute, int index);

simtError_t simtMalloc(void** memory, size_t bytes);
simtError_t simtFree(void* memory);
simtError_t simtMallocAsync(void** memory, size_t bytes, simtStream_t stream);
simtError_t simtFreeAsync(void* memory, simtStream_t stream);
simtError_t simtMemsetAsync(void* memory, int byte, size_t bytes, simtStream_t stream);
simtError_t simtMemcpyAsync(void* to, const void* from, size_t bytes, simtMemcpyKind kind,
                            simtStream_t stream);

simtError_t simtStreamCreate(simtStream_t* stream);
simtError_t simtStreamDestroy(simtStream_t stream);
simtError_t simtStreamSynchronize(simtStream_t stream);
simtError_t simtStreamBeginCapture(simtStream_t stream, simtStreamCaptureMode mode);
simtError_t simtStreamEndCapture(simtStream_t stream, simtGraph_t* graph);
simtError_t simtGraphInstantiateWithFlags(simtGraphExec_t* exec, simtGraph_t graph, int flags);
simtError_t simtGraphLaunch(simtGraphExec_t exec, simtStream_t stream);
simtError_t simtGraphDestroy(simtGraph_t graph);
simtError_t simtGraphExecDestroy(simtGraphExec_t exec);

// thread(block) is run by every thread of every block.
simtError_t simtLaunch(const std::function<void(int)>& thread, int blocks, int threads, int wave,
                       simtStream_t stream);

#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming)
