// What each CPU matmul kernel is expected to cost, which is how the registry ranks them. Only the
// ratios matter. AVX2's, AVX-512 VNNI's and AMX's figures were fitted to measured times, and the
// other instruction sets' mostly follow from counts of instructions. Each dot product has its own:
// see simd/dot.h.
#pragma once

#include "kernels/cpu/simd/simd.h"

namespace lowbit::LOWBIT_ISA {

// A kernel's time for one weight, in nanoseconds.
struct Cost {
  double for_each_pass;  // over the weights
  int64_t rows_in_pass;
  double for_each_row;  // of x
  int64_t panels_in_item = 1;
};

namespace costs {

// Some costs depend on whether the weights are prepacked.
struct ByPacking {
  double source;
  double tiles;
  double blocks = source;  // in place, for a format in blocks

  LOWBIT_INLINE double of(const Matrix& weights) const {
    return is_tiled(weights) ? tiles : has_blocks(weights.format) ? blocks : source;
  }
};

// clang-format off
// For each pass over the weights.
constexpr ByPacking kF32PanelsDecoding     = {0.43, 1.2};
constexpr double    kF32PanelsDividing     = 0.25;  // more, where scales are reciprocals
constexpr ByPacking kF32Unpacking          = {0.21, 0.05};  // for f32_tiles and f32_staged
constexpr double    kF32TilesDecoding      = 0.17;
constexpr double    kF32StagedDecoding     = 0.22;
constexpr double    kF32StagedDividing     = 0.95;  // in place of that
constexpr double    kF32NarrowDecoding     = 1.5;
constexpr double    kFp8RowsWidening       = 0.14;
constexpr double    kFp8Bf16Widening       = 0.07;
constexpr double    kFp8BitsWidening       = 0.11;
constexpr ByPacking kI8Staging             = {0.19, 0.07, 0.15};
constexpr ByPacking kBf16Staging           = {0.28, 0.2, 0.28};
constexpr ByPacking kAmxStaging            = {0.3, 0.075, 0.29};
constexpr double    kAmxFolding            = 0.07;  // more, for sub-scales
constexpr ByPacking kAmxBf16Staging        = {0.36, 0.33, 0.38};
constexpr double    kAmxFp8Widening        = 0.31;
constexpr double    kI8WinogradWidening    = 0.18;
constexpr double    kI8mmZipping           = 0.025;
constexpr double    kI8RowsLoading         = 0.028;
constexpr double    kI8RowsLoadingBytes    = 0.07;
constexpr double    kI8RowsLoadingLevels   = 0.052;
constexpr double    kI8RowsLoadingHalfSteps= 0.07;  // groups of half a step
constexpr double    kI8TilesOddWidth       = 0.008;
constexpr double    kOneDnnBf16Decoding    = 1.1;
constexpr double    kOneDnnF32Decoding     = 3;

// For each row of x. With 16 lanes, fewer multiply-adds share the cost of a load or a final sum.
constexpr double    kF32PanelsRow          = kLanes == 16 ? 0.075 : 0.057;
constexpr double    kF32TilesRow           = 0.072;
constexpr double    kF32StagedRow          = kLanes == 16 ? 0.064 : 0.056;
constexpr double    kFp8Row                = 0.062;
constexpr double    kFp8Bf16Row            = 0.028;
constexpr double    kFp8GroupsFactor       = 1.25;
constexpr double    kI8mmRow               = 0.014;
constexpr double    kI8HalfStepFactor      = 1.25;
constexpr double    kSlowBroadcastsFactor  = 1.35;
constexpr double    kI8BlocksFactor        = 0.87;
constexpr double    kI8WinogradFactor      = 0.89;
constexpr double    kF32NarrowRow          = 0.08;
constexpr double    kI8ColumnsRow          = 0.08;
constexpr double    kI8ColumnsFolding      = 0.4;  // more, shared by a band's rows
constexpr double    kBf16StagedRow         = 0.037;
constexpr double    kSlowBf16Factor        = 3.5;
constexpr double    kAmxStepsRow           = 0.013;
constexpr double    kAmxOffsetStepsRow     = 0.0155;
constexpr double    kAmxSubScalesRow       = 0.0075;
constexpr double    kAmxWideGroupsRow      = 0.005;
constexpr double    kAmxBf16StepsRow       = 0.016;
constexpr double    kAmxBf16Row            = 0.009;  // in runs of 128 or more
constexpr double    kOneDnnAmxRow          = 0.014;
constexpr double    kOneDnnBf16Row         = 0.034;
constexpr double    kOneDnnF32Row          = 0.1;

// For a byte of the weights. It is the same for every kernel, and tells when threads would help.
constexpr double    kReadingByte           = 0.04;

// Not for a weight: for taking up a row of x, however short.
constexpr double    kRowOverhead           = 50;
// clang-format on

}  // namespace costs
}  // namespace lowbit::LOWBIT_ISA
