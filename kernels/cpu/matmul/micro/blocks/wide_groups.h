// The Int8Policy for weights whose float scale lasts 128 columns or more.
//
//   out += x's scale * scale * sum of (operand - middle) * x
#pragma once

#include "kernels/cpu/matmul/micro/blocks/shared.h"

namespace lowbit::LOWBIT_DOT {

template <int Bits>
struct WideGroupPolicy : PlainOperands<BlockDot<Bits, Centred::kNo>::kFlipsOperands> {
  using Slice = GroupSlice;
  using Dot = BlockDot<Bits, Centred::kNo>;
  static_assert(BlockDotProduct<Dot>);
  static constexpr int64_t kBlockSteps = kWideGroupCols / kStepCols;

  struct BlockOfX {
    typename Dot::template Input<kStepQuads> steps[kBlockSteps][kBundleRows];
    struct {
      int32_t start;  // -middle * sum(x)
      float scale;
      float total;  // the sum of the values, for the weights' offsets
    } rows[kBundleRows];
  };
  using ChunkOfBlocks = BlockOfX[kChunkSteps / kBlockSteps];
  static constexpr int64_t kChunkBytes = sizeof(ChunkOfBlocks);

  LOWBIT_INLINE static void pack(const Int8Step* steps, int64_t count, int middle, int64_t row,
                                 uint8_t* packed) {
    auto* x = reinterpret_cast<BlockOfX*>(packed);
    for (int64_t first = 0; first < count; first += kBlockSteps, ++x) {
      int32_t sum = 0;
#pragma GCC unroll 1
      for (int64_t i = 0, own = min(kBlockSteps, count - first); i < own; ++i)
        sum += x->steps[i][row].fill(steps[first + i].codes, 0);
      const float scale = steps[first].scale;
      x->rows[row] = {-left_of<Dot>(middle) * sum, scale, float(sum) * scale};
    }
  }

  template <class Source, int64_t Rows, int64_t Panels>
  LOWBIT_FLATTEN static void microkernel(const Slice* slices, const SliceShape& shape,
                                         const uint8_t* packed, Ahead ahead, float* out) {
    assert(shape.steps > 0 && shape.steps <= kChunkSteps);
    constexpr int64_t kVectors = Panels * kPanelVectors;
    const int64_t steps = shape.steps;
    const auto* x = reinterpret_cast<const BlockOfX*>(packed);

    for (int64_t first = 0; first < steps; first += kBlockSteps, ++x) {
      I32 sums[Rows][kVectors];
      LOWBIT_UNROLL
      for (int64_t m = 0; m < Rows; ++m) {
        for (I32& sum : sums[m]) sum = splat(of_row<kChunkBytes>(&x->rows, m).start);
      }
      const auto* input = x->steps;
      const int64_t end = min(first + kBlockSteps, steps);
#pragma GCC unroll 1
      for (int64_t step = first; step < end; ++step, ++input) {
        const StepOperands<Source, Panels> operands(slices, shape, ahead, step);
        Dot::template add<kStepQuads>(
            operands, [input](int64_t m) -> const auto& { return of_row<kChunkBytes>(input, m); },
            Unscaled{}, sums);
      }
      LOWBIT_UNROLL
      for (int64_t v = 0; v < kVectors; ++v) {
        const Slice& slice = slices[v / kPanelVectors];
        const int64_t index = shape.param_indices[0][first] + v % kPanelVectors * kLanes;
        const auto scale = load<F32>(slice.scales + index);
        const F32 offset = slice.has_offsets ? load<F32>(slice.offsets + index) : F32{};
        LOWBIT_UNROLL
        for (int64_t m = 0; m < Rows; ++m) {
          float* own = out + m * kNc + v * kLanes;
          const F32 before =
              fma(offset, splat(of_row<kChunkBytes>(&x->rows, m).total), load<F32>(own));
          store(own,
                fma(to_float(sums[m][v]), scale * of_row<kChunkBytes>(&x->rows, m).scale, before));
        }
      }
      keep_in_memory();
    }
  }
};

}  // namespace lowbit::LOWBIT_DOT
