// MatrixCore (see device.h) on NVIDIA's mma.sync, which is 16 x 8: two of them side by side.
//
// Lane 4g + t holds part t of rows g and g + 8, of each operand. Of each 16 x 8 result it holds
// columns 2t and 2t + 1 of those same rows.
#pragma once

#include "kernels/formats/matrix.h"

namespace lowbit::gpu {

struct MatrixCore {
  static constexpr int kSide = 16;
  static constexpr int kParts = 4;
  static constexpr int kFragments = 2;
  static constexpr int kSums = 8;
  using Operand = uint32_t[kFragments][2];

  LOWBIT_DEVICE static int row_of_fragment(int lane, int fragment) {
    return lane / 4 + 8 * fragment;
  }
  LOWBIT_DEVICE static int part_of_fragment(int lane, int /*fragment*/) { return lane % 4; }
  LOWBIT_DEVICE static int a_row_of_sum(int lane, int sum) { return lane / 4 + sum / 2 % 2 * 8; }
  LOWBIT_DEVICE static int b_row_of_sum(int lane, int sum) {
    return sum / 4 * 8 + lane % 4 * 2 + sum % 2;
  }

  template <class PacketAt>
  LOWBIT_DEVICE static void load(uint32_t (&words)[kFragments][4], int lane, int row_bytes,
                                 PacketAt packet_at) {
    LOWBIT_UNROLL
    for (int fragment = 0; fragment < kFragments; ++fragment) {
      load_matrices(words[fragment], packet_at(lane % 8, lane / 8) + 8 * fragment * row_bytes);
    }
  }

  template <Elements Type>
  static constexpr bool kMultiplies = kMultipliesE4m3&& Type == Elements::kE4m3;

  // kU8 stands for the FP8 type that it multiplies.
  template <DType Type>
  LOWBIT_DEVICE static void multiply(float (&sums)[kSums], const Operand& a, const Operand& b) {
    const uint32_t rows[4] = {a[0][0], a[1][0], a[0][1], a[1][1]};
    LOWBIT_UNROLL
    for (int half = 0; half < 2; ++half) {
      if constexpr (Type == DType::kF16) mma_m16n8k16_f16(sums + 4 * half, rows, b[half]);
      if constexpr (Type == DType::kBF16) mma_m16n8k16_bf16(sums + 4 * half, rows, b[half]);
      if constexpr (Type == DType::kU8) mma_m16n8k32_e4m3(sums + 4 * half, rows, b[half]);
    }
  }
};

template <Elements Type>
using WideFp8Core = MatrixCore;

}  // namespace lowbit::gpu
