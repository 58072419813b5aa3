// The order in which the kernels that have a lane for each weight row go through a block.
#pragma once

#include "kernels/cpu/matmul/blocks.h"
#include "kernels/cpu/panel_params.h"

namespace lowbit::LOWBIT_ISA {

// The same columns of a later panel. Past the last, that one again, whose sums are then not used.
LOWBIT_INLINE Piece beside(const MatmulProblem& p, const Piece& piece, int64_t panels) {
  return {min(piece.panel + panels, (p.n() - 1) / kPanelRows), piece.col, piece.count};
}

// Calls visit(piece, the piece after it, the piece's first column of the block's sums), for one
// panel in every `Panels`.
template <int64_t Cols, int64_t Panels = 1, class Visit>
LOWBIT_INLINE void for_each_piece_of(const MatmulProblem& p, const Block& block, Visit visit) {
  const int64_t first = block.top_n / kPanelRows;
  const int64_t end = first + ceil_div(block.cols, kPanelRows);
  const auto piece_at = [&](int64_t panel, int64_t col) {
    return Piece{panel, col, min(Cols, p.k() - col)};
  };
  for (int64_t col = 0; col < p.k(); col += Cols) {
    for (int64_t panel = first; panel < end; panel += Panels) {
      const Piece next = panel + Panels < end ? piece_at(panel + Panels, col)
                         : col + Cols < p.k() ? piece_at(first, col + Cols)
                                              : piece_at(min(end, (p.n() - 1) / kPanelRows), 0);
      visit(piece_at(panel, col), next, (panel - first) * kPanelRows);
    }
  }
}

}  // namespace lowbit::LOWBIT_ISA
