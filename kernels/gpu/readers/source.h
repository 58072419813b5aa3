// A quantized matrix as the readers take it, with all that the host can work out beforehand.
#pragma once

#include "kernels/formats/slabs.h"
#include "kernels/gpu/common/floats.h"

namespace lowbit::gpu {

// One part of each row: its codes, its scales, or its offsets.
struct RowPart {
  const uint8_t* first;  // null if there is no such part
  uint32_t row_stride;   // from panel to panel, in slabs
  uint32_t stride;       // from step to step for codes, and else from group to group

  // In 32 bits, this is one instruction.
  LOWBIT_DEVICE const uint8_t* row(int64_t index, int64_t offset) const {
    return first + offset + uint64_t{uint32_t(index)} * row_stride;
  }
};

struct StepSource {
  Matrix matrix;
  int reader;  // its place in readers.h's list

  // AnyReader uses none of the rest, which is not set if the matrix is empty or too large for it.
  RowPart codes;
  RowPart scales;
  RowPart offsets;
  // Of every row's codes, up to kPacketBytes. It is 1 unless parameters are aligned to their size.
  int alignment;
  int last_step;
  int last_step_bytes;
  int log2_group_steps;  // -1 if that is no whole number
  int group_steps;
  int scale_size;
  ParamCoding coding;
  // A zero point's code is (its byte ^ zero_flip) + zero_base.
  uint32_t zero_flip;
  int zero_base;
  SlabLayout slabs;

  LOWBIT_DEVICE int group_of(int step) const {
    return log2_group_steps >= 0 ? step >> log2_group_steps : int(unsigned(step) / group_steps);
  }
};

StepSource source_of(const Matrix& matrix);

}  // namespace lowbit::gpu
