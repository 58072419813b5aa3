// Decoding a strip of any format. Whole strips under one scale have their codes read a word at a
// time; anything else goes through the scalar codec one value at a time.
#pragma once

#include "kernels/codec/codecs.h"
#include "kernels/gpu/strips.h"

namespace lowbit::gpu {

// A byte for each code.
using Quads = uint32_t[kStripCols / 4];

constexpr uint32_t kEachByte = 0x01010101U;

// Where the codes from a column on start, in a layout that keeps each strip's together.
LOWBIT_INLINE uint8_t* strip_bytes(const Matrix& matrix, int64_t row, int64_t col) {
  const int64_t before = col / 8 * matrix.format.bits;
  if (matrix.layout == Layout::kFbgemm) return FbgemmCodec(matrix, row).data + before;
  return matrix.data.row(row) + before +
         (matrix.layout == Layout::kMx4 ? group_at(matrix, col) : 0);
}

LOWBIT_INLINE bool has_swapped_nibbles(const Matrix& matrix) {
  return matrix.layout == Layout::kDeepspeed && matrix.format.bits == 4;
}

template <int Bits>
LOWBIT_DEVICE void read_stream_strip(const uint8_t* bytes, Quads& quads) {
  uint32_t words[Bits];
  load_words(bytes, words);
  LOWBIT_UNROLL
  for (int quad = 0; quad < kStripCols / 4; ++quad) {
    const int bit = 4 * Bits * quad;
    const uint32_t four = funnel(words[bit / 32], words[min(bit / 32 + 1, Bits - 1)], bit % 32);
    constexpr uint32_t kTwo = (1U << 2 * Bits) - 1;
    constexpr uint32_t kOne = ((1U << Bits) - 1) * 0x00010001U;
    const uint32_t halves = (four & kTwo) | (four >> 2 * Bits & kTwo) << 16;
    quads[quad] = (halves & kOne) | (halves >> Bits & kOne) << 8;
  }
}

// False in a block of 32 whose runs are single bytes.
LOWBIT_DEVICE bool read_torchao_strip(const Matrix& matrix, int64_t row, int64_t col,
                                      Quads& quads) {
  const int bits = matrix.format.bits;
  const TorchaoUnit unit = torchao_unit(bits, torchao_block(matrix.cols, col));
  if (unit.lanes < 8) return false;
  const int lane_bits = unit.lanes == 8 ? 3 : 4;
  const int within = int(col) & (unit.value_runs * unit.lanes - 1);
  const uint8_t* start = matrix.data.row(row) + (col - within) / 8 * bits;
  LOWBIT_UNROLL
  for (int quad = 0; quad < kStripCols / 4; ++quad) quads[quad] = 0;
  LOWBIT_NO_UNROLL
  for (int i = 0, position = 0; i < unit.field_count; ++i) {
    const TorchaoField field = unit.field(i);
    LOWBIT_UNROLL
    for (int quad = 0; quad < kStripCols / 4; ++quad) {
      const int first = within + 4 * quad;
      if (first >> lane_bits != field.value_run) continue;
      const auto word =
          load<uint32_t>(start + position / 8 * unit.lanes + (first & (unit.lanes - 1)));
      quads[quad] |= (word >> position % 8 & ((1U << field.width) - 1) * kEachByte) << field.from;
    }
    position += field.width;
  }
  return true;
}

LOWBIT_DEVICE bool read_strip(const Matrix& matrix, int64_t row, int64_t col, Quads& quads) {
  const int bits = matrix.format.bits;
  if (col + kStripCols > matrix.cols || !has_whole_steps(matrix)) return false;
  const bool is_torchao = matrix.layout == Layout::kTorchao;
  if (is_torchao && bits != 4 && bits != 8) return read_torchao_strip(matrix, row, col, quads);
  const uint8_t* bytes = strip_bytes(matrix, row, col);
  if (is_torchao && bits == 4) {
    uint32_t words[4];
    load_words(bytes, words);
    LOWBIT_UNROLL
    for (int i = 0; i < 8; ++i) quads[i] = words[i % 4] >> i / 4 * 4 & 0x0F * kEachByte;
    return true;
  }
  // If clang made a call of this, the codes would have to leave their registers.
  with_bits(
      bits, [&](auto width) __attribute__((always_inline)) {
        read_stream_strip<decltype(width)::value>(bytes, quads);
      });
  LOWBIT_UNROLL
  for (int i = 0; i < kStripCols / 4; ++i) {
    uint32_t& quad = quads[i];
    if (is_torchao) quad ^= TorchaoCodec::flipped_bits(8) * kEachByte;
    if (has_swapped_nibbles(matrix)) quad = (quad >> 8 & 0x00FF00FFU) | (quad << 8 & 0xFF00FF00U);
  }
  return true;
}

// Values past the row's end are zeros. `spare` is the calling thread's own, and may be written.
LOWBIT_DEVICE void decode_strip(const Matrix& matrix, int64_t row, int64_t col, Slot& spare,
                                Values& values) {
  Quads quads;
  const bool is_whole = read_strip(matrix, row, col, quads);
  with_public_codec(matrix.format, [&](auto tag) {
    const typename decltype(tag)::Type codec(matrix, row);
    if (is_whole) {
      const auto params = codec.params(group_at(matrix, col));
      LOWBIT_UNROLL
      for (int i = 0; i < kStripCols; ++i) {
        values[i] = codec.decode(uint8_t(quads[i / 4] >> i % 4 * 8), params);
      }
      return;
    }
    LOWBIT_NO_UNROLL
    for (int64_t at = col; at < col + kStripCols; ++at) {
      spare.set(at - col, at < matrix.cols
                              ? codec.decode(codec.code(at), codec.params(group_at(matrix, at)))
                              : 0);
    }
  });
  LOWBIT_UNROLL
  for (int i = 0; i < kStripCols; i += 4) {
    if (!is_whole) spare.get(i, values + i);
  }
}

}  // namespace lowbit::gpu
