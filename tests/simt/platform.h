// The platform header of the shim. It stands in for the instruction wrappers of one chip, named by
// LOWBIT_SIMT_CHIP, and takes that vendor's matrix_core.h as it is.
#pragma once

#include <type_traits>

#include "kernels/formats/elements/fp8.h"
#include "kernels/gpu/common/grid.h"
#include "tests/simt/copies.h"
#include "tests/simt/instructions.h"
#include "tests/simt/runtime.h"

// A chip's number is its compute capability, times ten.
#if LOWBIT_SIMT_CHIP == 89
#define LOWBIT_GPU_NAME "cuda"
#else
#define LOWBIT_GPU_NAME "rocm"
#endif
#define LOWBIT_RUNTIME(name) simt##name
#define LOWBIT_DEVICE inline
#define LOWBIT_SHARED static

namespace lowbit::gpu {

constexpr int kChip = LOWBIT_SIMT_CHIP;
constexpr int kWave = kChip == 94 ? 64 : 32;
constexpr int kMajorAttribute = kChip / 10;
constexpr int kMinorAttribute = kChip % 10;
constexpr int kWaveAttribute = kWave;
constexpr bool kMultipliesE4m3 = kChip == 89;
constexpr bool kMultipliesE4m3Fnuz = kChip == 94;
constexpr bool kCopiesAsynchronously = kChip == 89;
constexpr int kMostArgumentBytes = 4000;

// The kernels that use no matrix core are compiled once for all the chips, so these are defined in
// chip.cpp.
extern const bool kWidensE4m3;
extern const bool kWidensE4m3Fnuz;
extern const bool kRoundsE4m3;
extern const int kLaunchedWave;
extern const int kSharedBytesLimit;

using simt::commit_copies;
using simt::copy_async;
using simt::load_matrices;
using simt::shuffle;
using simt::thread_index;

inline void barrier(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
  simt::barrier(file, line);
}

inline void wave_barrier(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
  simt::wave_barrier(file, line);
}

inline void device_fence() {}

struct __attribute__((aligned(8), may_alias)) TwoWords {
  uint32_t x, y;
};

struct __attribute__((aligned(16), may_alias)) FourWords {
  uint32_t x, y, z, w;
};

inline uint8_t* dynamic_shared() { return simt::dynamic_shared(); }

// A GPU faults on a misaligned access, where this processor might not.
template <class T>
T load_input(const void* from) {
  if (reinterpret_cast<uintptr_t>(from) % sizeof(T) != 0) __builtin_trap();
  return load<T>(from);
}

template <class T>
void store_output(void* to, T value) {
  if (reinterpret_cast<uintptr_t>(to) % sizeof(T) != 0) __builtin_trap();
  store(to, value);
}

inline float look_up(const float* table, uint32_t offsets, int byte) {
  if (reinterpret_cast<uintptr_t>(table) % 256 != 0) __builtin_trap();
  return load_aligned<float>(reinterpret_cast<const uint8_t*>(table) +
                             uint8_t(offsets >> 8 * byte));
}

template <int Pending>
void wait_for_copies() {
  simt::wait_for_copies(Pending);
}

// No thread is interrupted between barriers.
using Atomic = uint64_t;
inline Atomic atomic_add(Atomic* word, Atomic value) { return (*word += value) - value; }
inline void atomic_min(Atomic* word, Atomic value) { *word = min(*word, value); }
inline Atomic atomic_swap_if(Atomic* word, Atomic expected, Atomic value) {
  const Atomic found = *word;
  if (found == expected) *word = value;
  return found;
}

inline uint32_t funnel(uint32_t low, uint32_t high, uint32_t shift) {
  return uint32_t((uint64_t{high} << 32 | low) >> shift % 32);
}

inline uint32_t pick_bytes(uint32_t low, uint32_t high, uint32_t picks) {
  const uint64_t both = uint64_t{high} << 32 | low;
  const auto picked = [=](int i) { return uint32_t{uint8_t(both >> (picks >> 4 * i & 7) * 8)}; };
  return picked(0) | picked(1) << 8 | picked(2) << 16 | picked(3) << 24;
}

inline uint32_t pick_of_sixteen(const uint32_t (&table)[4], uint32_t word, int half) {
  uint32_t picked = 0;
  for (int i = 0; i < 4; ++i) {
    picked |= uint32_t{reinterpret_cast<const uint8_t*>(table)[word >> (16 * half + 4 * i) & 15]}
              << 8 * i;
  }
  return picked;
}

inline uint32_t and_or(uint32_t word, uint32_t mask, uint32_t bits) { return (word & mask) | bits; }

inline int dot_bytes(uint32_t a, uint32_t b, int sum) {
  for (int shift = 0; shift < 32; shift += 8) sum += int8_t(a >> shift) * int8_t(b >> shift);
  return sum;
}

inline int clamp_sum(uint32_t a, int b, int most) { return clamp(int(a + b), 0, most); }

// -0 is less than +0, as on a GPU.
inline float min_or_nan(float a, float b) {
  return a == b ? float_of(bits_of(a) | bits_of(b)) : is_nan(a) ? a : min(a, b);
}
inline float max_or_nan(float a, float b) { return -min_or_nan(-a, -b); }
inline float min_number(float a, float b) {
  return is_nan(a) ? b : is_nan(b) ? a : min_or_nan(a, b);
}
inline float max_number(float a, float b) { return -min_number(-a, -b); }

template <DType Type>
uint32_t round_pair(float low, float high) {
  if constexpr (Type == DType::kF16) return to_f16(low) | uint32_t{to_f16(high)} << 16;
  return to_bf16(low) | uint32_t{to_bf16(high)} << 16;
}

inline float f16_in_pair(uint32_t pair, int half) { return from_f16(uint16_t(pair >> 16 * half)); }

inline uint32_t widen_native_fp8(uint16_t codes) {
  const Fp8Type type = fp8_type(kWidensE4m3 ? Elements::kE4m3 : Elements::kE4m3Fnuz);
  return round_pair<DType::kF16>(from_fp8(type, uint8_t(codes)), from_fp8(type, codes >> 8));
}

inline uint16_t round_e4m3_pair(float low, float high) {
  constexpr Fp8Type kType = fp8_type(Elements::kE4m3);
  return uint16_t(to_fp8(kType, low) | to_fp8(kType, high) << 8);
}

template <DType Type>
uint32_t fma_pairs(uint32_t a, uint32_t b, uint32_t c) {
  const auto half = [](uint32_t pair, int i) {
    return load_float(Type, reinterpret_cast<const uint8_t*>(&pair), i);
  };
  uint32_t d = 0;
  for (int i = 0; i < 2; ++i) {
    store_float(Type, reinterpret_cast<uint8_t*>(&d), i, half(a, i) * half(b, i) + half(c, i));
  }
  return d;
}

#define LOWBIT_INSTRUCTION(name, layout, element)                                        \
  inline void name(float* d, const uint32_t* a, const uint32_t* b) {                     \
    static const simt::Instruction instruction = {simt::layout, simt::Element::element}; \
    simt::run_together(instruction, {d, a, b});                                          \
  }
LOWBIT_INSTRUCTION(mma_m16n8k16_f16, kMmaM16n8k16, kF16)
LOWBIT_INSTRUCTION(mma_m16n8k16_bf16, kMmaM16n8k16, kBF16)
LOWBIT_INSTRUCTION(mma_m16n8k32_e4m3, kMmaM16n8k32, kE4m3)
LOWBIT_INSTRUCTION(mfma_16x16x16_f16, kMfma16x16x16, kF16)
LOWBIT_INSTRUCTION(mfma_16x16x16_bf16, kMfma16x16x16, kBF16)
LOWBIT_INSTRUCTION(mfma_16x16x32_fp8, kMfma16x16x32, kE4m3Fnuz)
LOWBIT_INSTRUCTION(mfma_32x32x16_fp8, kMfma32x32x16, kE4m3Fnuz)
LOWBIT_INSTRUCTION(wmma_16x16x16_f16, kWmma16x16x16, kF16)
LOWBIT_INSTRUCTION(wmma_16x16x16_bf16, kWmma16x16x16, kBF16)

template <class Body>
simtError_t enqueue(const Body& body, const Grid& grid, void* stream) {
  if (grid.shared_bytes > min(Body::kMostSharedBytes, kSharedBytesLimit)) {
    return simtErrorMemoryAllocation;
  }
  const auto thread = [=](int block) {
    simt::reserve_shared(grid.shared_bytes);
    body(grid.first_block + block);
  };
  return simtLaunch(thread, grid.blocks, grid.threads, kLaunchedWave,
                    static_cast<simtStream_t>(stream));
}

}  // namespace lowbit::gpu

#if LOWBIT_SIMT_CHIP == 89
#include "kernels/gpu/cuda/matrix_core.h"
#else
#include "kernels/gpu/rocm/matrix_core.h"
#endif
