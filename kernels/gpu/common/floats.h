// A step of plain floats, between global memory and a thread's registers.
#pragma once

#include "kernels/formats/panel_layout.h"
#include "kernels/gpu/common/bytes.h"

namespace lowbit::gpu {

constexpr int kCols = int(kStepCols);
constexpr int kQuads = int(kStepQuads);

using Values = float[kCols];

// Adding this rounds a small number to a whole one, ties to even, and leaves that in the low bits.
constexpr float kRoundingAnchor = 0x1.8p23F;

// A row with no columns still has one step, for its indices to be checked or its scale written.
LOWBIT_INLINE int64_t steps_in(int64_t cols) { return max<int64_t>(ceil_div(cols, kCols), 1); }

// The kernels count a row's steps in an int.
inline const char* why_not_row_of(int64_t cols) {
  return cols >> 35 == 0 ? nullptr : "a row has 2^35 columns or more";
}

// How many of a step's columns a row has: 0 or less past its end.
LOWBIT_DEVICE int cols_in_step(int64_t cols, int64_t step) {
  return int(clamp<int64_t>(cols - step * kCols, 0, kCols));
}

template <DType Type>
LOWBIT_DEVICE float float_in_pair(uint32_t pair, int half) {
  if constexpr (Type == DType::kF16) return f16_in_pair(pair, half);
  return float_of(half == 0 ? pair << 16 : pair & 0xFFFF0000U);
}

// The float in a word's low bytes.
LOWBIT_DEVICE float float_in_word(DType dtype, uint32_t word) {
  return dtype == DType::kF16 ? f16_in_pair(word, 0)
                              : float_of(word << (dtype == DType::kBF16 ? 16 : 0));
}

template <int Count>
LOWBIT_DEVICE void read_floats(uint32_t (&words)[Count], const uint8_t* from, int bytes) {
  Window<Count> window;
  if (bytes == 4 * Count && is_aligned(from, kPacketBytes)) {
    window.template fetch<Extent::kAligned>(from);
    LOWBIT_UNROLL
    for (int i = 0; i < Count; ++i) words[i] = window.word(i);
  } else {
    window.template fetch<Extent::kPartial>(from, bytes);
    LOWBIT_UNROLL
    for (int i = 0; i < Count; ++i) words[i] = window.word(i);
  }
}

LOWBIT_DEVICE void fill_past(Values& values, int count, float filler) {
  LOWBIT_UNROLL
  for (int i = 0; i < kCols; ++i) {
    if (i >= count) values[i] = filler;
  }
}

// The first `count` values of a step, and zeros for the rest.
LOWBIT_DEVICE void load_step(Values& values, const Dense& x, int64_t row, int64_t step, int count) {
  if (count <= 0) {
    LOWBIT_UNROLL
    for (float& value : values) value = 0;
    return;
  }
  if (x.dtype == DType::kF32) {
    uint32_t words[kCols];
    read_floats(words, x.row(row) + step * kCols * 4, count * 4);
    LOWBIT_UNROLL
    for (int i = 0; i < kCols; ++i) values[i] = float_of(words[i]);
  } else {
    uint32_t pairs[kCols / 2];
    read_floats(pairs, x.row(row) + step * kCols * 2, count * 2);
    if (x.dtype == DType::kF16) {
      LOWBIT_UNROLL
      for (int i = 0; i < kCols; ++i) values[i] = float_in_pair<DType::kF16>(pairs[i / 2], i % 2);
    } else {
      LOWBIT_UNROLL
      for (int i = 0; i < kCols; ++i) values[i] = float_in_pair<DType::kBF16>(pairs[i / 2], i % 2);
    }
  }
  if (count < kCols) fill_past(values, count, 0);
}

// A step in shared memory. The four spare words put the same place of neighbouring steps in
// different banks. Values are kept as their bits, the type that wide accesses have, so that no
// compiler may reorder the two.
struct alignas(kPacketBytes) SharedStep {
  static constexpr int kSpare = kCols;

  uint32_t bits[kCols + 4];

  LOWBIT_DEVICE float at(int64_t i) const { return float_of(bits[i]); }
  LOWBIT_DEVICE void set(int64_t i, float value) { bits[i] = bits_of(value); }

  LOWBIT_DEVICE void put(int first, const float* four) {
    store_wide(bits + first,
               {{bits_of(four[0]), bits_of(four[1]), bits_of(four[2]), bits_of(four[3])}});
  }
  LOWBIT_DEVICE void put(const Values& values) {
    LOWBIT_UNROLL
    for (int i = 0; i < kCols; i += 4) put(i, values + i);
  }

  LOWBIT_DEVICE void get(int first, float* four) const {
    const Packet wide = load_wide(bits + first);
    for (int i = 0; i < 4; ++i) four[i] = float_of(wide.words[i]);
  }
  LOWBIT_DEVICE void get(Values& values) const {
    LOWBIT_UNROLL
    for (int i = 0; i < kCols; i += 4) get(i, values + i);
  }
};

}  // namespace lowbit::gpu
