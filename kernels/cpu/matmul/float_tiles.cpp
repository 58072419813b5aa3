// Float activations x 1 to 8 bit weights, with a lane for each weight row.
//
// A piece is unpacked to bytes in L1, and those become the very values that dequantize gives. The
// two kernels sum alike, a span at a time, and differ only in when they make the values:
//
//   f32_tiles    in registers, for every few rows of x
//   f32_staged   once, into L1
#include <utility>

#include "kernels/cpu/codecs/deepspeed.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/matmul/activations.h"
#include "kernels/cpu/matmul/pieces.h"

namespace lowbit::LOWBIT_ISA {
namespace {

constexpr int64_t kPieceCols = 256;
constexpr int64_t kPieceSteps = kPieceCols / kStepCols;
constexpr int64_t kDecodingTileM = 4;

// If a panel is one vector, three go side by side, or every multiply-add would need its own load of
// x. Their values then fit in L1 only for half a piece.
constexpr int64_t kPanels = kPanelVectors == 1 ? 3 : 1;
constexpr int64_t kSpanCols = kPanels == 1 ? kPieceCols : kPieceCols / 2;
constexpr int64_t kVectors = kPanels * kPanelVectors;
constexpr int64_t kStagedTileM = kRegisters * 3 / 4 / kVectors;

using Chunk = ChunkOfX<kPieceCols>;

// An operand is added to 2^23, whose last place is 1, which is cheaper than converting it.
constexpr float kAnchor = 0x1p23F;

struct Affine {
  F32 scale;
  F32 anchored_zero;
  F32 bias;

  // DeepSpeed's have a `Type`.
  template <DType Type>
  LOWBIT_INLINE F32 values(I32 operands) const {
    const F32 steps = F32(operands | I32(splat(kAnchor))) - anchored_zero;
    if constexpr (Type != DType::kNone) return deepspeed_values<Type>(steps, scale, bias);
    return fma(steps, scale, bias);
  }
};

// A piece's operands and parameters.
class Weights {
 public:
  Weights(const Matrix& matrix, const Piece& piece) : params_(matrix, piece) {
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

  LOWBIT_INLINE Affine affine(int64_t half_step, int64_t v) const {
    const int64_t at = params_.starts()[half_step] + v * kLanes;
    return {load<F32>(scales_ + at), load<F32>(zeros_ + at), load<F32>(biases_ + at)};
  }
  LOWBIT_INLINE U32 operands(int64_t quad, int64_t v) const {
    return load<U32>(bytes_ + quad * kTileBytes + v * kVectorBytes);
  }

 private:
  const PieceParams params_;
  alignas(kCacheLine) uint8_t bytes_[kPieceSteps * kStepBytes];
  alignas(kVectorBytes) float scales_[2 * kPieceSteps * kPanelRows];
  alignas(kVectorBytes) float zeros_[2 * kPieceSteps * kPanelRows];
  alignas(kVectorBytes) float biases_[2 * kPieceSteps * kPanelRows];
};

// Whole steps of kPanels pieces, from `col` of each.
struct Span {
  const Weights* panels;
  int64_t col;
  int64_t cols;

  // Calls visit(its own column, v, values) column by column.
  template <DType Type, class Visit>
  LOWBIT_INLINE void for_each_column(Visit visit) const {
    constexpr int64_t kHalfStep = kStepCols / 2;
    for (int64_t first = 0; first < cols; first += kHalfStep) {
      Affine affine[kVectors];
      LOWBIT_UNROLL
      for (int64_t v = 0; v < kVectors; ++v) {
        affine[v] = panels[v / kPanelVectors].affine((col + first) / kHalfStep, v % kPanelVectors);
      }
#pragma GCC unroll 1
      for (int64_t quad = first / kQuadCols; quad < (first + kHalfStep) / kQuadCols; ++quad) {
        LOWBIT_UNROLL
        for (int i = 0; i < kQuadCols; ++i) {
          LOWBIT_UNROLL
          for (int64_t v = 0; v < kVectors; ++v) {
            const U32 operands =
                panels[v / kPanelVectors].operands(col / kQuadCols + quad, v % kPanelVectors);
            visit(quad * kQuadCols + i, v, affine[v].values<Type>(byte_of_lanes(operands, i)));
          }
        }
      }
    }
  }
};

template <int64_t Rows>
LOWBIT_INLINE void add_tile(const F32 (&sums)[Rows][kVectors], float* out) {
  LOWBIT_UNROLL
  for (int64_t m = 0; m < Rows; ++m) {
    for (int64_t v = 0; v < kVectors; ++v) add_to(out + m * kBlockN + v * kLanes, sums[m][v]);
  }
}

template <int64_t Rows>
LOWBIT_FLATTEN void multiply_decoding(Span span, const float* x, int64_t width, float* out) {
  F32 sums[Rows][kVectors] = {};
  span.for_each_column<DType::kNone>([&](int64_t col, int64_t v, F32 values) {
    LOWBIT_UNROLL
    for (int64_t m = 0; m < Rows; ++m)
      sums[m][v] = fma(values, splat(x[m * width + col]), sums[m][v]);
  });
  add_tile(sums, out);
}

template <int64_t Rows>
LOWBIT_FLATTEN __attribute__((noinline)) void multiply_staged(const float* weights, int64_t cols,
                                                              const float* x, int64_t width,
                                                              float* out) {
  F32 sums[Rows][kVectors] = {};
  const auto add_column = [&](int64_t col) {
    F32 values[kVectors];
    for (int64_t v = 0; v < kVectors; ++v) {
      values[v] = in_register(load<F32>(weights + (col * kVectors + v) * kLanes));
    }
    LOWBIT_UNROLL
    for (int64_t m = 0; m < Rows; ++m) {
      const F32 factor = splat(x[m * width + col]);
      for (int64_t v = 0; v < kVectors; ++v) sums[m][v] = fma(values[v], factor, sums[m][v]);
    }
  };
  // Unrolled any further, GCC spills the sums of panels that go side by side.
  constexpr int64_t kAtOnce = kPanels == 1 ? 4 : 2;
  for (int64_t col = 0; col < cols; col += kAtOnce) {
    LOWBIT_UNROLL
    for (int64_t i = 0; i < kAtOnce; ++i) add_column(col + i);
  }
  add_tile(sums, out);
}

template <DType Type>
LOWBIT_FLATTEN void decode(Span span, float* __restrict values) {
  span.for_each_column<Type>([values](int64_t col, int64_t v, F32 column) {
    store(values + (col * kVectors + v) * kLanes, column);
  });
}

auto decoder_for(const Format& format) {
  if (format.scales != Scales::kReciprocal) return decode<DType::kNone>;
  return with_float_type(format.scale_dtype,
                         []<DType Type>(DTypeTag<Type>) { return decode<Type>; });
}

template <bool Staged, int64_t... Panel>
LOWBIT_INLINE void multiply_pieces(const MatmulProblem& p, const float* all_x, const Block& block,
                                   const Piece& piece, const Piece& next, int64_t n,
                                   std::integer_sequence<int64_t, Panel...> /*tag*/) {
  constexpr int64_t kTileM = Staged ? kStagedTileM : kDecodingTileM;
  alignas(kCacheLine) float values[Staged ? kSpanCols * kVectors * kLanes : 1];
  const Weights panels[] = {Weights(p.weights, beside(p, piece, Panel))...};
  const Chunk chunk(p, piece.col);
  const int64_t shares = ceil_div(block.rows, kTileM) * ceil_div(chunk.width, kSpanCols);
  for (int64_t col = 0, share = 0; col < chunk.width; col += kSpanCols) {
    const Span span = {panels, col, min(kSpanCols, chunk.width - col)};
    if constexpr (Staged) decoder_for(p.weights.format)(span, values);
    for (int64_t m = 0; m < block.rows; m += kTileM, ++share) {
      (prefetch_piece(p.weights, beside(p, next, Panel), share, shares), ...);
      const float* x = all_x + chunk.row(block.top_m + m) + col;
      with_count<kTileM>(min(kTileM, block.rows - m), [&](auto rows) {
        if constexpr (Staged) {
          multiply_staged<rows>(values, span.cols, x, chunk.width, block.sums[m] + n);
        } else {
          multiply_decoding<rows>(span, x, chunk.width, block.sums[m] + n);
        }
      });
    }
  }
}

template <bool Staged>
int64_t run(const MatmulProblem& p, const uint8_t* workspace, int64_t begin, int64_t end) {
  return for_each_block<kPanels>(p, begin, end, [&](const Block& block) {
    for_each_piece_of<kPieceCols, kPanels>(
        p, block, [&](const Piece& piece, const Piece& next, int64_t n) {
          multiply_pieces<Staged>(p, reinterpret_cast<const float*>(workspace), block, piece, next,
                                  n, std::make_integer_sequence<int64_t, kPanels>{});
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
  return schedule_panels(p, {unpacking_cost(p) + 0.17, kDecodingTileM, 0.072, kPanels},
                         float_row_bytes(p));
}

Schedule schedule_staged(const MatmulProblem& p) {
  const double decoding = p.weights.format.scales == Scales::kReciprocal ? 0.95 : 0.22;
  const double for_each_row = kLanes == 16 ? 0.064 : 0.056;
  return schedule_panels(p, {unpacking_cost(p) + decoding, kBlockM, for_each_row, kPanels},
                         float_row_bytes(p));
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
