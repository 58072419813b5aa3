// An f32 as the sum of up to three bf16, which is how any number reaches the matrix cores exactly.
// Each piece is the top half of what the pieces before it leave.
#pragma once

#include "kernels/gpu/matmul/gemm.h"
#include "kernels/gpu/readers/source.h"

namespace lowbit::gpu {

constexpr int kMostPieces = 3;

// Calls put(piece, packet of the step, its 8 columns), and uses the values up.
template <class Put>
LOWBIT_DEVICE void cut_into_pieces(Values& values, int pieces, Put put) {
  LOWBIT_NO_UNROLL
  for (int piece = 0; piece < pieces; ++piece) {
    if (piece > 0) {
      LOWBIT_UNROLL
      for (float& value : values) value -= float_of(bits_of(value) & 0xFFFF0000U);
    }
    LOWBIT_UNROLL
    for (int packet = 0; packet < 4; ++packet) {
      Packet tops;
      LOWBIT_UNROLL
      for (int i = 0; i < 4; ++i) {
        const int col = 8 * packet + 2 * i;
        tops.words[i] = pick_bytes(bits_of(values[col]), bits_of(values[col + 1]), 0x7632);
      }
      put(piece, packet, tops);
    }
  }
}

// How many pieces hold every value of a format.
int pieces_for(const Format& format);

// x once it is rounded as the problem asks: a plane of bf16 for each piece, padded with zeros.
struct PiecesOfX {
  // Whole activation blocks, and so whole stages.
  static constexpr int64_t kPaddedTo = kSubScaledBlockCols;

  uint8_t* data;
  int64_t stride;
  int64_t plane_bytes;
  int count;

  LOWBIT_DEVICE uint8_t* at(int piece, int64_t row, int64_t col) const {
    return data + piece * plane_bytes + row * stride + 2 * col;
  }
};

// With no data yet.
PiecesOfX lay_out_pieces(const MatmulProblem& p);
int64_t pieces_workspace_bytes(const MatmulProblem& p);

// Into the start of the workspace.
PiecesOfX enqueue_pieces(const MatmulProblem& p, Queue& queue);

}  // namespace lowbit::gpu
