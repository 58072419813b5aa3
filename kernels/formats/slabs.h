// Prepacked codes for a GPU's matrix cores, of 4 or 8 bits. A panel of 16 rows is one stream of
// slabs, and a slab is 128 columns:
//
//   | codes, packet by packet | scales, group by group | zeros, group by group |
//
// Each of those has the 16 rows' side by side.
//
// A packet is 16 bytes, and a row's step is one packet or two. In a step, column 8 i + 2 t + h lies
// in half h of word t of a packet, and there it is code i: counting nibbles at 4 bits, and at 8
// bits the two bytes of the first packet's half and then of the second's.
//
// So one load of a matrix gives thread t the words that hold its own fragments, and one mask takes
// out two codes as a pair of 16-bit floats, in the order that x already has.
//
// Codes are unsigned. Parameters are as the source stores them, and a long group's are repeated in
// each of its slabs. The last panel is filled out with copies of the last row, and the last slab
// with copies of the last step.
#pragma once

#include "kernels/formats/param_places.h"

namespace lowbit {

constexpr int kSlabSteps = 4;
constexpr int kSlabCols = kSlabSteps * kStepCols;
constexpr int kSlabPacketStride = kPanelRows * 16;  // from a row's packet to its next

LOWBIT_INLINE bool suits_slabs(const Matrix& matrix) {
  const Format& format = matrix.format;
  const bool has_whole_zeros = format.offsets == Offsets::kNone ||
                               format.offsets == Offsets::kCodeZero ||
                               format.offsets == Offsets::kSignedZero;
  const bool are_integers = format.elements == Elements::kUniform && !format.is_unsigned &&
                            (format.bits == 4 || format.bits == 8) &&
                            format.scales == Scales::kFloat && has_whole_zeros;
  const bool are_floats = format.elements == Elements::kE2m1 && format.scales == Scales::kExponent;
  const int64_t group = matrix.group_cols;
  const bool groups_suit =
      matrix.groups == 1 || group % kSlabCols == 0 || group == kStepCols || group == 2 * kStepCols;
  // The kernels keep a panel's bytes in 32 bits.
  const bool cols_suit = matrix.cols > 0 && matrix.cols % kStepCols == 0 && matrix.cols < 1 << 26;
  return (are_integers || are_floats) && groups_suit && cols_suit;
}

// A column's place among the codes of its step.
LOWBIT_INLINE constexpr int place_in_slab_step(int bits, int col) {
  const int i = col / 8;
  const int word = col % 8 / 2;
  const int half = col % 2;
  return bits == 4 ? 8 * word + 4 * half + i : i / 2 * 16 + 4 * word + 2 * half + i % 2;
}

// Sizes and places are in bytes, and places are those of a slab's first row.
struct SlabLayout {
  int bits;
  int log2_group_steps;  // within a slab
  int scale_size;
  int zero_size;
  int scales_at;
  int zeros_at;
  int bytes;

  SlabLayout() = default;
  LOWBIT_INLINE explicit SlabLayout(const Matrix& matrix)
      : bits(matrix.format.bits),
        log2_group_steps(matrix.groups > 1 && matrix.group_cols < kSlabCols
                             ? int(matrix.group_cols / (2 * kStepCols))
                             : 2),
        scale_size(int(lowbit::scale_size(matrix.format))),
        zero_size(int(offset_size(matrix.format))),
        scales_at(bits * kSlabPacketStride),
        zeros_at(scales_at + groups() * int(kPanelRows) * scale_size),
        bytes(zeros_at + groups() * int(kPanelRows) * zero_size) {}

  LOWBIT_INLINE int groups() const { return kSlabSteps >> log2_group_steps; }

  // From the start of the panel.
  LOWBIT_INLINE int slab_at(int step) const { return step / kSlabSteps * bytes; }
  LOWBIT_INLINE int codes_at(int step) const {
    return slab_at(step) + step % kSlabSteps * (bits / 4) * kSlabPacketStride;
  }
  LOWBIT_INLINE int scale_at(int step) const {
    return slab_at(step) + scales_at + first_param(step) * scale_size;
  }
  LOWBIT_INLINE int zero_at(int step) const { return slab_at(step) + zeros_at + first_param(step); }

 private:
  LOWBIT_INLINE int first_param(int step) const {
    return (step % kSlabSteps >> log2_group_steps) * int(kPanelRows);
  }
};

// One row of a matrix in slabs.
struct SlabRow {
  SlabLayout layout;
  uint8_t* panel;
  int lane;

  LOWBIT_INLINE SlabRow(const Matrix& matrix, int64_t row)
      : layout(matrix), panel(matrix.data.row(row / kPanelRows)), lane(int(row % kPanelRows)) {}

  // Of the bytes that a step would have if they were consecutive.
  LOWBIT_INLINE uint8_t* byte_of_step(int step, int byte) const {
    return panel + layout.codes_at(step) + byte / 16 * kSlabPacketStride + lane * 16 + byte % 16;
  }
  LOWBIT_INLINE uint8_t* scale(int step) const {
    return panel + layout.scale_at(step) + lane * layout.scale_size;
  }
  LOWBIT_INLINE uint8_t* zero(int step) const {
    return layout.zero_size > 0 ? panel + layout.zero_at(step) + lane : nullptr;
  }

  LOWBIT_INLINE uint8_t code(int64_t col) const {
    const int bit = place_in_slab_step(layout.bits, int(col % kStepCols)) * layout.bits;
    const uint8_t byte = *byte_of_step(int(col / kStepCols), bit / 8);
    return uint8_t(byte >> bit % 8 & ((1 << layout.bits) - 1));
  }
  LOWBIT_INLINE StoredParams<float> params(int64_t col) const {
    return {scale(int(col / kStepCols)), zero(int(col / kStepCols))};
  }
};

}  // namespace lowbit
