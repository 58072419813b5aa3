// Matmul for every format and every kind of activations, in f32.
//
// The workspace holds x as the f32 values that it stands for once rounded, chunk by chunk, so that
// the rows of one chunk lie together. Weights are decoded a panel of 8 rows by one chunk at a time,
// which stays in L1 while a block of x's rows passes over it.
//
// Vectors run along K, so decoded rows need no transposing. Each output is the sum, chunk after
// chunk, of one vector's lanes; its bits depend on neither M nor its place in a tile.
#include "kernels/cpu/codecs/chunk_codec.h"
#include "kernels/cpu/codecs/fp8.h"
#include "kernels/cpu/codecs/groups.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/matmul_parts.h"

namespace lowbit::LOWBIT_ISA {
namespace {

constexpr int64_t kTileM = 3;  // 12 sums, 3 vectors of x and 1 of weights fill 16 registers
constexpr int64_t kTileN = 4;
constexpr int64_t kPanelN = 8;
constexpr int64_t kBlockM = 66;  // a chunk of this many rows of x stays in L2
constexpr int64_t kBlockN = 64;

// Where a chunk of x lies in the workspace.
struct ChunkOfX {
  int64_t count;
  int64_t width;  // padded with zeros, to a size that suits int8 blocks and vectors alike
  int64_t start;

  ChunkOfX(const MatmulProblem& p, int64_t col)
      : count(min(kChunk, p.k() - col)), width(round_up(count, kInt8Block)), start(col * p.m()) {}

  int64_t row(int64_t m) const { return start + m * width; }
};

void round_through_int8(float* values, int64_t width) {
  for (float* at = values; at < values + width; at += kInt8Block) {
    const Int8Block block = round_to_int8(at);
    for (int64_t v = 0; v < kInt8BlockVectors; ++v) {
      store(at + v * kLanes, to_float(block.codes[v]) * block.scale);
    }
  }
}

void round_through_fp8(Scheme scheme, const Fp8Scaling& scaling, float* values, int64_t count) {
  with_fp8_type(scheme, [&]<Scheme Type>(Fp8Tag<Type>) {
    alignas(kVectorBytes) uint8_t codes[kChunk + kSlack];
    fill_codes(codes, 0, count, {values, 0, 0}, [&](int64_t i, int64_t step) {
      return fp8_codes<Type>({values + i, step}, scaling.multiplier, /*plain=*/false);
    });
    decode_fp8<Type, Stores::kCached>(codes, count, scaling.scale, values);
  });
}

void prepare_row(const MatmulProblem& p, float* workspace, int64_t m) {
  const Scheme scheme = p.weights.format.scheme;
  Fp8Scaling scaling = {};
  if (p.activations == Activations::kFp8) {
    scaling = fp8_scaling(fp8_type(scheme), stats_of(p.x, m, 0, p.k()).peak(), p.fp8_options);
  }
  for (int64_t col = 0; col < p.k(); col += kChunk) {
    const ChunkOfX chunk(p, col);
    float* values = workspace + chunk.row(m);
    if (p.activations == Activations::kAlreadyQuantized) {
      chunk_codec(p.x_quantized).decode(p.x_quantized, m, col, chunk.count, values);
      std::memset(values + chunk.count, 0, (chunk.width - chunk.count) * sizeof(float));
      continue;
    }
    widen_to_int8_blocks(p.x, m, col, chunk.count, values);
    if (p.activations == Activations::kInt8) round_through_int8(values, chunk.width);
    if (p.activations == Activations::kFp8) round_through_fp8(scheme, scaling, values, chunk.count);
  }
}

int64_t prepare(const MatmulProblem& p, uint8_t* workspace, int64_t begin, int64_t end) {
  for (int64_t m = begin; m < end; ++m) prepare_row(p, reinterpret_cast<float*>(workspace), m);
  return kNoFault;
}

using Panel = float[kPanelN][kChunk];
using Sums = float[kBlockN];

template <int64_t Rows>
void multiply_tile(const float* x, int64_t width, const float (*weights)[kChunk], Sums* sums,
                   int64_t n) {
  F32 lanes[Rows][kTileN] = {};
  for (int64_t i = 0; i < width; i += kLanes) {
    F32 values[Rows];
    for (int64_t m = 0; m < Rows; ++m) values[m] = load<F32>(x + m * width + i);
    for (int64_t j = 0; j < kTileN; ++j) {
      const F32 weight = in_register(load<F32>(weights[j] + i));
      for (int64_t m = 0; m < Rows; ++m) lanes[m][j] = fma(values[m], weight, lanes[m][j]);
    }
  }
  for (int64_t m = 0; m < Rows; ++m) {
    store(sums[m] + n, load<FourFloats>(sums[m] + n) +
                           sums_of_lanes(lanes[m][0], lanes[m][1], lanes[m][2], lanes[m][3]));
  }
}

// Rows past the last are zeros, so that tiles are always whole.
void decode_panel(const MatmulProblem& p, const ChunkCodec& codec, int64_t top, int64_t col,
                  const ChunkOfX& chunk, Panel& panel) {
  for (int64_t j = 0; j < kPanelN; ++j) {
    const int64_t filled = top + j < p.n() ? chunk.count : 0;
    if (filled > 0) codec.decode(p.weights, top + j, col, filled, panel[j]);
    if (filled < chunk.width)
      std::memset(panel[j] + filled, 0, (chunk.width - filled) * sizeof(float));
  }
}

// out[top_m + (0 to rows), top_n + (0 to cols)]
void multiply_block(const MatmulProblem& p, const float* x, int64_t top_m, int64_t rows,
                    int64_t top_n, int64_t cols) {
  constexpr decltype(&multiply_tile<1>) kTiles[kTileM] = {multiply_tile<1>, multiply_tile<2>,
                                                          multiply_tile<3>};
  const ChunkCodec codec = chunk_codec(p.weights);
  alignas(kCacheLine) Panel panel;
  alignas(kCacheLine) Sums sums[kBlockM];
  std::memset(sums, 0, rows * sizeof(Sums));
  for (int64_t col = 0; col < p.k(); col += kChunk) {
    const ChunkOfX chunk(p, col);
    for (int64_t n = 0; n < cols; n += kPanelN) {
      decode_panel(p, codec, top_n + n, col, chunk, panel);
      for (int64_t m = 0; m < rows; m += kTileM) {
        const auto tile = kTiles[min(kTileM, rows - m) - 1];
        for (int64_t j = 0; j < kPanelN; j += kTileN) {
          tile(x + chunk.row(top_m + m), chunk.width, panel + j, sums + m, n + j);
        }
      }
    }
  }
  for (int64_t m = 0; m < rows; ++m) write_sums(p, top_m + m, top_n, cols, sums[m]);
}

// An item is a panel of weight rows.
int64_t run(const MatmulProblem& p, const uint8_t* workspace, int64_t begin, int64_t end) {
  // A wide block pays for bringing x's rows into cache. With few of them, it is better to read the
  // weights in the order they are stored.
  const int64_t block_n = p.m() <= 4 * kTileM ? kPanelN : kBlockN;
  const int64_t last_n = min(end * kPanelN, p.n());
  for (int64_t n = begin * kPanelN; n < last_n; n += block_n) {
    for (int64_t m = 0; m < p.m(); m += kBlockM) {
      multiply_block(p, reinterpret_cast<const float*>(workspace), m, min(kBlockM, p.m() - m), n,
                     min(block_n, last_n - n));
    }
  }
  return kNoFault;
}

Schedule schedule(const MatmulProblem& p) {
  if (p.m() == 0 || p.n() == 0) return {};
  const double weights = double(p.n()) * double(p.k());
  const double passes = double(ceil_div(p.m(), kBlockM));
  return {.run = {ceil_div(p.n(), kPanelN),
                  weights * (0.3 * passes + 0.04 * double(p.m())) + element_count(p.out)},
          .prepare = {p.m(), 0.5 * double(p.m()) * double(p.k())},
          .workspace_bytes = p.m() * round_up(p.k(), kInt8Block) * int64_t{sizeof(float)}};
}

}  // namespace

constinit const Kernel<MatmulProblem> kMatmulFloat = {.name = "matmul.f32_panels." LOWBIT_ISA_NAME,
                                                      .needs = kIsaFeatures,
                                                      .schedule = schedule,
                                                      .prepare = prepare,
                                                      .run = run};

}  // namespace lowbit::LOWBIT_ISA
