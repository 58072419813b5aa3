// ROCm's names for what the shared kernels need, one small wrapper for each instruction.
// common/device.h says what each does.
//
// It uses the compiler's builtins and only the host half of HIP's headers, so that any ROCm's
// clang, or a distribution's, builds it with no device libraries.
#pragma once

#include <hip/hip_runtime_api.h>

#include <cstdlib>  // clang's own <new> for HIP calls malloc, and does not declare it

#include "kernels/formats/elements/dtype.h"
#include "kernels/gpu/common/grid.h"

#define LOWBIT_GPU_NAME "rocm"
#define LOWBIT_RUNTIME(name) hip##name
#define LOWBIT_DEVICE __attribute__((device, always_inline)) inline
#define LOWBIT_SHARED __attribute__((shared))

namespace lowbit::gpu {

#ifdef __GFX11__
constexpr int kWave = 32;
#else
constexpr int kWave = 64;
#endif
constexpr auto kMajorAttribute = hipDeviceAttributeComputeCapabilityMajor;
constexpr auto kMinorAttribute = hipDeviceAttributeComputeCapabilityMinor;
constexpr auto kWaveAttribute = hipDeviceAttributeWarpSize;

// One instruction serves both FP8 types; which it means depends on the chip.
#ifdef __gfx942__
constexpr bool kMultipliesE4m3Fnuz = true;
#else
constexpr bool kMultipliesE4m3Fnuz = false;
#endif
#ifdef __gfx950__
constexpr bool kMultipliesE4m3 = true;
#else
constexpr bool kMultipliesE4m3 = false;
#endif
constexpr bool kWidensE4m3 = kMultipliesE4m3;
constexpr bool kWidensE4m3Fnuz = kMultipliesE4m3Fnuz;
constexpr bool kRoundsE4m3 = false;
constexpr bool kCopiesAsynchronously = false;
constexpr int kMostArgumentBytes = 4000;

template <class T, int Count>
using Vector = T __attribute__((ext_vector_type(Count)));

template <class To, class From>
LOWBIT_DEVICE To as(const From& from) {
  return __builtin_bit_cast(To, from);
}

// Threads

LOWBIT_DEVICE int thread_index() { return int(__builtin_amdgcn_workitem_id_x()); }

// The fences are for shared memory alone, so that loads from global memory stay in flight.
LOWBIT_DEVICE void barrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup", "local");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup", "local");
}

LOWBIT_DEVICE void wave_barrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

LOWBIT_DEVICE void device_fence() { __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "agent"); }

LOWBIT_DEVICE uint32_t shuffle(uint32_t own, int lane) {
  return __builtin_amdgcn_ds_bpermute(4 * ((thread_index() & (kWave - 32)) | lane), int(own));
}

// Memory

using TwoWords __attribute__((may_alias)) = Vector<uint32_t, 2>;
using FourWords __attribute__((may_alias)) = Vector<uint32_t, 4>;

LOWBIT_DEVICE uint8_t* dynamic_shared() {
  extern LOWBIT_SHARED FourWords start[];
  return reinterpret_cast<uint8_t*>(start);
}

template <class T>
LOWBIT_DEVICE T load_input(const void* from) {
  return *(const __attribute__((address_space(1))) T*)from;
}

template <class T>
LOWBIT_DEVICE void store_output(void* to, T value) {
  *(__attribute__((address_space(1))) T*)to = value;
}

LOWBIT_DEVICE float look_up(const float* table, uint32_t offsets, int byte) {
  return load_aligned<float>(reinterpret_cast<const uint8_t*>(table) +
                             uint8_t(offsets >> 8 * byte));
}

// These are only named, in code that kCopiesAsynchronously and kRoundsE4m3 leave out.
__attribute__((device)) void copy_async(void* shared, const void* global, bool present);
__attribute__((device)) void commit_copies();
template <int Pending>
__attribute__((device)) void wait_for_copies();
__attribute__((device)) uint16_t round_e4m3_pair(float low, float high);

using Atomic = unsigned long long;
LOWBIT_DEVICE Atomic atomic_add(Atomic* word, Atomic value) {
  return __atomic_fetch_add(word, value, __ATOMIC_RELAXED);
}
LOWBIT_DEVICE void atomic_min(Atomic* word, Atomic value) {
  __atomic_fetch_min(word, value, __ATOMIC_RELAXED);
}
LOWBIT_DEVICE Atomic atomic_swap_if(Atomic* word, Atomic expected, Atomic value) {
  __atomic_compare_exchange_n(word, &expected, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  return expected;
}

// Bits

LOWBIT_DEVICE uint32_t funnel(uint32_t low, uint32_t high, uint32_t shift) {
  return __builtin_amdgcn_alignbit(high, low, shift);
}

// Here a pick is a byte, so the four low hex digits are spread out, with anything above each.
LOWBIT_DEVICE uint32_t spread_picks(uint32_t picks) {
  const uint32_t pairs = (picks & 0xFFU) | (picks & 0xFF00U) << 8;
  return pairs | pairs << 4;
}

LOWBIT_DEVICE uint32_t pick_bytes(uint32_t low, uint32_t high, uint32_t picks) {
  return __builtin_amdgcn_perm(high, low, spread_picks(picks) & 0x07070707U);
}

LOWBIT_DEVICE uint32_t pick_of_sixteen(const uint32_t (&table)[4], uint32_t word, int half) {
  const uint32_t picks = word >> 16 * half;
  return __builtin_amdgcn_perm(pick_bytes(table[2], table[3], picks),
                               pick_bytes(table[0], table[1], picks),
                               (spread_picks(picks) >> 1 & 0x04040404U) | 0x03020100U);
}

LOWBIT_DEVICE uint32_t and_or(uint32_t word, uint32_t mask, uint32_t bits) {
  return (word & mask) | bits;
}

LOWBIT_DEVICE int dot_bytes(uint32_t a, uint32_t b, int sum) {
#ifdef __GFX11__
  return __builtin_amdgcn_sudot4(true, int(a), true, int(b), sum, false);
#else
  return __builtin_amdgcn_sdot4(int(a), int(b), sum, false);
#endif
}

LOWBIT_DEVICE int clamp_sum(uint32_t a, int b, int most) { return clamp(int(a + b), 0, most); }

// Floats

LOWBIT_DEVICE float min_number(float a, float b) { return __builtin_fminf(a, b); }
LOWBIT_DEVICE float max_number(float a, float b) { return __builtin_fmaxf(a, b); }
LOWBIT_DEVICE float min_or_nan(float a, float b) {
  return __builtin_isunordered(a, b) ? kNaN : min_number(a, b);
}
LOWBIT_DEVICE float max_or_nan(float a, float b) {
  return __builtin_isunordered(a, b) ? kNaN : max_number(a, b);
}

template <DType Type>
LOWBIT_DEVICE uint32_t round_pair(float low, float high) {
  if constexpr (Type == DType::kF16) return to_f16(low) | uint32_t{to_f16(high)} << 16;
  return to_bf16(low) | uint32_t{to_bf16(high)} << 16;
}

LOWBIT_DEVICE float f16_in_pair(uint32_t pair, int half) {
  return as<Vector<_Float16, 2>>(pair)[half];
}

LOWBIT_DEVICE uint32_t widen_native_fp8([[maybe_unused]] uint16_t codes) {
#if defined(__gfx942__) || defined(__gfx950__)
  const auto two = __builtin_amdgcn_cvt_pk_f32_fp8(codes, false);
  return as<uint32_t>(__builtin_amdgcn_cvt_pkrtz(two[0], two[1]));
#else
  __builtin_unreachable();
#endif
}

// bf16 has no such instruction, and here its result is cut rather than rounded.
template <DType Type>
LOWBIT_DEVICE uint32_t fma_pairs(uint32_t a, uint32_t b, uint32_t c) {
  if constexpr (Type == DType::kF16) {
#pragma clang fp contract(fast)
    using Pair = Vector<_Float16, 2>;
    return as<uint32_t>(as<Pair>(a) * as<Pair>(b) + as<Pair>(c));
  } else {
    constexpr uint32_t kHigh = 0xFFFF0000U;
    const float low = __builtin_fmaf(float_of(a << 16), float_of(b << 16), float_of(c << 16));
    const float high =
        __builtin_fmaf(float_of(a & kHigh), float_of(b & kHigh), float_of(c & kHigh));
    return (bits_of(high) & kHigh) | bits_of(low) >> 16;
  }
}

#define LOWBIT_MATRIX_OP(name, builtin, sums, words, Operand, ...)                                 \
  LOWBIT_DEVICE void name(float(&d)[sums], const uint32_t(&a)[words], const uint32_t(&b)[words]) { \
    const auto result = __builtin_amdgcn_##builtin(                                                \
        as<Operand>(a), as<Operand>(b), as<Vector<float, sums>>(d) __VA_OPT__(, ) __VA_ARGS__);    \
    for (int i = 0; i < (sums); ++i) d[i] = result[i];                                             \
  }
using Halves4 = Vector<_Float16, 4>;
using Shorts4 = Vector<short, 4>;
using Halves16 = Vector<_Float16, 16>;
using Shorts16 = Vector<short, 16>;
LOWBIT_MATRIX_OP(mfma_16x16x16_f16, mfma_f32_16x16x16f16, 4, 2, Halves4, 0, 0, 0)
LOWBIT_MATRIX_OP(mfma_16x16x16_bf16, mfma_f32_16x16x16bf16_1k, 4, 2, Shorts4, 0, 0, 0)
LOWBIT_MATRIX_OP(mfma_16x16x32_fp8, mfma_f32_16x16x32_fp8_fp8, 4, 2, long, 0, 0, 0)
LOWBIT_MATRIX_OP(mfma_32x32x16_fp8, mfma_f32_32x32x16_fp8_fp8, 16, 2, long, 0, 0, 0)
LOWBIT_MATRIX_OP(wmma_16x16x16_f16, wmma_f32_16x16x16_f16_w32, 8, 8, Halves16)
LOWBIT_MATRIX_OP(wmma_16x16x16_bf16, wmma_f32_16x16x16_bf16_w32, 8, 8, Shorts16)

// The body is read where the launch put it. Named as a parameter, it would be copied to private
// memory as soon as it indexed its own arrays.
template <class Body>
__attribute__((global, amdgpu_flat_work_group_size(1, Body::threads(kWave)))) void kernel(
    Body /*body*/, int64_t first_block) {
  const auto* body = (const Body*)__builtin_amdgcn_kernarg_segment_ptr();
  (*body)(first_block + __builtin_amdgcn_workgroup_id_x());
}

template <class Body>
hipError_t enqueue(const Body& body, const Grid& grid, void* stream) {
  void* arguments[] = {const_cast<Body*>(&body), const_cast<int64_t*>(&grid.first_block)};
  return hipLaunchKernel(reinterpret_cast<const void*>(kernel<Body>), dim3(grid.blocks),
                         dim3(grid.threads), arguments, grid.shared_bytes,
                         static_cast<hipStream_t>(stream));
}

}  // namespace lowbit::gpu

#include "kernels/gpu/rocm/matrix_core.h"
