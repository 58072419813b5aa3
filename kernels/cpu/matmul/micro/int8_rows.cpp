// int8 activations x weights as the caller has them, one weight row at a time. row_loaders.h says
// how each kind is read.
#include "kernels/cpu/matmul/pack/int8_steps.h"
#include "kernels/cpu/matmul/pack/row_params.h"
#include "kernels/interface/cpu_records.h"

namespace lowbit::LOWBIT_DOT {
namespace {

constexpr int64_t kMr = 4;

// Operands with sub-minimums are not centred, and above 4 bits that takes the room of one bit more.
template <class Loader>
constexpr int kDotBits = Loader::kOperandBits +
                         (Loader::kHasSubMinimums && Loader::kOperandBits > 4 ? 1 : 0);

template <class Loader>
using DotOf = Int8Dot<dot_bits(kDotBits<Loader>, Loader::kQuads), Loader::kSignedness>;

// StepOfX, with a lane for each part of a span. Past the last step all is zero.
template <class Loader>
struct LanesOfX {
  I32 words[DotOf<Loader>::kWords];
  F32 scale;
  F32 total;
};

template <class Loader>
using SpanOfX = LanesOfX<Loader>[Loader::kDots];

template <class Loader>
int64_t span_count(const MatmulProblem& p) {
  return ceil_div(step_count(p), kSpanSteps<Loader>);
}

// The column of the i-th operand that a loader gives for a step. NibbleLoader gives four low
// nibbles and then four high ones. The others give columns in order.
int column_of(const Format& format, int i) {
  const int byte = i / 8 * 4 + i % 4;
  const int nibble = i / 4 % 2;
  switch (format.code_order) {
    case CodeOrder::kStream: return format.bits == 4 ? 2 * byte + nibble : i;
    case CodeOrder::kSwappedPairs: return 2 * byte + 1 - nibble;
    case CodeOrder::kHalves: return byte + 16 * nibble;
    case CodeOrder::kBitFields: return i;
    case CodeOrder::kShuffled: break;
  }
  LOWBIT_UNREACHABLE();
}

// Puts a step of x in the order of a loader's operands.
class OperandOrder {
 public:
  explicit OperandOrder(const Format& format) {
#pragma GCC unroll 1
    for (int i = 0; i < kStepCols; ++i) columns_[i] = uint8_t(column_of(format, i));
  }

  __attribute__((noinline)) Int8Step operator()(const Int8Step& step) const {
    if (columns_[1] == 1 && columns_[4] == 4) return step;
    Int8Step reordered = step;
    for (int i = 0; i < kStepCols; ++i) reordered.codes[i] = step.codes[columns_[i]];
    return reordered;
  }

 private:
  uint8_t columns_[kStepCols];
};

template <class Loader>
__attribute__((noinline)) void prepare_row(const MatmulProblem& p, const OperandOrder& in_order,
                                           uint8_t* workspace, int64_t m) {
  constexpr int kParts = kStepQuads / Loader::kQuads;
  const Format& format = p.weights.format;
  // Uncentred operands let a sub-minimum be used as it is, which saves an instruction for each.
  const int middle = Loader::kHasSubMinimums ? 0 : middle_operand(format);
  auto* spans = reinterpret_cast<SpanOfX<Loader>*>(workspace + row_factor_bytes(p)) +
                m * span_count<Loader>(p);
  std::memset(spans + span_count<Loader>(p) - 1, 0, sizeof *spans);
  for_each_int8_step(p, m, workspace, [&](int64_t index, const Int8Step& rounded) {
    const Int8Step reordered = in_order(rounded);
#pragma GCC unroll 1
    for (int part = 0; part < kParts; ++part) {
      const StepOfX<DotOf<Loader>> step(part_of<kParts>(reordered, part), middle);
      const SpanPlace place = Loader::place(int(index % Loader::kFourSteps), part);
      const int64_t lane = index / Loader::kFourSteps % kFours * 4 + place.lane;
      LanesOfX<Loader>& lanes = spans[index / kSpanSteps<Loader>][place.dot];
      for (int i = 0; i < DotOf<Loader>::kWords; ++i) lanes.words[i][lane] = step.words[i];
      lanes.scale[lane] = step.scale;
      lanes.total[lane] = step.total;
    }
  });
}

int64_t prepare(const MatmulProblem& p, uint8_t* workspace, int64_t begin, int64_t end) {
  const OperandOrder order(p.weights.format);
  with_row_loader(p.weights, [&]<class Loader>(std::type_identity<Loader>) {
    for (int64_t m = begin; m < end; ++m) prepare_row<Loader>(p, order, workspace, m);
  });
  return kNoFault;
}

template <class Loader>
constexpr int64_t most_span_bytes() {
  if constexpr (Loader::kHasBlocks) {
    return Loader::kBlocks * Loader::kBlockBytes;
  } else {
    return kLanes * (Loader::kStepCodeBytes + 4);  // a step may have 4 bytes of parameters too
  }
}

// One weight row over a range of columns, ready to multiply.
template <RowLoader Loader>
class RowProduct {
 public:
  LOWBIT_INLINE RowProduct(const Matrix& matrix, int64_t row, const RowRange& range)
      : range_(range),
        codes_(codes_at(matrix, row, range.first * kStepCols)),
        flipped_(matrix.format.flipped_bits ^ (DotOf<Loader>::kFlipsOperands ? 0x80 : 0)),
        params_(matrix, row, range) {
    assert(range.span_bytes <= kMostSpanBytes);
    if (range.whole_spans < range.spans) {
      std::memset(last_span_, 0, range.span_bytes);
      std::memcpy(last_span_, codes_ + range.whole_spans * range.span_bytes, range.last_span_bytes);
    }
  }

  template <int64_t Rows>
  LOWBIT_FLATTEN void multiply(const SpanOfX<Loader>* x, int64_t x_pitch, float* out) const {
    F32 sums[Rows][1] = {};
    F32 offset_sums[Rows] = {};
    for (int64_t i = 0; i < range_.spans; ++i) {
      prefetch_for(i);
      const Loader loaded = read(i);
      LOWBIT_UNROLL
      for (int dot = 0; dot < Loader::kDots; ++dot) {
        const F32 scale = scale_of(loaded, i, dot);
        DotOf<Loader>::template multiply<Loader::kQuads>(
            [&](int quad, int64_t /*v*/) { return loaded.operands(dot, quad); },
            [&](int64_t m) -> const LanesOfX<Loader>& { return x[m * x_pitch + i][dot]; },
            [&](int64_t /*v*/) { return scale; }, sums);
      }
      if constexpr (Loader::kHasSubMinimums) {
        LOWBIT_UNROLL
        for (int64_t m = 0; m < Rows; ++m) {
          const SpanOfX<Loader>& own = x[m * x_pitch + i];
          F32 minimums = loaded.minimum(0) * own[0].total;
          LOWBIT_UNROLL
          for (int dot = 1; dot < Loader::kDots; ++dot)
            minimums = fma(loaded.minimum(dot), own[dot].total, minimums);
          offset_sums[m] = fma(-loaded.outer_minimum(), minimums, offset_sums[m]);
        }
      }
    }
    if constexpr (!Loader::kHasBlocks) {
      for (int64_t i = 0; i < range_.spans && params_.has_offsets(); ++i) {
        for (int dot = 0; dot < Loader::kDots; ++dot) {
          const F32 offset = params_.offset(i, dot);
          for (int64_t m = 0; m < Rows; ++m) {
            offset_sums[m] = fma(offset, x[m * x_pitch + i][dot].total, offset_sums[m]);
          }
        }
      }
    }
    for (int64_t m = 0; m < Rows; ++m) out[m * kNc] += sum_of_lanes(sums[m][0] + offset_sums[m]);
  }

 private:
  static constexpr int64_t kMostSpanBytes = most_span_bytes<Loader>();

  LOWBIT_INLINE void prefetch_for(int64_t i) const {
    const int64_t at = i * range_.span_bytes + range_.ahead;
    if (is_across_pages(range_.order)) {
      prefetch_across_pages(codes_, at, range_.span_bytes);
    } else if (range_.order != Prefetching::kByItself) {
      prefetch(codes_, at, kMostSpanBytes);
    }
  }

  LOWBIT_INLINE Loader read(int64_t i) const {
    const uint8_t* bytes = i < range_.whole_spans ? codes_ + i * range_.span_bytes : last_span_;
    if constexpr (Loader::kHasBlocks) {
      const bool flips =
          (Loader::kSignedness == Signedness::kSigned) != DotOf<Loader>::kFlipsOperands;
      if constexpr (Loader::kNeedsScales) {
        return Loader(bytes, params_.widened(i), flips ? 0x80 : 0);
      } else {
        return Loader(bytes, flips ? 0x80 : 0);
      }
    } else {
      return Loader(bytes, uint64_t(range_.span_bytes) / kLanes, flipped_);
    }
  }

  LOWBIT_INLINE F32 scale_of(const Loader& loaded, int64_t i, int dot) const {
    if constexpr (Loader::kHasBlocks) {
      return loaded.scale(dot);
    } else {
      return params_.scale(i, dot);
    }
  }

  const RowRange& range_;
  const uint8_t* codes_;
  const uint8_t flipped_;
  const ParamsOf<Loader> params_;
  uint8_t last_span_[kMostSpanBytes];  // a copy, if the row ends inside it
};

// Adds a range's share to a block's sums.
template <class Loader>
void multiply_range(const MatmulProblem& p, const uint8_t* workspace, const OutputBlock& block,
                    const RowRange& range) {
  const auto* x = reinterpret_cast<const SpanOfX<Loader>*>(workspace + row_factor_bytes(p));
  const int64_t x_pitch = span_count<Loader>(p);
  for (int64_t m = 0, rows = 0; m < block.rows; m += rows) {
    rows = int64_t(std::bit_floor(uint64_t(min(kMr, block.rows - m))));
    const auto* spans = x + (block.top_m + m) * x_pitch + range.first / kSpanSteps<Loader>;
    const auto multiply = rows == 1   ? &RowProduct<Loader>::template multiply<1>
                          : rows == 2 ? &RowProduct<Loader>::template multiply<2>
                                      : &RowProduct<Loader>::template multiply<4>;
    for (int64_t n = 0; n < block.cols; ++n) {
      const RowProduct<Loader> row(p.weights, block.top_n + n, range);
      (row.*multiply)(spans, x_pitch, block.sums[m] + n);
    }
  }
}

int64_t run(const MatmulProblem& p, const uint8_t* workspace, int64_t begin, int64_t end) {
  void (*multiply)(const MatmulProblem&, const uint8_t*, const OutputBlock&, const RowRange&) =
      nullptr;
  int64_t span_steps = 0;
  const bool has_loader = with_row_loader(p.weights, [&]<class Loader>(std::type_identity<Loader>) {
    multiply = multiply_range<Loader>;
    span_steps = kSpanSteps<Loader>;
  });
  if (!has_loader) LOWBIT_UNREACHABLE();
  const bool must_ask = p.prefetching == Prefetching::kByItself && p.m() > 1;
  const Prefetching order = must_ask ? Prefetching::kInOrder : p.prefetching;
  RowRange range(p.weights, 0, span_steps, order);
  return for_each_block(p, begin, end, [&](const OutputBlock& block) {
    for (int64_t first = 0; first < step_count(p); first += kRangeSteps) {
      if (first != range.first) range = RowRange(p.weights, first, span_steps, order);
      multiply(p, workspace, block, range);
    }
    undo_row_scaling(block, workspace);
  });
}

const char* why_not(const MatmulProblem& p) {
  if (with_row_loader(p.weights, [](auto /*loader*/) {})) return why_not_int8(p);
  return "weights are neither GGUF blocks nor rows of 4 or 8 bit codes in groups of 16 or whole 32 "
         "columns";
}

Schedule schedule(const MatmulProblem& p) {
  const Format& format = p.weights.format;
  const DotCost cost = dot_cost(operand_range(format).bits);
  const double loading = has_half_steps(format) ? costs::kI8RowsLoadingHalfSteps
                         : has_levels(format)   ? costs::kI8RowsLoadingLevels
                         : format.bits == 8     ? costs::kI8RowsLoadingBytes
                                                : costs::kI8RowsLoading;
  int64_t x_row_bytes = 0;
  with_row_loader(p.weights, [&]<class Loader>(std::type_identity<Loader>) {
    x_row_bytes = span_count<Loader>(p) * int64_t{sizeof(SpanOfX<Loader>)};
  });
  return schedule_scaled_rows(
      p,
      {cost.for_unpacking + loading, kMr,
       cost.for_each_row * cost.in_place * (has_half_steps(format) ? costs::kI8HalfStepFactor : 1)},
      p.m() * x_row_bytes);
}

}  // namespace

constinit const Kernel<MatmulProblem> kMatmulI8Rows = {.name = "matmul.i8_rows." LOWBIT_DOT_NAME,
                                                       .needs = kDotMask,
                                                       .why_not = why_not,
                                                       .schedule = schedule,
                                                       .prepare = prepare,
                                                       .run = run,
                                                       .order = SumOrder::kInt8Lanes,
                                                       .round_row = round_row};

}  // namespace lowbit::LOWBIT_DOT
