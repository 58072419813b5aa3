// Matmul for every format and every kind of activations, in f32.
//
// Weights are decoded 8 rows by one chunk at a time, which stays in L1 while a block of x's rows
// passes over it. Vectors run along K, so decoded rows need no transposing. Each output is the sum,
// chunk after chunk, of one vector's lanes.
#include "kernels/cpu/codecs/chunk_codec.h"
#include "kernels/cpu/matmul/driver.h"
#include "kernels/cpu/matmul/pack/activations.h"
#include "kernels/formats/code_places.h"
#include "kernels/interface/cpu_records.h"

namespace lowbit::LOWBIT_ISA {
namespace {

// Each row takes 4 sums and a vector of x, and one register is left for the weights.
constexpr int64_t kMr = (kRegisters - 1) / 5;
constexpr int64_t kNr = 4;
constexpr int64_t kDecodedRows = 8;

using Chunk = ChunkOfX<kChunk>;
using Decoded = float[kDecodedRows][kChunk];

template <int64_t Rows>
void microkernel(const float* x, int64_t width, const float (*weights)[kChunk], Sums* sums,
                 int64_t n) {
  assert(width % kLanes == 0 && width <= kChunk && n + kNr <= kNc);
  F32 lanes[Rows][kNr] = {};
  for (int64_t i = 0; i < width; i += kLanes) {
    F32 values[Rows];
    for (int64_t m = 0; m < Rows; ++m) values[m] = load<F32>(x + m * width + i);
    LOWBIT_UNROLL
    for (int64_t j = 0; j < kNr; ++j) {
      const F32 weight = in_register(load<F32>(weights[j] + i));
      for (int64_t m = 0; m < Rows; ++m) lanes[m][j] = fma(values[m], weight, lanes[m][j]);
    }
  }
  LOWBIT_UNROLL
  for (int64_t m = 0; m < Rows; ++m) {
    store(sums[m] + n, load<FourFloats>(sums[m] + n) + sums_of_lanes(lanes[m]));
  }
}

// Rows past the last are zeros, so that the microkernel always has nr rows.
void decode_rows(const Matrix& weights, int64_t top, int64_t col, const Chunk& chunk,
                 Decoded& decoded) {
  const Decoder decode = chunk_codec(weights).decode;
  const int64_t chunk_bytes = bytes_before(weights, kChunk);
  for (int64_t j = 0; j < kDecodedRows; ++j) {
    const int64_t filled = top + j < weights.rows ? chunk.count : 0;
    if (filled > 0) decode(weights, top + j, col, filled, decoded[j]);
    if (filled > 0 && !is_tiled(weights)) {
      prefetch(weights.data.row(top + j), (col / kChunk + 1) * chunk_bytes, chunk_bytes);
    }
    if (filled < chunk.width) {
      std::memset(decoded[j] + filled, 0, (chunk.width - filled) * sizeof(float));
    }
  }
}

void multiply_block(const MatmulProblem& p, const float* x, const OutputBlock& block) {
  alignas(kCacheLine) Decoded decoded;
  for (int64_t col = 0; col < p.k(); col += kChunk) {
    const Chunk chunk(p, col);
    for (int64_t n = 0; n < block.cols; n += kDecodedRows) {
      decode_rows(p.weights, block.top_n + n, col, chunk, decoded);
      for (int64_t m = 0; m < block.rows; m += kMr) {
        with_count<kMr>(min(kMr, block.rows - m), [&](auto rows) {
#pragma GCC unroll 1
          for (int64_t j = 0; j < kDecodedRows; j += kNr) {
            microkernel<rows>(x + chunk.row(block.top_m + m), chunk.width, decoded + j,
                              block.sums + m, n + j);
          }
        });
      }
    }
  }
}

int64_t run(const MatmulProblem& p, const uint8_t* workspace, int64_t begin, int64_t end) {
  return for_each_block(p, begin, end, [&](const OutputBlock& block) {
    multiply_block(p, reinterpret_cast<const float*>(workspace), block);
  });
}

Schedule schedule(const MatmulProblem& p) {
  const double decoding =
      costs::kF32PanelsDecoding.of(p.weights) +
      (p.weights.format.scales == Scales::kReciprocal ? costs::kF32PanelsDividing : 0);
  return schedule_panels(p, {decoding, kMc, costs::kF32PanelsRow}, float_row_bytes(p));
}

}  // namespace

constinit const Kernel<MatmulProblem> kMatmulF32Panels = {
    .name = "matmul.f32_panels." LOWBIT_ISA_NAME,
    .needs = kIsaMask,
    .schedule = schedule,
    .prepare = prepare_float_chunks<kChunk>,
    .run = run,
    .order = SumOrder::kFloatLanes,
    .round_row = round_row};

}  // namespace lowbit::LOWBIT_ISA
