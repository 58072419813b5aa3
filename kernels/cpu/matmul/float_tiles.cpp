// Float activations x 1 to 8 bit weights, with a lane for each weight row.
//
// A piece is unpacked to bytes in L1, and those become the very values that dequantize gives. The
// two kernels sum alike, a piece at a time, and differ only in when they make the values:
//
//   f32_tiles    in registers, for every few rows of x
//   f32_staged   once, into L1
#include "kernels/cpu/codecs/deepspeed.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/matmul/activations.h"
#include "kernels/cpu/matmul/pieces.h"

namespace lowbit::LOWBIT_ISA {
namespace {

constexpr int64_t kPieceCols = 256;
constexpr int64_t kPieceSteps = kPieceCols / kStepCols;
constexpr int64_t kDecodingTileM = 4;

// If a panel is one vector, even and odd columns have sums of their own, or one row of x would wait
// on a single chain.
constexpr int64_t kChains = kPanelVectors == 1 ? 2 : 1;
constexpr int64_t kRowSums = kChains * kPanelVectors;
constexpr int64_t kStagedTileM = kRegisters * 3 / 4 / kRowSums;

using Chunk = ChunkOfX<kPieceCols>;

// A piece's operands and parameters.
class Weights {
 public:
  Weights(const Matrix& matrix, const Piece& piece)
      : params_(matrix, piece), steps_(piece.steps()) {
    stage_operands(matrix, piece, bytes_);
    const Format& format = matrix.format;
    const RawParams& raw = params_.raw();
    if (format.scales == Scales::kReciprocal) {
      widen_floats(format.scale_dtype, raw.scales, raw.count, scales_);
      widen_floats(format.scale_dtype, raw.offsets, raw.count, biases_);
      for (int64_t i = 0; i < raw.count; i += kLanes) store(zeros_ + i, splat(kAnchor));
      return;
    }
    for_each_affine(format, raw, [&](int64_t i, F32 scale, F32 zero, F32 bias) {
      store(scales_ + i, scale);
      store(zeros_ + i, zero + kAnchor);
      store(biases_ + i, bias);
    });
  }

  // Calls visit(col, its chain, v, values) column by column. DeepSpeed's have a `Type`.
  template <DType Type, class Visit>
  LOWBIT_INLINE void for_each_column(Visit visit) const {
    for (int64_t half = 0; half < 2 * steps_; ++half) {
      Affine affine[kPanelVectors];
      for (int64_t v = 0; v < kPanelVectors; ++v) {
        const int64_t at = params_.starts()[half] + v * kLanes;
        affine[v] = {load<F32>(scales_ + at), load<F32>(zeros_ + at), load<F32>(biases_ + at)};
      }
#pragma GCC unroll 1
      for (int64_t quad = half * kStepQuads / 2; quad < (half + 1) * kStepQuads / 2; ++quad) {
        LOWBIT_UNROLL
        for (int i = 0; i < kQuadCols; ++i) {
          LOWBIT_UNROLL
          for (int64_t v = 0; v < kPanelVectors; ++v) {
            const auto operands = load<U32>(bytes_ + quad * kTileBytes + v * kVectorBytes);
            visit(quad * kQuadCols + i, i % kChains, v,
                  affine[v].values<Type>(byte_of_lanes(operands, i)));
          }
        }
      }
    }
  }

 private:
  // An operand is added to 2^23, whose last place is 1, which is cheaper than converting it.
  static constexpr float kAnchor = 0x1p23F;

  struct Affine {
    F32 scale;
    F32 anchored_zero;
    F32 bias;

    template <DType Type>
    LOWBIT_INLINE F32 values(I32 operands) const {
      const F32 steps = F32(operands | I32(splat(kAnchor))) - anchored_zero;
      if constexpr (Type != DType::kNone) return deepspeed_values<Type>(steps, scale, bias);
      return fma(steps, scale, bias);
    }
  };

  const PieceParams params_;
  const int64_t steps_;
  alignas(kCacheLine) uint8_t bytes_[kPieceSteps * kStepBytes];
  alignas(kVectorBytes) float scales_[2 * kPieceSteps * kPanelRows];
  alignas(kVectorBytes) float zeros_[2 * kPieceSteps * kPanelRows];
  alignas(kVectorBytes) float biases_[2 * kPieceSteps * kPanelRows];
};

template <int64_t Rows>
LOWBIT_INLINE void add_tile(const F32 (&sums)[Rows][kChains][kPanelVectors], float* out) {
  LOWBIT_UNROLL
  for (int64_t m = 0; m < Rows; ++m) {
    for (int64_t v = 0; v < kPanelVectors; ++v) {
      add_to(out + m * kBlockN + v * kLanes,
             kChains == 1 ? sums[m][0][v] : sums[m][0][v] + sums[m][kChains - 1][v]);
    }
  }
}

template <int64_t Rows>
LOWBIT_FLATTEN void multiply_decoding(const Weights& weights, const float* x, int64_t width,
                                      float* out) {
  F32 sums[Rows][kChains][kPanelVectors] = {};
  weights.for_each_column<DType::kNone>([&](int64_t col, int64_t chain, int64_t v, F32 values) {
    LOWBIT_UNROLL
    for (int64_t m = 0; m < Rows; ++m)
      sums[m][chain][v] = fma(values, splat(x[m * width + col]), sums[m][chain][v]);
  });
  add_tile(sums, out);
}

template <int64_t Rows>
LOWBIT_FLATTEN __attribute__((noinline)) void multiply_staged(const float* weights, const float* x,
                                                              int64_t width, float* out) {
  F32 sums[Rows][kChains][kPanelVectors] = {};
  const auto add_column = [&](int64_t col, int64_t chain) {
    F32 values[kPanelVectors];
    for (int64_t v = 0; v < kPanelVectors; ++v) {
      values[v] = in_register(load<F32>(weights + col * kPanelRows + v * kLanes));
    }
    LOWBIT_UNROLL
    for (int64_t m = 0; m < Rows; ++m) {
      const F32 factor = splat(x[m * width + col]);
      for (int64_t v = 0; v < kPanelVectors; ++v)
        sums[m][chain][v] = fma(values[v], factor, sums[m][chain][v]);
    }
  };
  for (int64_t col = 0; col < width; col += 4) {
    LOWBIT_UNROLL
    for (int64_t i = 0; i < 4; ++i) add_column(col + i, i % kChains);
  }
  add_tile(sums, out);
}

template <DType Type>
LOWBIT_FLATTEN void decode(const Weights& weights, float* __restrict values) {
  weights.for_each_column<Type>([values](int64_t col, int64_t /*chain*/, int64_t v, F32 column) {
    store(values + col * kPanelRows + v * kLanes, column);
  });
}

auto decoder_for(const Format& format) {
  if (format.scales != Scales::kReciprocal) return decode<DType::kNone>;
  return with_float_type(format.scale_dtype,
                         []<DType Type>(DTypeTag<Type>) { return decode<Type>; });
}

template <bool Staged>
int64_t run(const MatmulProblem& p, const uint8_t* workspace, int64_t begin, int64_t end) {
  constexpr int64_t kTileM = Staged ? kStagedTileM : kDecodingTileM;
  alignas(kCacheLine) float values[Staged ? kPieceCols * kPanelRows : 1];
  return for_each_block(p, begin, end, [&](const Block& block) {
    for_each_piece_of<kPieceCols>(p, block, [&](const Piece& piece, const Piece& next, int64_t n) {
      const Weights weights(p.weights, piece);
      if constexpr (Staged) decoder_for(p.weights.format)(weights, values);
      const Chunk chunk(p, piece.col);
      for (int64_t m = 0; m < block.rows; m += kTileM) {
        prefetch_piece(p.weights, next, m / kTileM, ceil_div(block.rows, kTileM));
        const float* x = reinterpret_cast<const float*>(workspace) + chunk.row(block.top_m + m);
        with_count<kTileM>(min(kTileM, block.rows - m), [&](auto rows) {
          if constexpr (Staged) {
            multiply_staged<rows>(values, x, chunk.width, block.sums[m] + n);
          } else {
            multiply_decoding<rows>(weights, x, chunk.width, block.sums[m] + n);
          }
        });
      }
    });
  });
}

const char* why_not_staged(const MatmulProblem& p) {
  return suits_tiles(p.weights) ? nullptr : kNotForTiles;
}

const char* why_not_decoding(const MatmulProblem& p) {
  if (p.weights.format.scales == Scales::kReciprocal) return "DeepSpeed's values need a division";
  return why_not_staged(p);
}

double unpacking_cost(const MatmulProblem& p) {
  return p.weights.layout == Layout::kTiles ? 0.05 : 0.21;
}

Schedule schedule_decoding(const MatmulProblem& p) {
  return schedule_panels(p, {unpacking_cost(p) + 0.17, kDecodingTileM, 0.072}, float_row_bytes(p));
}

Schedule schedule_staged(const MatmulProblem& p) {
  const double decoding = p.weights.format.scales == Scales::kReciprocal ? 0.95 : 0.22;
  return schedule_panels(p, {unpacking_cost(p) + decoding, kBlockM, 0.056}, float_row_bytes(p));
}

}  // namespace

constinit const Kernel<MatmulProblem> kMatmulF32Tiles = {
    .name = "matmul.f32_tiles." LOWBIT_ISA_NAME,
    .needs = kIsaFeatures,
    .why_not = why_not_decoding,
    .schedule = schedule_decoding,
    .prepare = prepare_float_chunks<kPieceCols>,
    .run = run<false>,
    .order = SumOrder::kFloatColumns};

constinit const Kernel<MatmulProblem> kMatmulF32Staged = {
    .name = "matmul.f32_staged." LOWBIT_ISA_NAME,
    .needs = kIsaFeatures,
    .why_not = why_not_staged,
    .schedule = schedule_staged,
    .prepare = prepare_float_chunks<kPieceCols>,
    .run = run<true>,
    .order = SumOrder::kFloatColumns};

}  // namespace lowbit::LOWBIT_ISA
