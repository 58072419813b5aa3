// The vector vocabulary of the instruction set that this file is being compiled for.
#pragma once

#include <type_traits>

#if defined(__AVX2__)
#include "kernels/cpu/avx2/primitives.h"
#else
#error "The shared CPU loops need an instruction set's flags: see lowbit_add_isa in CMake"
#endif

namespace lowbit::LOWBIT_ISA {

// Rows are decoded and encoded this many columns at a time, through buffers that stay in L1.
// It is a multiple of every codec's packing unit.
constexpr int64_t kChunk = 512;

// Room past a buffer's end, so that its last vector may be a whole one.
constexpr int64_t kSlack = 4 * kLanes;

// Calls visit(count as a compile-time constant), for a count from 1 to Most.
template <int64_t Most, class Visit>
LOWBIT_INLINE void with_count(int64_t count, Visit visit) {
  if constexpr (Most > 1) {
    if (count < Most) return with_count<Most - 1>(count, visit);
  }
  visit(std::integral_constant<int64_t, Most>{});
}

LOWBIT_INLINE F32 magnitude_of(F32 value) { return F32(U32(value) & ~kFloatSign); }

// memcpy for less than a vector, where a call would cost more than the copy.
LOWBIT_INLINE void copy_short(void* to, const void* from, int64_t bytes) {
  bytes &= kVectorBytes - 1;  // changes nothing, but lets the compiler see the bound
  auto* target = static_cast<uint8_t*>(to);
  const auto* source = static_cast<const uint8_t*>(from);
  if (bytes >= 8) {
    for (int64_t at = 0; at + 8 < bytes && at < kVectorBytes - 8; at += 8) {
      std::memcpy(target + at, source + at, 8);
    }
    std::memcpy(target + bytes - 8, source + bytes - 8, 8);
  } else if (bytes >= 4) {
    std::memcpy(target, source, 4);
    std::memcpy(target + bytes - 4, source + bytes - 4, 4);
  } else if (bytes > 0) {
    target[0] = source[0];
    target[bytes / 2] = source[bytes / 2];
    target[bytes - 1] = source[bytes - 1];
  }
}

}  // namespace lowbit::LOWBIT_ISA
