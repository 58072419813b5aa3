// The three ways to bring weights to an int8 microkernel. All give a row the same bits.
//
//   multiply_tiles     reads prepacked panels where they lie, each from its first byte to its last
//   multiply_streams   the same for one row of x, with several panels side by side
//   multiply_staged    first unpacks each slice to bytes in L1, from tiles or the caller's rows
#pragma once

#include "kernels/cpu/matmul/int8_microkernel.h"
#include "kernels/cpu/matmul/slices.h"

namespace lowbit::LOWBIT_DOT {

using namespace LOWBIT_ISA;

// One row of x waits for memory, and reads it best strictly in order. So its slices have one header
// each. More rows leave memory idle unless they ask for it, so they ask well ahead, into L2.
constexpr int64_t kStreamCols = kSubScaledBlockCols;
constexpr int64_t kBytesAheadInL2 = 12 << 10;
// An AllStepsKernel reads no header ahead of its tiles, so half the prefetch distance is enough. A
// Zen 3 reads a tenth faster for it.
constexpr int64_t kAllStepsAhead = kStreamAhead / 2;

// The bytes of a panel for each step, with its share of the headers.
LOWBIT_INLINE int64_t bytes_for_step(const Matrix& tiled) {
  return ceil_div(tiled.data.row_bytes, ceil_div(tiled.cols, kStepCols));
}

template <Int8Slice Slice>
int64_t multiply_tiles(const MatmulProblem& p, const uint8_t* workspace, int64_t begin, int64_t end,
                       const PackedX& x, const Microkernels<Slice>& kernels) {
  const Matrix& weights = p.weights;
  const PanelLayout layout(weights);
  const typename Slice::Reader reader(weights.format);
  Slice slice;
  SliceShape shape(weights, layout);
  const int64_t slice_cols = Slice::most_cols(weights.format);
  const int64_t step_bytes = bytes_for_step(weights);
  const int64_t distance = is_across_pages(p.prefetching) ? kStreamAhead : kBytesAheadInL2;
  return for_each_block<Blocking{.most_nc = kPanelRows}>(
      p, begin, end, [&](const OutputBlock& block) {
        const int64_t panel = block.top_n / kPanelRows;
        // The calls share the prefetching, so that memory is busy for as long as the arithmetic is.
        const int64_t share = ceil_div(step_bytes, kernels.calls_for(block.rows));
        for (int64_t col = 0; col < p.k(); col += slice_cols) {
          shape.move_to(col, min(slice_cols, p.k() - col));
          reader.read(tiled_params(weights, layout, panel, shape), slice);
          slice.tiles = tiles_of(weights, panel, shape);
          for (int64_t m = 0, call = 0; m < block.rows; ++call) {
            const int64_t rows = kernels.next_rows(block.rows - m);
            kernels.for_rows[rows](
                &slice, shape, workspace + x.at(block.top_m + m, col),
                {distance + call * shape.steps * share, int32_t(share), p.prefetching},
                block.sums[m]);
            m += rows;
          }
        }
        undo_row_scaling(block, workspace);
      });
}

// Some cores read memory faster from several places at once than from one. So a call's panels are
// cut into `Streams` ranges, which are read side by side. An item is that many panels.
//
//   panels    | stream 0 ---->   | stream 1 ---->   | stream 2 ---->   |
//
// Past the last panel come copies of it, whose sums are never written.
template <int64_t Streams, Int8Slice Slice>
int64_t multiply_streams(const MatmulProblem& p, const uint8_t* workspace, int64_t begin,
                         int64_t end, const PackedX& x, const Microkernels<Slice>& kernels) {
  static_assert(Streams * kPanelRows <= kNc);
  const Matrix& weights = p.weights;
  const PanelLayout layout(weights);
  const typename Slice::Reader reader(weights.format);
  const bool takes_all_steps = kernels.for_all_steps != nullptr;
  const Ahead ahead = {
      takes_all_steps && !is_across_pages(p.prefetching) ? kAllStepsAhead : kStreamAhead,
      int32_t(bytes_for_step(weights)), p.prefetching};
  const int64_t stream_panels = end - begin;
  const int64_t last = (p.n() - 1) / kPanelRows;
  Slice slices[Streams];
  SliceShape shape(weights, layout);
  for (int64_t first = begin * Streams; first < begin * Streams + stream_panels; ++first) {
    alignas(kCacheLine) Sums sums = {};
    const auto panel_of = [=](int64_t stream) { return min(first + stream * stream_panels, last); };
    if (takes_all_steps) {
      const uint8_t* panels[Streams];
      for (int64_t i = 0; i < Streams; ++i) panels[i] = weights.data.row(panel_of(i));
      kernels.for_all_steps(panels, layout, step_count(p), workspace + x.at(0, 0), ahead, sums);
    } else {
      for (int64_t col = 0; col < p.k(); col += kStreamCols) {
        shape.move_to(col, min(kStreamCols, p.k() - col));
#pragma GCC unroll 1
        for (int64_t i = 0; i < Streams; ++i) {
          reader.read(tiled_params(weights, layout, panel_of(i), shape), slices[i]);
          slices[i].tiles = tiles_of(weights, panel_of(i), shape);
        }
        kernels.for_streams(slices, shape, workspace + x.at(0, col), ahead, sums);
      }
    }
    undo_row_scaling(OutputBlock{.top_m = 0, .rows = 1, .top_n = 0, .cols = kNc, .sums = &sums},
                     workspace);
#pragma GCC unroll 1
    for (int64_t i = 0; i < Streams; ++i) {
      const int64_t n = (first + i * stream_panels) * kPanelRows;
      if (n < p.n()) write_sums(p, 0, n, min(kPanelRows, p.n() - n), sums + i * kPanelRows);
    }
  }
  return kNoFault;
}

// An item is `Panels` panels, which the microkernels take side by side. Past the last panel come
// copies of it, whose sums are never written. arrange(slice, shape, bytes) may change each.
template <int64_t Panels, Int8Slice Slice, class Arrange>
LOWBIT_INLINE int64_t multiply_staged(const MatmulProblem& p, const uint8_t* workspace,
                                      int64_t begin, int64_t end, const PackedX& x,
                                      const Microkernels<Slice>& kernels, Arrange arrange) {
  const Matrix& weights = p.weights;
  const PanelLayout layout(weights);
  const typename Slice::Reader reader(weights.format);
  alignas(kCacheLine) uint8_t bytes[Panels][kStagedCols * kPanelRows];
  SliceShape shape(weights, layout);
  Slice slices[Panels];
  constexpr Blocking kBlocking = {.panels_in_item = Panels};
  return for_each_block<kBlocking>(p, begin, end, [&](const OutputBlock& block) {
    const int64_t calls = kernels.calls_for(block.rows);
    const auto visit = [&](const PanelSlice& first, int64_t n) {
      shape.move_to(first.col, first.count);
      SlicePrefetcher prefetcher(p, first, Panels, block.cols, Panels + calls);
#pragma GCC unroll 1
      for (int64_t i = 0; i < Panels; ++i) {
        prefetcher.prefetch_share();
        const PanelSlice own = later_panel(p, first, i);
        stage_operands(weights, own, shape, bytes[i]);
        reader.read(SliceParams(weights, layout, own.panel, shape).raw(), slices[i]);
        slices[i].tiles = bytes[i];
        arrange(slices[i], shape, bytes[i]);
      }
      for (int64_t m = 0; m < block.rows;) {
        prefetcher.prefetch_share();
        const int64_t rows = kernels.next_rows(block.rows - m);
        kernels.for_rows[rows](slices, shape, workspace + x.at(block.top_m + m, first.col), {},
                               block.sums[m] + n);
        m += rows;
      }
    };
    for_each_slice<Panels>(p, block, min(kStagedCols, Slice::most_cols(weights.format)), visit);
    undo_row_scaling(block, workspace);
  });
}

}  // namespace lowbit::LOWBIT_DOT
