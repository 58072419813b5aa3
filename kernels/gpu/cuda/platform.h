// CUDA's names for what the shared kernels need, one small wrapper for each instruction.
// common/device.h says what each does.
#pragma once

#include <cuda_runtime.h>

#include "kernels/formats/elements/dtype.h"
#include "kernels/gpu/common/grid.h"

#define LOWBIT_GPU_NAME "cuda"
#define LOWBIT_RUNTIME(name) cuda##name
#define LOWBIT_DEVICE __device__ __forceinline__
#define LOWBIT_SHARED __shared__

namespace lowbit::gpu {

constexpr int kWave = 32;
constexpr auto kMajorAttribute = cudaDevAttrComputeCapabilityMajor;
constexpr auto kMinorAttribute = cudaDevAttrComputeCapabilityMinor;
constexpr auto kWaveAttribute = cudaDevAttrWarpSize;

#if __CUDA_ARCH__ >= 890
constexpr bool kMultipliesE4m3 = true;
#else
constexpr bool kMultipliesE4m3 = false;
#endif
constexpr bool kWidensE4m3 = kMultipliesE4m3;
constexpr bool kWidensE4m3Fnuz = false;
constexpr bool kRoundsE4m3 = kMultipliesE4m3;
constexpr bool kCopiesAsynchronously = true;
constexpr int kMostArgumentBytes = 16 << 10;  // half of what it may have, since all are copied

// Threads

LOWBIT_DEVICE int thread_index() {
  __builtin_assume(threadIdx.x < 256);  // which spares signed divisions their corrections
  return int(threadIdx.x);
}
LOWBIT_DEVICE void barrier() { __syncthreads(); }
LOWBIT_DEVICE void wave_barrier() { __syncwarp(); }
LOWBIT_DEVICE void device_fence() { __threadfence(); }
LOWBIT_DEVICE uint32_t shuffle(uint32_t own, int lane) { return __shfl_sync(~0U, own, lane); }

// Memory

using TwoWords = uint2;
using FourWords = uint4;

LOWBIT_DEVICE uint8_t* dynamic_shared() {
  extern __shared__ uint4 start[];
  return reinterpret_cast<uint8_t*>(start);
}

template <class T>
LOWBIT_DEVICE T load_input(const void* from) {
  return __ldg(static_cast<const T*>(from));
}

template <class T>
LOWBIT_DEVICE void store_output(void* to, T value) {
  __builtin_assume(__isGlobal(to));
  *static_cast<T*>(to) = value;
}

// Taking the offset out of its word and adding it to the table's address is one instruction.
LOWBIT_DEVICE float look_up(const float* table, uint32_t offsets, int byte) {
  const auto start = uint32_t(__cvta_generic_to_shared(table));
  return *static_cast<const float*>(
      __cvta_shared_to_generic(__byte_perm(offsets, start, 0x7650 + byte)));
}

LOWBIT_DEVICE void copy_async(void* shared, const void* global, bool present) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(
                   uint32_t(__cvta_generic_to_shared(shared))),
               "l"(global), "r"(present ? 16 : 0)
               : "memory");
}
LOWBIT_DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int Pending>
LOWBIT_DEVICE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

// Lanes 8i to 8i + 7 name the rows of matrix i, of 16 bytes each. Lane 4g + t gets word t of row g.
LOWBIT_DEVICE void load_matrices(uint32_t (&words)[4], const void* shared_row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(uint32_t(__cvta_generic_to_shared(shared_row)))
               : "memory");
}

using Atomic = unsigned long long;
LOWBIT_DEVICE Atomic atomic_add(Atomic* word, Atomic value) { return atomicAdd(word, value); }
LOWBIT_DEVICE void atomic_min(Atomic* word, Atomic value) { atomicMin(word, value); }
LOWBIT_DEVICE Atomic atomic_swap_if(Atomic* word, Atomic expected, Atomic value) {
  return atomicCAS(word, expected, value);
}

// Bits

LOWBIT_DEVICE uint32_t funnel(uint32_t low, uint32_t high, uint32_t shift) {
  return __funnelshift_r(low, high, shift);
}

LOWBIT_DEVICE uint32_t pick_bytes(uint32_t low, uint32_t high, uint32_t picks) {
  return __byte_perm(low, high, picks);
}

// Left to itself, the compiler spends two instructions on two constants.
LOWBIT_DEVICE uint32_t and_or(uint32_t word, uint32_t mask, uint32_t bits) {
  asm("lop3.b32 %0, %0, %1, %2, 0xEA;" : "+r"(word) : "r"(mask), "r"(bits));
  return word;
}

// A pick's top bit would ask for a sign, so it chooses between the table's halves instead.
LOWBIT_DEVICE uint32_t pick_of_sixteen(const uint32_t (&table)[4], uint32_t word, int half) {
  const auto pick = [half](uint32_t low, uint32_t high, uint32_t picks) {
    asm("prmt.b32 %0, %0, %1, %2;" : "+r"(low) : "r"(high), "r"(picks >> 16 * half));
    return low;
  };
  const uint32_t within = word & 0x77777777U;
  return pick(pick(table[0], table[1], within), pick(table[2], table[3], within),
              and_or(word >> 1, 0x44444444U, 0x32103210U));
}

LOWBIT_DEVICE int dot_bytes(uint32_t a, uint32_t b, int sum) { return __dp4a(int(a), int(b), sum); }

LOWBIT_DEVICE int clamp_sum(uint32_t a, int b, int most) {
  return __viaddmin_s32_relu(int(a), b, most);
}

// Floats

LOWBIT_DEVICE float min_number(float a, float b) { return fminf(a, b); }
LOWBIT_DEVICE float max_number(float a, float b) { return fmaxf(a, b); }
LOWBIT_DEVICE float min_or_nan(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
LOWBIT_DEVICE float max_or_nan(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

template <DType Type>
LOWBIT_DEVICE uint32_t round_pair(float low, float high) {
  uint32_t pair;
  if constexpr (Type == DType::kF16) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

// Named as halves of a register, they need no shift.
LOWBIT_DEVICE float f16_in_pair(uint32_t pair, int half) {
  uint16_t low, high;
  asm("mov.b32 {%0, %1}, %2;" : "=h"(low), "=h"(high) : "r"(pair));
  return from_f16(half == 0 ? low : high);
}

LOWBIT_DEVICE uint32_t widen_native_fp8(uint16_t codes) {
  uint32_t pair;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(codes));
  return pair;
}
LOWBIT_DEVICE uint16_t round_e4m3_pair(float low, float high) {
  uint16_t codes;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(codes) : "f"(high), "f"(low));
  return codes;
}

template <DType Type>
LOWBIT_DEVICE uint32_t fma_pairs(uint32_t a, uint32_t b, uint32_t c) {
  uint32_t d;
  if constexpr (Type == DType::kF16) {
    asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(d) : "r"(a), "r"(b), "r"(c));
  } else {
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(d) : "r"(a), "r"(b), "r"(c));
  }
  return d;
}

#define LOWBIT_MMA(name, instruction)                                               \
  LOWBIT_DEVICE void name(float* d, const uint32_t(&a)[4], const uint32_t(&b)[2]) { \
    asm("mma.sync.aligned." instruction                                             \
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"          \
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                            \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));        \
  }
LOWBIT_MMA(mma_m16n8k16_f16, "m16n8k16.row.col.f32.f16.f16.f32")
LOWBIT_MMA(mma_m16n8k16_bf16, "m16n8k16.row.col.f32.bf16.bf16.f32")
LOWBIT_MMA(mma_m16n8k32_e4m3, "m16n8k32.row.col.f32.e4m3.e4m3.f32")

// __grid_constant__ lets the body index its own arrays where they lie, with no private copy.
template <class Body>
__global__ void __launch_bounds__(Body::threads(kWave), Body::kResidentBlocks)
    kernel(const __grid_constant__ Body body, int64_t first_block) {
  body(first_block + blockIdx.x);
}

template <class Body>
cudaError_t enqueue(const Body& body, const Grid& grid, void* stream) {
  // Without asking, a block has 48 KB, less its static memory. The request is the device's.
  constexpr int kMostStaticBytes = 8 << 10;
  if (grid.shared_bytes > (48 << 10) - kMostStaticBytes) {
    const cudaError_t status = cudaFuncSetAttribute(
        kernel<Body>, cudaFuncAttributeMaxDynamicSharedMemorySize, Body::kMostSharedBytes);
    if (status != cudaSuccess) return status;
  }
  void* arguments[] = {const_cast<Body*>(&body), const_cast<int64_t*>(&grid.first_block)};
  return cudaLaunchKernel(kernel<Body>, dim3(grid.blocks), dim3(grid.threads), arguments,
                          grid.shared_bytes, static_cast<cudaStream_t>(stream));
}

}  // namespace lowbit::gpu

#include "kernels/gpu/cuda/matrix_core.h"
