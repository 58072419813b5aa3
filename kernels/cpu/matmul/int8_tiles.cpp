// int8 activations x 1 to 8 bit weights, with a lane for each weight row, so no horizontal sum.
//
// Each step of 32 columns is an exact integer, which is then scaled and added in f32. Offsets add
// offset * sum(x) in a pass of their own. The two kernels differ only in where operands come from:
//
//   i8_tiles    unpacks prepacked tiles in registers, once for every 4 rows of x
//   i8_staged   first unpacks a piece to bytes in L1, from tiles or from the caller's own rows
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/matmul/int8_steps.h"
#include "kernels/cpu/matmul/pieces.h"

namespace lowbit::LOWBIT_ISA {
namespace {

constexpr int64_t kTileM = kInt8TileM;
static_assert(kWholeTilesM % kTileM == 0);

// The workspace holds steps by chunk, then tile of rows, then step, then row: as they are read.
LOWBIT_INLINE int64_t first_step_of_tile(const MatmulProblem& p, int64_t chunk_step, int64_t top) {
  return chunk_step * p.m() + top * min(kChunkSteps, step_count(p) - chunk_step);
}

template <class Visit>
LOWBIT_INLINE void with_dot_bits(const Format& format, Visit visit) {
  with_bits(format.bits, [&]<int Bits>(BitsTag<Bits>) { visit(BitsTag<dot_bits(Bits)>{}); });
}

template <int Bits>
void prepare_row(const MatmulProblem& p, StepOfX<Bits>* steps, int64_t m) {
  const int64_t top = m / kTileM * kTileM;
  const int64_t rows = min(kTileM, p.m() - top);
  const int middle = middle_operand(p.weights.format);
  for_each_int8_block(p, m, [&](int64_t step, const Int8Block& block) {
    const int64_t within = step % kChunkSteps;
    steps[first_step_of_tile(p, step - within, top) + within * rows + m - top] = {block, middle};
  });
}

int64_t prepare(const MatmulProblem& p, uint8_t* workspace, int64_t begin, int64_t end) {
  with_dot_bits(p.weights.format, [&]<int Bits>(BitsTag<Bits>) {
    auto* steps = reinterpret_cast<StepOfX<Bits>*>(workspace);
    for (int64_t m = begin; m < end; ++m) prepare_row(p, steps, m);
  });
  return kNoFault;
}

// A piece of weights, ready to multiply.
struct Weights {
  const uint8_t* tiles;
  const uint8_t* ahead;  // the next piece's
  int64_t steps;
  const uint8_t* starts;  // in the two below
  alignas(kVectorBytes) float scales[kChunkSteps * kPanelRows];
  alignas(kVectorBytes) float offsets[kChunkSteps * kPanelRows];
};

template <class Reader, int Bits, bool Streams, int64_t Rows>
__attribute__((flatten)) void multiply_tile(const Weights& weights, const StepOfX<Bits>* x,
                                            float* out) {
  F32 sums[Rows][kPanelVectors];
  for (int64_t m = 0; m < Rows; ++m) {
    for (int64_t v = 0; v < kPanelVectors; ++v)
      sums[m][v] = load<F32>(out + m * kBlockN + v * kLanes);
  }
  const uint8_t* tiles = weights.tiles;
  for (int64_t step = 0; step < weights.steps; ++step, x += Rows, tiles += Reader::kBytes) {
    if constexpr (Streams) prefetch(weights.ahead, step * Reader::kBytes, Reader::kBytes);
    const float* scales = weights.scales + weights.starts[step];
    Int8Dot<Bits>::template multiply<Rows, kPanelVectors>(
        [&](int quad, int64_t v) { return Reader::read(tiles, quad, v); },
        [&](int64_t m, int word) { return splat(x[m].words[word]); },
        [&](int64_t m, int64_t v, I32 exact) {
          const F32 scale = load<F32>(scales + v * kLanes) * x[m].scale;
          sums[m][v] = fma(to_float(exact), scale, sums[m][v]);
        });
  }
  for (int64_t m = 0; m < Rows; ++m) {
    for (int64_t v = 0; v < kPanelVectors; ++v) store(out + m * kBlockN + v * kLanes, sums[m][v]);
  }
}

// Even and odd steps have sums of their own, or one row of x would wait on a single chain.
template <int Bits, int64_t Rows>
void add_offsets(const Weights& weights, const StepOfX<Bits>* x, float* out) {
  for (int64_t n = 0; n < kPanelRows; n += kLanes) {
    F32 even[Rows] = {};
    F32 odd[Rows] = {};
    const auto add = [&](F32(&sums)[Rows], int64_t step) {
      const auto offset = load<F32>(weights.offsets + weights.starts[step] + n);
      for (int64_t m = 0; m < Rows; ++m) {
        sums[m] = fma(offset, splat(x[step * Rows + m].total), sums[m]);
      }
    };
    for (int64_t step = 0; step < weights.steps; step += 2) {
      add(even, step);
      if (step + 1 < weights.steps) add(odd, step + 1);
    }
    for (int64_t m = 0; m < Rows; ++m) add_to(out + m * kBlockN + n, even[m] + odd[m]);
  }
}

template <class Reader, int Bits, bool Streams>
void multiply_rows(int64_t rows, const Weights& weights, bool has_offsets, const uint8_t* steps,
                   int64_t first, float* out) {
  const auto* x = reinterpret_cast<const StepOfX<Bits>*>(steps) + first;
  with_count<kTileM>(rows, [&](auto count) {
    multiply_tile<Reader, Bits, Streams, count>(weights, x, out);
    if (has_offsets) add_offsets<Bits, count>(weights, x, out);
  });
}

using Microkernel = decltype(&multiply_rows<TileReader<8>, 8, false>);

template <bool Staged>
int64_t multiply(const MatmulProblem& p, Microkernel microkernel, const uint8_t* workspace,
                 int64_t begin, int64_t end) {
  const Matrix& matrix = p.weights;
  alignas(kCacheLine) uint8_t bytes[Staged ? kChunkSteps * kStepBytes : 1];
  Weights weights;
  return for_each_block(p, begin, end, [&](const Block& block) {
    const int64_t tiles = ceil_div(block.rows, kTileM);
    for_each_piece_of<kChunk>(p, block, [&](const Piece& piece, const Piece& next, int64_t n) {
      const PieceParams params(matrix, piece);
      to_centred(matrix.format, params.raw(), weights.scales, weights.offsets);
      weights.starts = params.starts();
      weights.steps = piece.steps();
      if constexpr (Staged) {
        stage_operands(matrix, piece, bytes);
        weights.tiles = bytes;
      } else {
        weights.tiles = tiles_of(matrix, piece);
        weights.ahead = tiles_of(matrix, next);
        prefetch_params(matrix, next);
      }
      for (int64_t m = 0; m < block.rows; m += kTileM) {
        if constexpr (Staged) prefetch_piece(matrix, next, m / kTileM, tiles);
        microkernel(min(kTileM, block.rows - m), weights, params.raw().offsets != nullptr,
                    workspace, first_step_of_tile(p, piece.col / kStepCols, block.top_m + m),
                    block.sums[m] + n);
      }
    });
  });
}

int64_t run_tiles(const MatmulProblem& p, const uint8_t* workspace, int64_t begin, int64_t end) {
  Microkernel microkernel = nullptr;
  with_tile_reader(p.weights.format, [&]<class Reader>(Reader /*tag*/) {
    microkernel = multiply_rows<Reader, dot_bits(Reader::kBits), true>;
  });
  return multiply<false>(p, microkernel, workspace, begin, end);
}

int64_t run_staged(const MatmulProblem& p, const uint8_t* workspace, int64_t begin, int64_t end) {
  Microkernel microkernel = nullptr;
  with_dot_bits(p.weights.format, [&]<int Bits>(BitsTag<Bits>) {
    microkernel = multiply_rows<TileReader<8>, Bits, false>;
  });
  return multiply<true>(p, microkernel, workspace, begin, end);
}

const char* why_not_tiles(const MatmulProblem& p) {
  return p.weights.layout == Layout::kTiles ? why_not_int8(p)
                                            : "weights are not prepacked as tiles";
}

const char* why_not_staged(const MatmulProblem& p) { return why_not_int8_steps(p); }

// By bits, from 4.
constexpr double kCostOfRow[] = {0.036, 0.043, 0.046, 0.059, 0.058};

Schedule schedule(const MatmulProblem& p, double for_each_pass, int64_t rows_in_pass) {
  int64_t step_bytes = 0;
  with_dot_bits(p.weights.format,
                [&]<int Bits>(BitsTag<Bits>) { step_bytes = sizeof(StepOfX<Bits>); });
  const double for_each_row = kCostOfRow[max(p.weights.format.bits - 4, 0)];
  return schedule_panels(p, {for_each_pass, rows_in_pass, for_each_row},
                         step_count(p) * step_bytes);
}

Schedule schedule_tiles(const MatmulProblem& p) {
  const int bits = p.weights.format.bits;
  return schedule(p, bits == 8 ? 0 : bits % 2 == 0 ? 0.008 : 0.014, kTileM);
}

Schedule schedule_staged(const MatmulProblem& p) {
  return schedule(p, p.weights.layout == Layout::kTiles ? 0.055 : 0.19, kBlockM);
}

}  // namespace

constinit const Kernel<MatmulProblem> kMatmulI8Tiles = {.name = "matmul.i8_tiles." LOWBIT_ISA_NAME,
                                                        .needs = kIsaFeatures,
                                                        .why_not = why_not_tiles,
                                                        .schedule = schedule_tiles,
                                                        .prepare = prepare,
                                                        .run = run_tiles,
                                                        .order = SumOrder::kInt8Steps};

constinit const Kernel<MatmulProblem> kMatmulI8Staged = {
    .name = "matmul.i8_staged." LOWBIT_ISA_NAME,
    .needs = kIsaFeatures,
    .why_not = why_not_staged,
    .schedule = schedule_staged,
    .prepare = prepare,
    .run = run_staged,
    .order = SumOrder::kInt8Steps};

}  // namespace lowbit::LOWBIT_ISA
