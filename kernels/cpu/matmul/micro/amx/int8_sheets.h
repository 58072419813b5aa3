// int8 activations as the AMX kernels keep them.
#pragma once

#include "kernels/cpu/matmul/micro/amx/pipeline.h"

namespace lowbit::amx {

// Of one row of x. Steps past its end are zeros.
using SliceOfSteps = Int8Step[kSliceSteps];

// Each two steps of a sheet fill a matrix register.
struct SheetCodes {
  alignas(kCacheLine) int8_t codes[kSliceSteps / 2][kSheetRows][2][kStepCols];

  LOWBIT_INLINE const int8_t* at(uint64_t step) const { return codes[step / 2][0][step % 2]; }
};

template <int64_t Count>
LOWBIT_INLINE int32_t sum_of_codes(const int8_t* codes) {
  I32 sums = {};
  for (int64_t i = 0; i < Count; i += kLanes) sums += widen_i8(codes + i);
  return sum_of_lanes(sums);
}

// Policy::pack(steps, row, sheet) adds what a Sheet has besides its codes.
template <AmxPolicy Policy>
__attribute__((noinline)) void pack_int8_row(const MatmulProblem& p, uint8_t* workspace,
                                             int64_t m) {
  using Sheet = typename Policy::Sheet;
  for_each_int8_chunk(p, m, workspace, [&](int64_t col, int64_t count, const Int8Step* rounded) {
    for (int64_t at = 0; at < count; at += kSliceCols) {
      fill_sheet<Sheet>(p, workspace, m, col + at, [&](Sheet& sheet, int64_t row, bool is_padding) {
        SliceOfSteps steps;
#pragma GCC unroll 1
        for (int64_t i = 0; i < kSliceSteps; ++i) {
          const bool exists = !is_padding && at + i * kStepCols < count;
          steps[i] = exists ? rounded[at / kStepCols + i] : Int8Step{};
          std::memcpy(sheet.codes.codes[i / 2][row][i % 2], steps[i].codes, kStepCols);
        }
        Policy::pack(steps, row, sheet);
      });
    }
  });
}

}  // namespace lowbit::amx
