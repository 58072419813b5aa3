// A step's 32 codes in registers, and the cheapest ways from there to numbers. Every `col` and
// `quad` is a constant once a kernel's loops are unrolled, so each function is a few instructions.
#pragma once

#include "kernels/formats/slabs.h"
#include "kernels/gpu/common/floats.h"

namespace lowbit::gpu {

// CodeOrder's first three, and that of slabs.h.
enum class Order { kStream, kSwappedPairs, kHalves, kSlab };

// What Codes::tiny() multiplies a code by: the least f16.
constexpr float kTinyUnit = 0x1p-24F;

// Fields of `Width` bits, one after another, of which codes use the low `Bits`.
template <int Width, Order Ordering = Order::kStream, int Bits = Width>
struct Codes {
  static constexpr int kWidth = Width;
  static constexpr int kBits = Bits;
  static constexpr Order kOrder = Ordering;
  static constexpr uint32_t kMask = (1U << Width) - 1;

  uint32_t words[Width];

  // Which field holds a column.
  LOWBIT_DEVICE static constexpr int place(int col) {
    switch (Ordering) {
      case Order::kStream: return col;
      case Order::kSwappedPairs: return col ^ 1;
      case Order::kHalves: return col % 16 * 2 + col / 16;
      case Order::kSlab: return place_in_slab_step(Width, col);
    }
    LOWBIT_UNREACHABLE();
  }

  // The code less a whole number, as a float. The code is set in the fraction of a power of two
  // whose last place there is 1, and that power is taken off again together with `zero`.
  LOWBIT_DEVICE float minus(int col, float zero) const {
    if constexpr (Width == 8) {
      const uint32_t anchored = pick_bytes(word_of(col), bits_of(0x1p23F), 0x7440 + place(col) % 4);
      return float_of(anchored) - (0x1p23F + zero);
    } else {
      constexpr int kInWindow = Width <= 2 ? 16 / Width : Width <= 5 ? 4 : 3;  // within 23 bits
      const int shift = place(col) % kInWindow * Width;
      const uint32_t anchor = bits_of(0x1p23F) - (uint32_t(shift) << kFloatFractionBits);
      const uint32_t window = bits_from(place(col) * Width - shift);
      return float_of(and_or(window, kMask << shift, anchor)) - (float_of(anchor) + zero);
    }
  }

  // The code times kTinyUnit, and over tiny_factor(col). One mask makes subnormal f16 of two codes,
  // and one shift serves a whole word, so this costs less still.
  LOWBIT_DEVICE float tiny(int col) const {
    static_assert(8 % Width == 0);
    const int bit = place(col) * Width % 32;
    const uint32_t pair = Width == 8 ? pick_bytes(word_of(col), 0, bit % 16 == 0 ? 0x4240 : 0x4341)
                                     : word_of(col) >> (bit & 8) & (kMask << bit % 8) * kEachHalf;
    return f16_in_pair(pair, bit / 16);
  }
  LOWBIT_DEVICE static constexpr float tiny_factor(int col) {
    return 1 / float(1 << place(col) * Width % 8);
  }

  // The code's entry in a table that suits look_up().
  LOWBIT_DEVICE float level_in(const float* table, int col) const {
    static_assert(Width == 4);
    const uint32_t times_four = place(col) % 2 == 0 ? word_of(col) << 2 : word_of(col) >> 2;
    return look_up(table, times_four & 0x3C * kEachByte, place(col) % 8 / 2);
  }

  // Four neighbouring columns' entries in a table of 16 bytes.
  LOWBIT_DEVICE uint32_t quad_in(const uint32_t (&table)[4], int quad) const {
    static_assert(Width == 4 && Ordering != Order::kSwappedPairs);
    const auto four_with = [&](int col) {
      return pick_of_sixteen(table, word_of(col), place(col) % 8 / 4);
    };
    const int col = 4 * quad;
    const int byte = place(col) % 4;
    if constexpr (Ordering == Order::kStream) return four_with(col);
    if constexpr (Ordering == Order::kHalves)
      return pick_bytes(four_with(col), four_with(col + 2), 0x6420 + byte * 0x1111);
    const auto two_from = [&](int at) {
      return pick_bytes(four_with(at), four_with(at + 1), 0x40 + byte * 0x11);
    };
    return pick_bytes(two_from(col), two_from(col + 2), 0x5410);
  }

  // Four neighbouring columns' codes, a byte each.
  LOWBIT_DEVICE uint32_t quad(int quad) const {
    if constexpr (Width == 8 && Ordering == Order::kStream) {
      return words[quad];
    } else if constexpr (Ordering == Order::kHalves) {
      return bytes_with(4 * quad);
    } else if constexpr (Width == 4 || Width == 8) {
      // In every order, a quad's codes lie in two words of bytes_with().
      const int second = Ordering == Order::kSlab ? 2 : 1;
      uint32_t picks = 0;
      LOWBIT_UNROLL
      for (int i = 0; i < 4; ++i) {
        const int byte = place(4 * quad + i) * Width % 32 / 8;
        picks |= uint32_t(byte + ((i & second) != 0 ? 4 : 0)) << 4 * i;
      }
      return pick_bytes(bytes_with(4 * quad), bytes_with(4 * quad + second), picks);
    } else {
      const uint32_t four = bits_from(4 * Width * quad);
      constexpr uint32_t kTwo = (1U << 2 * Width) - 1;
      const uint32_t halves = (four & kTwo) | (four >> 2 * Width & kTwo) << 16;
      return (halves & kMask * kEachHalf) | (halves >> Width & kMask * kEachHalf) << 8;
    }
  }

 private:
  LOWBIT_DEVICE uint32_t word_of(int col) const { return words[place(col) * Width / 32]; }

  LOWBIT_DEVICE uint32_t bits_from(int bit) const {
    if (bit % 32 == 0) return words[bit / 32];
    return funnel(words[bit / 32], words[min(bit / 32 + 1, Width - 1)], bit % 32);
  }

  // The four codes that lie in the same bits of their bytes as this column's, in its word.
  LOWBIT_DEVICE uint32_t bytes_with(int col) const {
    return word_of(col) >> place(col) * Width % 8 & kMask * kEachByte;
  }
};

// Codes that a reader has put together from several fields.
template <int Bits>
using ByteCodes = Codes<8, Order::kStream, Bits>;

// Bits u that stand for 2u - 1. They act as the codes 0 and 2, under the zero point 1.
struct SignCodes : Codes<1> {
  LOWBIT_DEVICE float minus(int col, float /*zero*/) const {
    return float_of(and_or(~words[0] << (31 - col), kFloatSign, bits_of(1)));
  }
  LOWBIT_DEVICE uint32_t quad(int quad) const { return 2 * Codes::quad(quad); }
};

}  // namespace lowbit::gpu
