// FP8 weights as the caller has them, decoded in registers, for a few rows of x.
//
// A vector of bytes is two of f16 (see decode_fp8): its even columns and its odd ones. x is put in
// that order beforehand. A row's scale is applied to the finished sum, and so is its NaN: the loop
// only keeps note of whether the row had one.
#include "kernels/cpu/codecs/fp8.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/matmul/activations.h"
#include "kernels/cpu/matmul/blocks.h"

namespace lowbit::LOWBIT_ISA {
namespace {

constexpr int64_t kTileM = 4;
constexpr int64_t kRunCols = 1024;  // their x, for kTileM rows, stays in L1

int64_t padded_cols(const MatmulProblem& p) { return round_up(p.k(), kVectorBytes); }

int64_t prepare(const MatmulProblem& p, uint8_t* workspace, int64_t begin, int64_t end) {
  alignas(kVectorBytes) float values[kChunk];
  for (int64_t m = begin; m < end; ++m) {
    const FloatRow row(p, m);
    float* out = reinterpret_cast<float*>(workspace) + m * padded_cols(p);
    for (int64_t col = 0; col < p.k(); col += kChunk) {
      const int64_t count = min(kChunk, p.k() - col);
      if (count < kChunk) std::memset(values, 0, sizeof values);
      row.read(col, count, values);
      for (int64_t at = 0; at < count; at += kVectorBytes) {
        for (int64_t i = 0; i < kVectorBytes / 2; ++i) {
          out[col + at + i] = values[at + 2 * i];
          out[col + at + kVectorBytes / 2 + i] = values[at + 2 * i + 1];
        }
      }
    }
  }
  return kNoFault;
}

// As many weight rows as leave a register for each sum.
constexpr int64_t weight_rows(int64_t rows) { return rows <= 2 ? 4 : 2; }

struct Tile {
  const uint8_t* weights[4];
  int64_t ahead;  // from any of their bytes to one that will soon be needed
  const float* x;
  int64_t x_stride;
  int64_t cols;
};

template <Scheme Type, int64_t Rows>
__attribute__((flatten)) void multiply_tile(const Tile& tile, float* out) {
  static constexpr Fp8Type kType = fp8_type(Type);
  constexpr int64_t kTileN = weight_rows(Rows);
  F32 sums[Rows][kTileN] = {};
  U8 worst[kTileN] = {};  // 0xFF after a NaN
  const auto add = [&](int64_t col, int64_t j, U8 bytes) {
    if constexpr (!kType.has_infinity) {
      worst[j] = greater(worst[j], kType.has_negative_zero() ? bytes | 0x80 : bytes ^ 0x7F);
    }
    LOWBIT_UNROLL
    for (int64_t odd = 0; odd < 2; ++odd) {
      U16 halves = odd != 0 ? U16(bytes) & 0xFF00 : U16(bytes) << 8;
      if constexpr (!kType.has_infinity) {
        halves = U16(odd != 0 ? I16(bytes) >> 1 : even_bytes_times_128(I8(bytes))) & 0xBF80;
      }
      LOWBIT_UNROLL
      for (int64_t half = 0; half < 2; ++half) {
        const F32 values = widen_f16(halves, half);
        const float* x = tile.x + col + (2 * odd + half) * kLanes;
        LOWBIT_UNROLL
        for (int64_t m = 0; m < Rows; ++m) {
          sums[m][j] = fma(values, load<F32>(x + m * tile.x_stride), sums[m][j]);
        }
      }
    }
  };
  int64_t col = 0;
  for (; col + kVectorBytes <= tile.cols; col += kVectorBytes) {
    LOWBIT_UNROLL
    for (int64_t j = 0; j < kTileN; ++j) {
      prefetch(tile.weights[j], col + tile.ahead);
      add(col, j, in_register(load<U8>(tile.weights[j] + col)));
    }
  }
  LOWBIT_UNROLL
  for (int64_t j = 0; j < kTileN; ++j) {
    if (col < tile.cols) {
      uint8_t tail[kVectorBytes] = {};
      copy_short(tail, tile.weights[j] + col, tile.cols - col);
      add(col, j, load<U8>(tail));
    }
    const float poison = any(I32(worst[j] == 0xFF) != 0) ? kNaN : 0;
    LOWBIT_UNROLL
    for (int64_t m = 0; m < Rows; ++m) out[m * kBlockN + j] += sum_of_lanes(sums[m][j]) + poison;
  }
}

template <Scheme Type, int64_t Rows>
void multiply_rows(const MatmulProblem& p, const float* x, const Block& block, int64_t m) {
  constexpr int64_t kTileN = weight_rows(Rows);
  const Plane& data = p.weights.data;
  for (int64_t col = 0; col < p.k(); col += kRunCols) {
    for (int64_t n = 0; n < block.cols; n += kTileN) {
      const int64_t next_run = col + kRunCols < p.k() ? kRunCols : block.cols * data.stride - col;
      Tile tile = {
          .weights = {},
          .ahead = n + kTileN < block.cols ? kTileN * data.stride : next_run - n * data.stride,
          .x = x + (block.top_m + m) * padded_cols(p) + col,
          .x_stride = padded_cols(p),
          .cols = min(kRunCols, p.k() - col)};
      for (int64_t j = 0; j < kTileN; ++j) {
        tile.weights[j] = data.row(min(block.top_n + n + j, p.n() - 1)) + col;
      }
      multiply_tile<Type, Rows>(tile, block.sums[m] + n);
    }
  }
}

int64_t run(const MatmulProblem& p, const uint8_t* workspace, int64_t begin, int64_t end) {
  return with_fp8_type(p.weights.format.scheme, [&]<Scheme Type>(Fp8Tag<Type>) {
    return for_each_block(p, begin, end, [&](const Block& block) {
      for (int64_t m = 0; m < block.rows; m += kTileM) {
        with_count<kTileM>(min(kTileM, block.rows - m), [&](auto rows) {
          multiply_rows<Type, rows>(p, reinterpret_cast<const float*>(workspace), block, m);
        });
      }
      for (int64_t n = 0; n < block.cols; ++n) {
        const float scale = Fp8Codec(p.weights, block.top_n + n).params(0).scale;
        for (int64_t m = 0; m < block.rows; ++m) {
          block.sums[m][n] = block.sums[m][n] * scale * f16_shortfall(fp8_type(Type));
        }
      }
    });
  });
}

const char* why_not(const MatmulProblem& p) {
  if (p.weights.layout != Layout::kFp8) return "weights are not FP8";
  return p.k() == 0 ? "the rows have no columns" : nullptr;
}

Schedule schedule(const MatmulProblem& p) {
  return schedule_panels(p, {0.14, kTileM, 0.062}, padded_cols(p) * int64_t{sizeof(float)});
}

}  // namespace

constinit const Kernel<MatmulProblem> kMatmulFp8Rows = {.name = "matmul.fp8_rows." LOWBIT_ISA_NAME,
                                                        .needs = kIsaFeatures,
                                                        .why_not = why_not,
                                                        .schedule = schedule,
                                                        .prepare = prepare,
                                                        .run = run,
                                                        .order = SumOrder::kFp8Lanes};

}  // namespace lowbit::LOWBIT_ISA
