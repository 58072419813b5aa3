// The Int8Policy for codes of 2 or 3 bits in groups of 16, whose product with a sub-scale still
// fits a byte. That product is the operand, and a whole block is one dot product.
//
//   with minimums    code * sub-scale               0 to 45
//   without          (code - 4) * sub-scale + 127   3 to 255
//
// Two bytes are multiplied at once as 16 bits. What one borrows from the other on the way is paid
// back by the end, since both results are in range.
#pragma once

#include "kernels/cpu/matmul/micro/blocks/sub_scales.h"

namespace lowbit::LOWBIT_DOT {

template <int ZeroCode, Offsets Minimums>
struct FoldedPolicy {
  static constexpr int kGroups = 2 * kSubScaledSteps;
  static constexpr int kLift = ZeroCode == 0 ? 0 : 127;
  static constexpr bool kFlipsOperands = false;  // fold() does
  using Dot = BlockDot<kLift == 0 ? 7 : 8, Centred::kNo>;
  using Slice = SubScaledSlice<FoldedPolicy, kGroups, Minimums>;

  struct BlockOfX {
    typename Dot::template Input<kStepQuads> steps[kSubScaledSteps][kBundleRows];
    BlockSums<kGroups> rows[kBundleRows];
  };
  static constexpr int64_t kChunkBytes = kChunkSteps / kSubScaledSteps * sizeof(BlockOfX);

  LOWBIT_INLINE static I32 factor_of(I32 sub_scales) {
    return I32((U32(sub_scales) & 0xFFFF) | U32(sub_scales) << 16);
  }

  LOWBIT_INLINE static U8 fold(U8 codes, I32 factor) {
    const U16 folded =
        (U16(codes) - uint16_t{ZeroCode * 0x101}) * U16(factor) + uint16_t{kLift * 0x101};
    return U8(folded) ^ (Dot::kFlipsOperands ? 128 : 0);
  }

  static void arrange(Slice& slice, const SliceShape& shape, uint8_t* bytes) {
    for (int64_t group = 0, groups = 2 * shape.steps; group < groups;
         ++group, bytes += kStagedStepBytes / 2) {
      for (int64_t v = 0; v < kPanelVectors; ++v) {
        const I32 factor = slice.blocks[group / kGroups].factors[group % kGroups][v];
        LOWBIT_UNROLL
        for (int quad = 0; quad < kStepQuads / 2; ++quad) {
          uint8_t* own = bytes + quad * kTileBytes + v * kVectorBytes;
          store(own, fold(load<U8>(own), factor));
        }
      }
    }
  }

  LOWBIT_INLINE static void pack(const Int8Step* steps, int64_t count, int /*middle*/, int64_t row,
                                 uint8_t* packed) {
    assert(count % kSubScaledSteps == 0);
    auto* x = reinterpret_cast<BlockOfX*>(packed);
    for (const Int8Step* end = steps + count; steps < end; steps += kSubScaledSteps, ++x) {
      BlockSums<kGroups>& own = x->rows[row];
      int32_t sum = 0;
#pragma GCC unroll 1
      for (int64_t i = 0; i < kSubScaledSteps; ++i) {
        sum += x->steps[i][row].fill(steps[i].codes, 0);
        for (int64_t half = 0; half < 2 && Slice::kHasMinimums; ++half) {
          typename Dot::template Input<kStepQuads / 2> only_summed;
          own.of_groups[2 * i + half] =
              int16_t(only_summed.fill(steps[i].codes + half * kStepCols / 2, 0));
        }
      }
      own.scale = steps->scale;
      own.start = -left_of<Dot>(kLift) * sum;
    }
  }

  template <class Source, int64_t Rows, int64_t Panels>
  LOWBIT_FLATTEN static void microkernel(const Slice* slices, const SliceShape& shape,
                                         const uint8_t* packed, Ahead ahead, float* out) {
    assert(shape.steps == shape.blocks * kSubScaledSteps && shape.steps <= kChunkSteps);
    const int64_t blocks = shape.blocks;
    const auto* x = reinterpret_cast<const BlockOfX*>(packed);

    for (int64_t block = 0; block < blocks; ++block, ++x) {
      I32 sums[Rows][Panels * kPanelVectors];
      LOWBIT_UNROLL
      for (int64_t m = 0; m < Rows; ++m) {
        for (I32& sum : sums[m]) sum = splat(of_row<kChunkBytes>(&x->rows, m).start);
      }
      const auto* input = x->steps;
      const auto* factors = slices->blocks[block].factors;
#pragma GCC unroll 1
      for (int64_t step = block * kSubScaledSteps; input < x->steps + kSubScaledSteps;
           ++step, ++input, factors += 2) {
        const StepOperands<Source, Panels> codes(slices, shape, ahead, step);
        const auto operands = [codes, factors](int quad, int64_t v) {
          if constexpr (Source::kIsStaged) return codes(quad, v);
          return fold(codes(quad, v), of_vector<Slice>(factors[quad / (kStepQuads / 2)], v));
        };
        Dot::template add<kStepQuads>(
            operands, [input](int64_t m) -> const auto& { return of_row<kChunkBytes>(input, m); },
            Unscaled{}, sums);
      }
      add_block<FoldedPolicy>(sums, slices->blocks[block], x, out);
    }
  }
};

template <const Format& F>
constexpr bool can_fold() {
  constexpr SubScaleRange kRange = sub_scale_range(F.block);
  const bool fits = F.zero_code == 0 ? kRange.least == 0 && ((1 << F.bits) - 1) * kRange.most <= 127
                                     : !has_bias(F) && F.zero_code * -kRange.least <= 128 &&
                                           F.zero_code == 1 << (F.bits - 1);
  return F.elements == Elements::kUniform && has_half_steps(F) && fits;
}

}  // namespace lowbit::LOWBIT_DOT
