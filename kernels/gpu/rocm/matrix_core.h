// MatrixCore (see device.h) on AMD's two kinds of chip.
#pragma once

#include "kernels/formats/matrix.h"

namespace lowbit::gpu {

// There is no instruction that loads a matrix, so each lane fetches its own words.
template <class Core>
struct LoadsByWords {
  static constexpr int kSide = 16;
  static constexpr int kParts = 4;

  template <int Fragments, class PacketAt>
  LOWBIT_DEVICE static void load(uint32_t (&words)[Fragments][4], int lane, int /*row_bytes*/,
                                 PacketAt packet_at) {
    LOWBIT_UNROLL
    for (int i = 0; i < 4 * Fragments; ++i) {
      const uint8_t* packet = packet_at(Core::row_of_fragment(lane, i / 4), i % 4);
      words[i / 4][i % 4] =
          load_aligned<uint32_t>(packet + 4 * Core::part_of_fragment(lane, i / 4));
    }
  }
};

// CDNA, at wave 64. Lane 16q + r holds part q of row r, and rows 4q to 4q + 3 of column r of the
// result.
struct Mfma : LoadsByWords<Mfma> {
  static constexpr int kFragments = 1;
  static constexpr int kSums = 4;
  using Operand = uint32_t[kFragments][2];

  LOWBIT_DEVICE static int row_of_fragment(int lane, int /*fragment*/) { return lane % 16; }
  LOWBIT_DEVICE static int part_of_fragment(int lane, int /*fragment*/) { return lane / 16; }
  LOWBIT_DEVICE static int a_row_of_sum(int lane, int sum) { return lane / 16 * 4 + sum; }
  LOWBIT_DEVICE static int b_row_of_sum(int lane, int /*sum*/) { return lane % 16; }

  template <Elements Type>
  static constexpr bool kMultiplies = (kMultipliesE4m3 && Type == Elements::kE4m3) ||
                                      (kMultipliesE4m3Fnuz && Type == Elements::kE4m3Fnuz);

  template <DType Type>
  LOWBIT_DEVICE static void multiply(float (&sums)[kSums], const Operand& a, const Operand& b) {
    if constexpr (Type == DType::kF16) mfma_16x16x16_f16(sums, a[0], b[0]);
    if constexpr (Type == DType::kBF16) mfma_16x16x16_bf16(sums, a[0], b[0]);
    if constexpr (Type == DType::kU8) mfma_16x16x32_fp8(sums, a[0], b[0]);
  }
};

// CDNA's 32 x 32, for FP8 alone. It reads half as many operands for the same products. Lane 32q + r
// holds part q of row r. Of column r of the result, it holds every other run of four rows.
struct WideMfma {
  static constexpr int kSide = 32;
  static constexpr int kParts = 2;
  static constexpr int kFragments = 1;
  static constexpr int kSums = 16;
  using Operand = uint32_t[kFragments][2];

  LOWBIT_DEVICE static int row_of_fragment(int lane, int /*fragment*/) { return lane % 32; }
  LOWBIT_DEVICE static int part_of_fragment(int lane, int /*fragment*/) { return lane / 32; }
  LOWBIT_DEVICE static int a_row_of_sum(int lane, int sum) {
    return sum / 4 * 8 + lane / 32 * 4 + sum % 4;
  }
  LOWBIT_DEVICE static int b_row_of_sum(int lane, int /*sum*/) { return lane % 32; }

  template <Elements Type>
  static constexpr bool kMultiplies = Mfma::kMultiplies<Type>;

  template <DType Type>
  LOWBIT_DEVICE static void multiply(float (&sums)[kSums], const Operand& a, const Operand& b) {
    static_assert(Type == DType::kU8);
    mfma_32x32x16_fp8(sums, a[0], b[0]);
  }
};

// RDNA 3, at wave 32. Lanes r and 16 + r both hold all of row r. Of column r of the result, the
// first holds the even rows and the second the odd ones.
struct Wmma : LoadsByWords<Wmma> {
  static constexpr int kFragments = 4;
  static constexpr int kSums = 8;
  using Operand = uint32_t[kFragments][2];

  LOWBIT_DEVICE static int row_of_fragment(int lane, int /*fragment*/) { return lane % 16; }
  LOWBIT_DEVICE static int part_of_fragment(int /*lane*/, int fragment) { return fragment; }
  LOWBIT_DEVICE static int a_row_of_sum(int lane, int sum) { return 2 * sum + lane / 16; }
  LOWBIT_DEVICE static int b_row_of_sum(int lane, int /*sum*/) { return lane % 16; }

  template <Elements Type>
  static constexpr bool kMultiplies = false;

  template <DType Type>
  LOWBIT_DEVICE static void multiply(float (&sums)[kSums], const Operand& a, const Operand& b) {
    uint32_t rows[2][8];
    LOWBIT_UNROLL
    for (int i = 0; i < 8; ++i) {
      rows[0][i] = a[i / 2][i % 2];
      rows[1][i] = b[i / 2][i % 2];
    }
    if constexpr (Type == DType::kF16) wmma_16x16x16_f16(sums, rows[0], rows[1]);
    if constexpr (Type == DType::kBF16) wmma_16x16x16_bf16(sums, rows[0], rows[1]);
  }
};

using MatrixCore = std::conditional_t<kWave == 64, Mfma, Wmma>;

template <Elements Type>
using WideFp8Core = std::conditional_t<MatrixCore::kMultiplies<Type>, WideMfma, MatrixCore>;

}  // namespace lowbit::gpu
