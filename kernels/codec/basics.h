// Small helpers for code that is compiled once per instruction set.
#pragma once

#include <cstdint>
#include <cstring>

// A function that files built with different ISA flags share must never be emitted on its own: the
// linker could keep the AVX2 copy and hand it to baseline code. The same goes for std::min and its
// kin, hence the twins below. tests/check_symbols.sh holds the build to this.
#define LOWBIT_INLINE inline __attribute__((always_inline))

// For a loop whose every turn must be spelled out, to keep arrays in registers.
#define LOWBIT_UNROLL _Pragma("GCC unroll 16")

namespace lowbit {

template <class T>
LOWBIT_INLINE T load(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
LOWBIT_INLINE void store(void* to, T value) {
  std::memcpy(to, &value, sizeof value);
}

LOWBIT_INLINE uint32_t bits_of(float value) { return __builtin_bit_cast(uint32_t, value); }
LOWBIT_INLINE float float_of(uint32_t bits) { return __builtin_bit_cast(float, bits); }

// Both give `b` on a tie or a NaN, as x86's vector instructions do.
template <class T>
LOWBIT_INLINE constexpr T min(T a, T b) {
  return a < b ? a : b;
}
template <class T>
LOWBIT_INLINE constexpr T max(T a, T b) {
  return a > b ? a : b;
}

// NaN becomes `low`.
template <class T>
LOWBIT_INLINE constexpr T clamp(T value, T low, T high) {
  return min(max(value, low), high);
}

LOWBIT_INLINE constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
LOWBIT_INLINE constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

// Where one of `parts` nearly equal parts of `total` starts.
LOWBIT_INLINE constexpr int64_t part_start(int64_t total, int64_t parts, int64_t part) {
  return total / parts * part + total % parts * part / parts;
}

LOWBIT_INLINE float abs(float value) { return __builtin_fabsf(value); }
LOWBIT_INLINE float round_even(float value) { return __builtin_rintf(value); }
LOWBIT_INLINE bool is_nan(float value) { return __builtin_isnan(value) != 0; }
LOWBIT_INLINE bool is_finite(float value) { return __builtin_isfinite(value) != 0; }

constexpr float kInfinity = __builtin_inff();
constexpr float kNaN = __builtin_nanf("");
constexpr float kLargestFloat = 0x1.fffffep127F;
constexpr float kSmallestNormal = 0x1p-126F;
constexpr uint32_t kFloatSign = 0x80000000U;
constexpr int kFloatFractionBits = 23;

}  // namespace lowbit
