// The loops around an int8 microkernel that has a lane for each weight row.
#pragma once

#include "kernels/cpu/matmul/int8_x.h"
#include "kernels/cpu/matmul/pieces.h"

namespace lowbit::LOWBIT_ISA {

constexpr int64_t kInt8TileM = 4;
static_assert(kWholeTilesM % kInt8TileM == 0);

// The workspace holds steps by chunk, then tile of rows, then step, then row: as they are read.
// It has room for `rows` of x.
LOWBIT_INLINE int64_t place_of_step(const MatmulProblem& p, int64_t rows, int64_t step, int64_t m) {
  const int64_t first = step / kChunkSteps * kChunkSteps;
  const int64_t top = m / kInt8TileM * kInt8TileM;
  return first * rows + top * min(kChunkSteps, step_count(p) - first) +
         (step - first) * min(kInt8TileM, rows - top) + m - top;
}

// A piece of weights, ready to multiply.
struct Int8Piece {
  const uint8_t* tiles;
  int64_t ahead;  // from those to the tiles to prefetch, unless staged
  int64_t steps;
  bool has_offsets;
  uint16_t starts[kChunkHalves];  // of each half step's group, in the two below
  alignas(kVectorBytes) float scales[kChunkHalves * kPanelRows];
  alignas(kVectorBytes) float offsets[kChunkSteps * kPanelRows];

  LOWBIT_INLINE void read_params(const Matrix& matrix, const Piece& piece) {
    const PieceParams params(matrix, piece);
    to_centred(matrix.format, params.raw(), scales, offsets);
    std::memcpy(starts, params.starts(), sizeof starts);
    steps = piece.steps();
    has_offsets = params.raw().offsets != nullptr;
  }
};

// Adds offset * total(step, m), where that is the sum of x's values. Even and odd steps have sums
// of their own, or one row of x would wait on a single chain. `Panels` pieces share the first's
// `starts`.
template <int64_t Rows, int64_t Panels = 1, class Total>
LOWBIT_INLINE void add_offsets(const Int8Piece* pieces, Total total, float* out) {
  for (int64_t n = 0; n < kPanelRows && pieces->has_offsets; n += kLanes) {
    F32 even[Panels][Rows] = {};
    F32 odd[Panels][Rows] = {};
    const auto add = [&](F32(&sums)[Panels][Rows], int64_t step) {
      for (int64_t i = 0; i < Panels; ++i) {
        const auto offset = load<F32>(pieces[i].offsets + pieces->starts[2 * step] + n);
        for (int64_t m = 0; m < Rows; ++m)
          sums[i][m] = fma(offset, splat(total(step, m)), sums[i][m]);
      }
    };
    for (int64_t step = 0; step < pieces->steps; step += 2) {
      add(even, step);
      if (step + 1 < pieces->steps) add(odd, step + 1);
    }
    for (int64_t i = 0; i < Panels; ++i) {
      for (int64_t m = 0; m < Rows; ++m)
        add_to(out + m * kBlockN + i * kPanelRows + n, even[i][m] + odd[i][m]);
    }
  }
}

// Both call multiply(rows of x, pieces, first step, first row of x, sums) for each tile of x.
template <class Multiply>
LOWBIT_INLINE int64_t multiply_tiles(const MatmulProblem& p, const uint8_t* workspace,
                                     int64_t begin, int64_t end, Multiply multiply) {
  Int8Piece ready;
  const int64_t chunk_bytes = kChunk * kPanelRows * p.weights.format.bits / 8;
  return for_each_block(p, begin, end, [&](const Block& block) {
    // A row's short last piece would ask for only the start of the next one.
    const bool is_in_order = block.cols <= kPanelRows;
    for_each_piece_of<kChunk>(p, block, [&](const Piece& piece, const Piece& next, int64_t n) {
      ready.read_params(p.weights, piece);
      ready.tiles = tiles_of(p.weights, piece);
      ready.ahead = is_in_order ? chunk_bytes : tiles_of(p.weights, next) - ready.tiles;
      prefetch_params(p.weights, next);
      for (int64_t m = 0; m < block.rows; m += kInt8TileM) {
        multiply(min(kInt8TileM, block.rows - m), &ready, piece.col / kStepCols, block.top_m + m,
                 block.sums[m] + n);
      }
    });
    enlarge_rows(block, workspace);
  });
}

// Unpacks `Panels` pieces to bytes in L1 first, and lets arrange(piece, bytes) change each. An item
// is that many panels. Past the last panel come copies of it, whose sums are never written.
template <int64_t Panels, class Arrange, class Multiply>
LOWBIT_INLINE int64_t multiply_staged(const MatmulProblem& p, const uint8_t* workspace,
                                      int64_t begin, int64_t end, Arrange arrange,
                                      Multiply multiply) {
  alignas(kCacheLine) uint8_t bytes[Panels][kChunkSteps * kStepBytes];
  Int8Piece ready[Panels];
  return for_each_block<Panels>(p, begin, end, [&](const Block& block) {
    const int64_t tiles = ceil_div(block.rows, kInt8TileM);
    const int64_t shares = max(tiles, Panels) / Panels;
    const auto visit = [&](const Piece& piece, const Piece& next, int64_t n) {
      for (int64_t i = 0; i < Panels; ++i) {
        ready[i].read_params(p.weights, beside(p, piece, i));
        stage_operands(p.weights, beside(p, piece, i), bytes[i]);
        ready[i].tiles = bytes[i];
        arrange(ready[i], bytes[i]);
      }
      for (int64_t tile = 0, m = 0; tile < tiles; ++tile, m += kInt8TileM) {
        for (int64_t i = tile; i < shares * Panels; i += tiles) {
          prefetch_piece(p.weights, beside(p, next, i % Panels), i / Panels, shares);
        }
        multiply(min(kInt8TileM, block.rows - m), ready, piece.col / kStepCols, block.top_m + m,
                 block.sums[m] + n);
      }
    };
    for_each_piece_of<kChunk, Panels>(p, block, visit);
    enlarge_rows(block, workspace);
  });
}

LOWBIT_INLINE double staging_cost(const MatmulProblem& p) {
  return p.weights.layout == Layout::kTiles ? 0.055 : 0.19;
}

}  // namespace lowbit::LOWBIT_ISA
