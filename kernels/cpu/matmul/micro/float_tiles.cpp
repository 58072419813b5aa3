// Float activations x 1 to 8 bit weights, with a lane for each weight row.
//
// A slice is unpacked to bytes in L1, and those become the very values that dequantize gives. The
// two kernels sum in the same order, and differ only in when they make the values:
//
//   f32_tiles    in registers, for every few rows of x
//   f32_staged   once, into L1
#include <utility>

#include "kernels/cpu/codecs/deepspeed.h"
#include "kernels/cpu/matmul/pack/activations.h"
#include "kernels/cpu/matmul/pack/affine_vectors.h"
#include "kernels/cpu/matmul/slices.h"
#include "kernels/interface/cpu_records.h"

namespace lowbit::LOWBIT_ISA {
namespace {

constexpr int64_t kSliceCols = 256;
constexpr int64_t kSliceSteps = kSliceCols / kStepCols;
constexpr int64_t kDecodingMr = 4;

// If a panel is one vector, three go side by side, or every multiply-add would need its own load of
// x. Their values then fit in L1 only for a part of a slice.
constexpr int64_t kPanels = kPanelVectors == 1 ? 3 : 1;
constexpr int64_t kRangeCols = kPanels == 1 ? kSliceCols : kSliceCols / 4;
constexpr int64_t kMostMc = kPanels == 1 ? kMc : kSmallMc;
constexpr int64_t kVectors = kPanels * kPanelVectors;
constexpr int64_t kStagedMr = kRegisters * 3 / 4 / kVectors;

using Chunk = ChunkOfX<kSliceCols>;

// An operand is added to 2^23, whose last place is 1, which is cheaper than converting it.
constexpr float kAnchor = 0x1p23F;

// A group's parameters, for kLanes rows.
struct LaneParams {
  F32 scale;
  F32 anchored_zero;  // kAnchor plus the operand whose value is the bias
  F32 bias;

  LOWBIT_INLINE F32 less_zero(I32 operands) const {
    return F32(operands | I32(splat(kAnchor))) - anchored_zero;
  }
};

// The three ways from staged bytes to values.
template <class V>
concept StagedValues = requires(const LaneParams& params, I32 bytes) {
  { V::of(params, bytes) } -> std::same_as<F32>;
};

struct OperandValues {
  LOWBIT_INLINE static F32 of(const LaneParams& params, I32 operands) {
    return fma(params.less_zero(operands), params.scale, params.bias);
  }
};

template <DType Type>
struct DividedValues {
  LOWBIT_INLINE static F32 of(const LaneParams& params, I32 operands) {
    return divided_values<Type>(params.less_zero(operands), params.scale, params.bias);
  }
};

// For levels that are not whole numbers.
template <Elements Type>
struct LevelValues {
  LOWBIT_INLINE static F32 of(const LaneParams& params, I32 codes) {
    return look_up_floats(kLevels<Type>.of, codes) * params.scale;
  }
};

// For a format that does not divide.
template <class Visit>
LOWBIT_INLINE auto with_multiplied_values(const Format& format, Visit visit) {
  assert(format.scales != Scales::kReciprocal);
  if (has_integer_operands(format)) return visit(OperandValues{});
  assert(format.elements == Elements::kNf4);
  return visit(LevelValues<Elements::kNf4>{});
}

// A slice's operands and parameters.
class StagedSlice {
 public:
  LOWBIT_INLINE StagedSlice(const Matrix& matrix, const PanelLayout& layout,
                            const PanelSlice& slice, const SliceShape& shape)
      : shape_(shape) {
    assert(slice.count <= kSliceCols);
    stage_operands(matrix, slice, shape, bytes_);
    stage_params(matrix, layout, slice);
  }

  // Apart from the constructor, so that its buffers and stage_operands()'s share the stack.
  LOWBIT_FLATTEN __attribute__((noinline)) void stage_params(const Matrix& matrix,
                                                             const PanelLayout& layout,
                                                             const PanelSlice& slice) {
    const SliceParams params(matrix, layout, slice.panel, shape_);
    const Format& format = matrix.format;
    const RawParams& raw = params.raw();
    if (format.scales == Scales::kReciprocal) {
      for (int64_t block = 0, i = 0; block < raw.blocks; ++block, i += raw.count) {
        widen_floats(format.scale_dtype, raw.scales + block * raw.stride, raw.count, scales_ + i);
        widen_floats(format.scale_dtype, raw.offsets + block * raw.stride, raw.count, biases_ + i);
        for (int64_t n = 0; n < raw.count; n += kLanes) store(zeros_ + i + n, splat(kAnchor));
      }
      return;
    }
    const float anchored_zero = kAnchor + float(operand_range(format).zero);
    with_known_coding(format, [&]<class Known>(Known /*tag*/) {
      const auto keep = [this, anchored_zero](int64_t i, Affine<F32> affine) {
        // The anchor holds only a whole zero point. The rest of one goes into the bias.
        if constexpr (Known::kOffsets == Offsets::kFloatZero) {
          const F32 whole =
              to_float(round_to_int(lesser(greater(affine.zero, splat(-512.0F)), splat(512.0F))));
          affine = {affine.scale, whole, (whole - affine.zero) * affine.scale};
        }
        store(scales_ + i, affine.scale);
        store(zeros_ + i, affine.zero + anchored_zero);
        store(biases_ + i, affine.bias);
      };
      for_each_affine<Known>(param_coding(format), raw, keep);
    });
  }

  LOWBIT_INLINE LaneParams params(int64_t half_step, int64_t v) const {
    const int64_t at = shape_.param_indices[half_step % 2][half_step / 2] + v * kLanes;
    return {load<F32>(scales_ + at), load<F32>(zeros_ + at), load<F32>(biases_ + at)};
  }
  LOWBIT_INLINE U32 operands(int64_t quad, int64_t v) const {
    return load<U32>(bytes_ + quad * kTileBytes + v * kVectorBytes);
  }

 private:
  const SliceShape& shape_;
  alignas(kCacheLine) uint8_t bytes_[kSliceSteps * kStagedStepBytes];
  alignas(kVectorBytes) float scales_[2 * kSliceSteps * kPanelRows];
  alignas(kVectorBytes) float zeros_[2 * kSliceSteps * kPanelRows];
  alignas(kVectorBytes) float biases_[2 * kSliceSteps * kPanelRows];
};

// Whole steps of kPanels slices, from `col` of each.
struct ColumnRange {
  const StagedSlice* panels;
  int64_t col;
  int64_t cols;

  // Calls visit(its own column, v, values) column by column.
  template <StagedValues Values, class Visit>
  LOWBIT_INLINE void for_each_column(Visit visit) const {
    constexpr int64_t kHalfStep = kStepCols / 2;
    for (int64_t first = 0; first < cols; first += kHalfStep) {
      LaneParams params[kVectors];
      LOWBIT_UNROLL
      for (int64_t v = 0; v < kVectors; ++v) {
        params[v] = panels[v / kPanelVectors].params((col + first) / kHalfStep, v % kPanelVectors);
      }
#pragma GCC unroll 1
      for (int64_t quad = first / kQuadCols; quad < (first + kHalfStep) / kQuadCols; ++quad) {
        LOWBIT_UNROLL
        for (int i = 0; i < kQuadCols; ++i) {
          LOWBIT_UNROLL
          for (int64_t v = 0; v < kVectors; ++v) {
            const U32 operands =
                panels[v / kPanelVectors].operands(col / kQuadCols + quad, v % kPanelVectors);
            visit(quad * kQuadCols + i, v, Values::of(params[v], byte_of_lanes(operands, i)));
          }
        }
      }
    }
  }
};

template <int64_t Rows>
LOWBIT_INLINE void add_sums(const F32 (&sums)[Rows][kVectors], float* out) {
  LOWBIT_UNROLL
  for (int64_t m = 0; m < Rows; ++m) {
    for (int64_t v = 0; v < kVectors; ++v) add_to(out + m * kNc + v * kLanes, sums[m][v]);
  }
}

template <StagedValues Values, int64_t Rows>
LOWBIT_FLATTEN void multiply_decoding(ColumnRange range, const float* x, int64_t width,
                                      float* out) {
  F32 sums[Rows][kVectors] = {};
  range.for_each_column<Values>([&](int64_t col, int64_t v, F32 values) {
    LOWBIT_UNROLL
    for (int64_t m = 0; m < Rows; ++m)
      sums[m][v] = fma(values, splat(x[m * width + col]), sums[m][v]);
  });
  add_sums(sums, out);
}

template <int64_t Rows>
LOWBIT_FLATTEN __attribute__((noinline)) void multiply_staged(const float* weights, int64_t cols,
                                                              const float* x, int64_t width,
                                                              float* out) {
  assert(cols % kStepCols == 0 && cols <= kRangeCols && cols <= width);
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
  add_sums(sums, out);
}

template <StagedValues Values>
LOWBIT_FLATTEN void decode(ColumnRange range, float* __restrict values) {
  range.for_each_column<Values>([values](int64_t col, int64_t v, F32 column) {
    store(values + (col * kVectors + v) * kLanes, column);
  });
}

auto decoder_for(const Format& format) {
  if (format.scales != Scales::kReciprocal) {
    return with_multiplied_values(format, []<class Values>(Values) { return decode<Values>; });
  }
  return with_float_type(format.scale_dtype,
                         []<DType Type>(DTypeTag<Type>) { return decode<DividedValues<Type>>; });
}

template <bool Staged, int64_t... Panel>
LOWBIT_INLINE void multiply_slices(const MatmulProblem& p, const float* all_x,
                                   const OutputBlock& block, const PanelLayout& layout,
                                   const SliceShape& shape, const PanelSlice& slice, int64_t n,
                                   std::integer_sequence<int64_t, Panel...> /*tag*/) {
  constexpr int64_t kMr = Staged ? kStagedMr : kDecodingMr;
  alignas(kCacheLine) float values[Staged ? kRangeCols * kVectors * kLanes : 1];
  const StagedSlice panels[] = {
      StagedSlice(p.weights, layout, later_panel(p, slice, Panel), shape)...};
  const Chunk chunk(p, slice.col);
  const int64_t shares = ceil_div(block.rows, kMr) * ceil_div(chunk.width, kRangeCols);
  SlicePrefetcher prefetcher(p, slice, kPanels, block.cols, shares);
  for (int64_t col = 0; col < chunk.width; col += kRangeCols) {
    const ColumnRange range = {panels, col, min(kRangeCols, chunk.width - col)};
    if constexpr (Staged) decoder_for(p.weights.format)(range, values);
    for (int64_t m = 0; m < block.rows; m += kMr) {
      prefetcher.prefetch_share();
      const float* x = all_x + chunk.row(block.top_m + m) + col;
      with_count<kMr>(min(kMr, block.rows - m), [&](auto rows) {
        if constexpr (Staged) {
          multiply_staged<rows>(values, range.cols, x, chunk.width, block.sums[m] + n);
        } else {
          with_multiplied_values(p.weights.format, [&]<class Values>(Values) {
            multiply_decoding<Values, decltype(rows)::value>(range, x, chunk.width,
                                                             block.sums[m] + n);
          });
        }
      });
    }
  }
}

template <bool Staged>
int64_t run(const MatmulProblem& p, const uint8_t* workspace, int64_t begin, int64_t end) {
  const PanelLayout layout(p.weights);
  SliceShape shape(p.weights, layout);
  constexpr Blocking kBlocking = {.panels_in_item = kPanels, .most_mc = kMostMc};
  return for_each_block<kBlocking>(p, begin, end, [&](const OutputBlock& block) {
    for_each_slice<kPanels>(p, block, kSliceCols, [&](const PanelSlice& slice, int64_t n) {
      shape.move_to(slice.col, slice.count);
      multiply_slices<Staged>(p, reinterpret_cast<const float*>(workspace), block, layout, shape,
                              slice, n, std::make_integer_sequence<int64_t, kPanels>{});
    });
  });
}

const char* why_not_staged(const MatmulProblem& p) {
  return suits_tiles(p.weights) ? nullptr : kNotForTiles;
}

const char* why_not_decoding(const MatmulProblem& p) {
  if (p.weights.format.scales == Scales::kReciprocal) return "the values need a division";
  return why_not_staged(p);
}

Schedule schedule_decoding(const MatmulProblem& p) {
  return schedule_panels(p,
                         {costs::kF32Unpacking.of(p.weights) + costs::kF32TilesDecoding,
                          kDecodingMr, costs::kF32TilesRow, kPanels},
                         float_row_bytes(p));
}

Schedule schedule_staged(const MatmulProblem& p) {
  const double decoding = p.weights.format.scales == Scales::kReciprocal
                              ? costs::kF32StagedDividing
                              : costs::kF32StagedDecoding;
  return schedule_panels(
      p, {costs::kF32Unpacking.of(p.weights) + decoding, kMostMc, costs::kF32StagedRow, kPanels},
      float_row_bytes(p));
}

}  // namespace

constinit const Kernel<MatmulProblem> kMatmulF32Tiles = {
    .name = "matmul.f32_tiles." LOWBIT_ISA_NAME,
    .needs = kIsaMask,
    .why_not = why_not_decoding,
    .schedule = schedule_decoding,
    .prepare = prepare_float_chunks<kSliceCols>,
    .run = run<false>,
    .order = SumOrder::kFloatColumns,
    .round_row = round_row};

constinit const Kernel<MatmulProblem> kMatmulF32Staged = {
    .name = "matmul.f32_staged." LOWBIT_ISA_NAME,
    .needs = kIsaMask,
    .why_not = why_not_staged,
    .schedule = schedule_staged,
    .prepare = prepare_float_chunks<kSliceCols>,
    .run = run<true>,
    .order = SumOrder::kFloatColumns,
    .round_row = round_row};

}  // namespace lowbit::LOWBIT_ISA
