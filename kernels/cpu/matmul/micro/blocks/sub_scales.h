// The Int8Policy for weights with sub-scales, which stay integers for a block of 256 columns.
//
//   out += x's scale * (d * sum of sub-scale * (operand - middle) * x
//                       - dmin * sum of sub-minimum * x)
//
// A sum is at most 256 * 128 * 32 * 127 in size, which is under 2^28.
#pragma once

#include "kernels/cpu/matmul/micro/blocks/shared.h"
#include "kernels/cpu/matmul/pack/sub_scaled_slice.h"

namespace lowbit::LOWBIT_DOT {

// A block of one row of x, but for its codes.
template <int Groups>
struct BlockSums {
  int16_t of_groups[Groups];
  float scale;
  int32_t start;  // only for FoldedPolicy
};

// A panel vector's entry in an array of the first slice's.
template <class Slice, class Entry>
LOWBIT_INLINE Entry of_vector(const Entry* of_first_vector, int64_t v) {
  return later<sizeof(Slice)>(of_first_vector + v % kPanelVectors, v / kPanelVectors);
}

// Scales a block's integer sums, takes off its minimums, and adds the result to `out`.
template <class Policy, int64_t Rows, int64_t Vectors>
LOWBIT_INLINE void add_block(const I32 (&sums)[Rows][Vectors],
                             const typename Policy::Slice::Block& params,
                             const typename Policy::BlockOfX* x, float* out) {
  using Slice = typename Policy::Slice;
  LOWBIT_UNROLL
  for (int64_t v = 0; v < Vectors; ++v) {
    PairSums minimums[Rows];
    if constexpr (Slice::kHasMinimums) {
      LOWBIT_UNROLL
      for (int pair = 0; pair < Slice::kGroups / 2; ++pair) {
        const I16 of_pair = of_vector<Slice>(params.minimums[pair], v);
        LOWBIT_UNROLL
        for (int64_t m = 0; m < Rows; ++m) {
          const int16_t* of_groups = of_row<Policy::kChunkBytes>(&x->rows, m).of_groups;
          minimums[m].add(of_pair, I16(splat(load<int32_t>(of_groups + 2 * pair))));
        }
      }
    }
    LOWBIT_UNROLL
    for (int64_t m = 0; m < Rows; ++m) {
      const auto& own = of_row<Policy::kChunkBytes>(&x->rows, m);
      F32 value = to_float(sums[m][v]) * of_vector<Slice>(params.outer_scale, v);
      if constexpr (Slice::kHasMinimums) {
        value =
            fma(to_float(minimums[m].total()), -of_vector<Slice>(params.outer_minimum, v), value);
      }
      float* sum = out + m * kNc + v * kLanes;
      store(sum, fma(value, splat(own.scale), load<F32>(sum)));
    }
  }
  keep_in_memory();
}

constexpr int64_t kSubScaledSteps = kSubScaledBlockCols / kStepCols;

// Formats with minimums are not centred, so that a sub-minimum can be used as it is.
template <int Bits, Offsets Minimums>
using SubScaleDot = BlockDot<Bits, Minimums != Offsets::kNone ? Centred::kNo : Centred::kYes>;

// Each group's dot product is multiplied by its sub-scale.
template <int Bits, int64_t GroupCols, Offsets Minimums>
struct SubScalePolicy : PlainOperands<SubScaleDot<Bits, Minimums>::kFlipsOperands> {
  static constexpr int kGroups = kSubScaledBlockCols / GroupCols;
  static constexpr int kQuads = GroupCols / kQuadCols;
  static constexpr int kParts = kStepQuads / kQuads;
  using Dot = SubScaleDot<Bits, Minimums>;
  using Slice = SubScaledSlice<Dot, kGroups, Minimums>;
  static_assert(!Slice::kHasMinimums || !Dot::kFlipsOperands);

  struct BlockOfX {
    typename Dot::template Input<kQuads> groups[kGroups][kBundleRows];
    BlockSums<kGroups> rows[kBundleRows];
  };
  static constexpr int64_t kChunkBytes = kChunkSteps / kSubScaledSteps * sizeof(BlockOfX);

  LOWBIT_INLINE static void pack(const Int8Step* steps, int64_t count, int middle, int64_t row,
                                 uint8_t* packed) {
    assert(count % kSubScaledSteps == 0);
    auto* x = reinterpret_cast<BlockOfX*>(packed);
    for (const Int8Step* end = steps + count; steps < end; steps += kSubScaledSteps, ++x) {
#pragma GCC unroll 1
      for (int j = 0; j < kGroups; ++j) {
        const int8_t* codes = steps[j / kParts].codes + j % kParts * GroupCols;
        x->rows[row].of_groups[j] = int16_t(x->groups[j][row].fill(codes, left_of<Dot>(middle)));
      }
      x->rows[row].scale = steps->scale;
    }
  }

  template <class Source, int64_t Rows, int64_t Panels>
  LOWBIT_FLATTEN static void microkernel(const Slice* slices, const SliceShape& shape,
                                         const uint8_t* packed, Ahead ahead, float* out) {
    assert(shape.steps == shape.blocks * kSubScaledSteps && shape.steps <= kChunkSteps);
    const int64_t blocks = shape.blocks;
    const auto* x = reinterpret_cast<const BlockOfX*>(packed);

    for (int64_t block = 0; block < blocks; ++block, ++x) {
      I32 sums[Rows][Panels * kPanelVectors] = {};
      const auto* input = x->groups;
      const I32* factors = slices->blocks[block].factors[0];
#pragma GCC unroll 1
      for (int64_t step = block * kSubScaledSteps; input < x->groups + kGroups; ++step) {
        const StepOperands<Source, Panels> operands(slices, shape, ahead, step);
        LOWBIT_UNROLL
        for (int part = 0; part < kParts; ++part, ++input, factors += kPanelVectors) {
          Dot::template add<kQuads>(
              operands.from_quad(part * kQuads),
              [input](int64_t m) -> const auto& { return of_row<kChunkBytes>(input, m); },
              [factors](int64_t v) { return of_vector<Slice>(factors, v); }, sums);
        }
      }
      add_block<SubScalePolicy>(sums, slices->blocks[block], x, out);
    }
  }
};

}  // namespace lowbit::LOWBIT_DOT
