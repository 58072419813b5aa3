// int8 activations x weights as the caller has them, one weight row at a time. row_spans.h says how
// each kind is read.
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/matmul/int8_steps.h"
#include "kernels/cpu/matmul/row_spans.h"

namespace lowbit::LOWBIT_DOT {
namespace {

constexpr int64_t kTileM = 4;
constexpr int64_t kRunSteps = 128;  // their x, for kTileM rows, stays in L1
constexpr int64_t kBytesAhead = 2048;

template <class Span>
constexpr bool kHasBlocks = requires {
  Span::kBlocks;
};
template <class Span>
constexpr int64_t kSpanSteps = kFours* Span::kFourSteps;

template <class Span>
using DotOf = Int8Dot<dot_bits(Span::kBits, Span::kQuads)>;

// StepOfX, with a lane for each part of a span. Past the last step all is zero.
template <class Span>
struct LanesOfX {
  I32 words[DotOf<Span>::kWords];
  F32 scale;
  F32 total;
};

template <class Span>
using SpanOfX = LanesOfX<Span>[Span::kDots];

template <class Span>
int64_t span_count(const MatmulProblem& p) {
  return ceil_div(step_count(p), kSpanSteps<Span>);
}

template <class Visit>
LOWBIT_INLINE auto with_span(const Format& format, Visit visit) {
  if (format.scheme == Scheme::kQ4K) return visit(std::type_identity<Q4KSpan>{});
  if (format.scheme == Scheme::kQ6K) return visit(std::type_identity<Q6KSpan>{});
  if (format.scheme == Scheme::kQ40)
    return visit(std::type_identity<GgufSpan<NibbleSpan<Operands::kCodes>, Scheme::kQ40>>{});
  if (format.scheme == Scheme::kQ80)
    return visit(std::type_identity<GgufSpan<ByteSpan, Scheme::kQ80>>{});
  if (format.bits == 8) return visit(std::type_identity<ByteSpan>{});
  if (format.elements == Elements::kE2m1)
    return visit(std::type_identity<NibbleSpan<Operands::kE2m1>>{});
  return visit(std::type_identity<NibbleSpan<Operands::kCodes>>{});
}

// The column of the i-th operand of a step.
int column_of(const Format& format, int i) {
  if (format.bits != 4 || format.layout == Layout::kGgufK) return i;
  const int byte = i / 8 * 4 + i % 4;
  const int nibble = i / 4 % 2;
  if (nibble_order(format) == NibbleOrder::kHalves) return byte + 16 * nibble;
  return 2 * byte + (nibble_order(format) == NibbleOrder::kSwappedPairs ? 1 - nibble : nibble);
}

template <class Span>
void prepare_row(const MatmulProblem& p, uint8_t* workspace, int64_t m) {
  constexpr int kParts = kStepQuads / Span::kQuads;
  const Format& format = p.weights.format;
  uint8_t columns[kStepCols];
  for (int i = 0; i < kStepCols; ++i) columns[i] = uint8_t(column_of(format, i));
  // q4_k's offsets are not centred, which spares it an instruction for each.
  const int middle = format.scheme == Scheme::kQ4K ? 0 : middle_operand(format);
  auto* spans =
      reinterpret_cast<SpanOfX<Span>*>(workspace + factors_bytes(p)) + m * span_count<Span>(p);
  std::memset(spans + span_count<Span>(p) - 1, 0, sizeof *spans);
  for_each_int8_block(p, m, workspace, [&](int64_t index, const Int8Block& block) {
    Int8Block reordered = block;
    for (int i = 0; i < kStepCols; ++i) reordered.codes[i] = block.codes[columns[i]];
    for (int part = 0; part < kParts; ++part) {
      const StepOfX<dot_bits(Span::kBits, Span::kQuads)> step(part_of<kParts>(reordered, part),
                                                              middle);
      const SpanPlace place = Span::place(int(index % Span::kFourSteps), part);
      const int64_t lane = index / Span::kFourSteps % kFours * 4 + place.lane;
      LanesOfX<Span>& lanes = spans[index / kSpanSteps<Span>][place.dot];
      for (int i = 0; i < DotOf<Span>::kWords; ++i) lanes.words[i][lane] = step.words[i];
      lanes.scale[lane] = step.scale;
      lanes.total[lane] = step.total;
    }
  });
}

int64_t prepare(const MatmulProblem& p, uint8_t* workspace, int64_t begin, int64_t end) {
  with_span(p.weights.format, [&]<class Span>(std::type_identity<Span>) {
    for (int64_t m = begin; m < end; ++m) prepare_row<Span>(p, workspace, m);
  });
  return kNoFault;
}

// At most kRunSteps steps, and what every row has in common over them.
struct Run {
  int64_t first;
  int64_t cols;
  int64_t spans;
  int64_t whole_spans;
  int64_t span_bytes;
  int64_t last_span_bytes;
  int64_t ahead;  // from a row's bytes to those of a row that will soon be needed
  int64_t first_group;
  int64_t groups;
  // With a lane for each step. Counted from first_group: each span's first group, and from there
  // each step's. Steps past the last get its parameters, which are as likely as any to be finite.
  int32_t span_groups[kRunSteps / kLanes];
  I32 step_groups[kRunSteps / kLanes];

  Run(const Matrix& matrix, int64_t first, int64_t span_steps) : first(first) {
    const int64_t col = first * kStepCols;
    const int64_t span_cols = span_steps * kStepCols;
    cols = min(kRunSteps * kStepCols, matrix.cols - col);
    spans = ceil_div(cols, span_cols);
    whole_spans = cols / span_cols;
    span_bytes = bytes_before(matrix, span_cols);
    const int64_t last_step = (cols % span_cols - 1) / kStepCols * kStepCols;
    last_span_bytes = matrix.layout == Layout::kGgufK
                          ? bytes_before(matrix, cols % span_cols)
                          : bytes_before(matrix, last_step) +
                                stream_bytes(cols % span_cols - last_step, matrix.format.bits);
    ahead = ceil_div(kBytesAhead, stream_bytes(cols, matrix.format.bits)) * matrix.data.stride;
    first_group = group_at(matrix, col);
    groups = group_at(matrix, col + cols - 1) + 1 - first_group;
    for (int64_t step = 0; span_steps == kLanes && step < spans * kLanes; ++step) {
      const auto group =
          int32_t(min(group_at(matrix, col + step * kStepCols) - first_group, groups - 1));
      if (step % kLanes == 0) span_groups[step / kLanes] = group;
      step_groups[step / kLanes][step % kLanes] = group - span_groups[step / kLanes];
    }
  }
};

// A row's parameters over a run, for spans that have a lane for each step.
class StepParams {
 public:
  StepParams(const Matrix& matrix, int64_t row, const Run& run) : run_(run) {
    const auto [scales, offsets] = param_rows(matrix, row);
    has_offsets_ = offsets.size > 0;
    uint8_t gathered[2][kRunSteps * sizeof(float) + kVectorBytes];
    const RawParams raw = {
        side_by_side(scales, matrix.scales, gathered[0]),
        has_offsets_ ? side_by_side(offsets, matrix.zeros, gathered[1]) : nullptr, nullptr,
        run.groups};
    to_centred(matrix.format, raw, scales_, offsets_);
  }

  LOWBIT_INLINE bool has_offsets() const { return has_offsets_; }
  LOWBIT_INLINE F32 scale(int64_t span) const { return for_steps(scales_, span); }
  LOWBIT_INLINE F32 offset(int64_t span) const { return for_steps(offsets_, span); }

 private:
  // The run's parameters as whole vectors: where they lie if they are that already.
  LOWBIT_INLINE const uint8_t* side_by_side(const ParamRow& from, const Plane& plane,
                                            uint8_t* buffer) const {
    const uint8_t* start = from.at(run_.first_group);
    prefetch(start, 2 * plane.stride, plane.rows > 0 ? run_.groups * from.size : 0);
    if (from.step == from.size && run_.groups % kLanes == 0) return start;
    store(buffer + run_.groups * from.size, U8{});
    gather_params(from, run_.groups, buffer, 1, run_.first_group);
    return buffer;
  }

  LOWBIT_INLINE F32 for_steps(const float* of_groups, int64_t span) const {
    const auto values = load<F32>(of_groups + run_.span_groups[span]);
    return run_.groups == run_.spans * kLanes ? values : pick_lanes(values, run_.step_groups[span]);
  }

  const Run& run_;
  bool has_offsets_;
  alignas(kVectorBytes) float scales_[kRunSteps + kLanes];
  alignas(kVectorBytes) float offsets_[kRunSteps + kLanes];
};

// The f16 of a row's blocks. They are brought together a few spans before they are needed, by
// scalar units that would otherwise idle, and so have left the store queue by the time they are
// read.
template <class Span>
class BlockParams {
 public:
  LOWBIT_INLINE BlockParams(const Matrix& matrix, int64_t row, const Run& run)
      : first_(codes_at(matrix, row, run.first * kStepCols) + Span::kHalvesAt),
        blocks_(run.cols / kStepCols * Span::kBlocks / kSpanSteps<Span>) {
    for (int64_t span = 0; span < kSpansAhead; ++span) gather(span);
  }

  LOWBIT_INLINE F32 widened(int64_t span) const {
    gather(span + kSpansAhead);
    return widen_f16(halves_ + span * Span::kBlocks);
  }

 private:
  static constexpr int64_t kSpansAhead = Span::kBlocks == kLanes ? 2 : 4;  // at least a vector

  LOWBIT_INLINE void gather(int64_t span) const {
    const int64_t first = span * Span::kBlocks;
    const auto each = [&](auto is_there) {
      LOWBIT_UNROLL
      for (int64_t i = 0; i < Span::kBlocks; ++i) {
        const uint8_t* from = first_ + first * Span::kBlockBytes;
        // Volatile, or the compiler would build a vector of them after all.
        volatile auto& own = halves_[first + i];
        own = is_there(first + i) ? load<typename Span::Halves>(from + i * Span::kBlockBytes) : 0;
      }
    };
    if (first + Span::kBlocks <= blocks_) return each([](int64_t /*block*/) { return true; });
    if (first >= blocks_) return each([](int64_t /*block*/) { return false; });
    each([&](int64_t block) { return block < blocks_; });
  }

  const uint8_t* const first_;
  const int64_t blocks_;
  mutable
      typename Span::Halves halves_[(kRunSteps / kSpanSteps<Span> + kSpansAhead) * Span::kBlocks];
};

template <class Span>
constexpr int64_t most_span_bytes() {
  if constexpr (kHasBlocks<Span>) return Span::kBlocks * Span::kBlockBytes;
  return kLanes * (4 * Span::kBits + 4);  // a step may have 4 bytes of parameters among its codes
}

template <class Span>
class RowOfRun {
 public:
  LOWBIT_INLINE RowOfRun(const Matrix& matrix, int64_t row, const Run& run)
      : run_(run),
        codes_(codes_at(matrix, row, run.first * kStepCols)),
        flipped_(flipped_bit(matrix.format) ^ (DotOf<Span>::kFlipsOperands ? 0x80 : 0)),
        params_(matrix, row, run) {
    if (run.whole_spans < run.spans) {
      std::memset(last_span_, 0, run.span_bytes);
      std::memcpy(last_span_, codes_ + run.whole_spans * run.span_bytes, run.last_span_bytes);
    }
  }

  template <int64_t Rows>
  LOWBIT_FLATTEN __attribute__((noinline)) void multiply(const SpanOfX<Span>* x, int64_t row_spans,
                                                         float* out) const {
    F32 sums[Rows][1] = {};
    F32 offset_sums[Rows] = {};
    for (int64_t i = 0; i < run_.spans; ++i) {
      prefetch(codes_, i * run_.span_bytes + run_.ahead, kMostSpanBytes);
      const Span span = read(i);
      LOWBIT_UNROLL
      for (int dot = 0; dot < Span::kDots; ++dot) {
        const F32 scale = scale_of(span, i, dot);
        DotOf<Span>::template multiply<Span::kQuads>(
            [&](int quad, int64_t /*v*/) { return span.operands(dot, quad); },
            [&](int64_t m) -> const LanesOfX<Span>& { return x[m * row_spans + i][dot]; },
            [&](int64_t /*v*/) { return scale; }, sums);
      }
      if constexpr (std::is_same_v<Span, Q4KSpan>) {
        for (int64_t m = 0; m < Rows; ++m) {
          const SpanOfX<Span>& own = x[m * row_spans + i];
          const F32 both = fma(span.minimum(0), own[0].total, span.minimum(1) * own[1].total);
          offset_sums[m] = fma(-span.dmin, both, offset_sums[m]);
        }
      }
    }
    if constexpr (!kHasBlocks<Span>) {
      for (int64_t i = 0; i < run_.spans && params_.has_offsets(); ++i) {
        const F32 offset = params_.offset(i);
        for (int64_t m = 0; m < Rows; ++m) {
          offset_sums[m] = fma(offset, x[m * row_spans + i][0].total, offset_sums[m]);
        }
      }
    }
    for (int64_t m = 0; m < Rows; ++m)
      out[m * kBlockN] += sum_of_lanes(sums[m][0] + offset_sums[m]);
  }

 private:
  static constexpr int64_t kMostSpanBytes = most_span_bytes<Span>();

  LOWBIT_INLINE Span read(int64_t i) const {
    const uint8_t* bytes = i < run_.whole_spans ? codes_ + i * run_.span_bytes : last_span_;
    if constexpr (kHasBlocks<Span>) {
      const bool flips = Span::kBits == kSignedBytes && !DotOf<Span>::kFlipsOperands;
      return Span(bytes, params_.widened(i), flips ? 0x80 : 0);
    } else {
      return Span(bytes, uint64_t(run_.span_bytes) / kLanes, flipped_);
    }
  }

  LOWBIT_INLINE F32 scale_of(const Span& span, int64_t i, int dot) const {
    if constexpr (kHasBlocks<Span>) {
      return span.scale(dot);
    } else {
      return params_.scale(i);
    }
  }

  const Run& run_;
  const uint8_t* codes_;
  const uint8_t flipped_;
  const std::conditional_t<kHasBlocks<Span>, BlockParams<Span>, StepParams> params_;
  uint8_t last_span_[kMostSpanBytes];  // a copy, if the row ends inside it
};

template <class Span>
int64_t multiply(const MatmulProblem& p, const uint8_t* workspace, int64_t begin, int64_t end) {
  const auto* x = reinterpret_cast<const SpanOfX<Span>*>(workspace + factors_bytes(p));
  const int64_t row_spans = span_count<Span>(p);
  Run run(p.weights, 0, kSpanSteps<Span>);
  return for_each_block(p, begin, end, [&](const Block& block) {
    for (int64_t first = 0; first < step_count(p); first += kRunSteps) {
      if (first != run.first) run = Run(p.weights, first, kSpanSteps<Span>);
      for (int64_t m = 0; m < block.rows; m += kTileM) {
        const auto* spans = x + (block.top_m + m) * row_spans + first / kSpanSteps<Span>;
        for (int64_t n = 0; n < block.cols; ++n) {
          const RowOfRun<Span> row(p.weights, block.top_n + n, run);
          with_count<kTileM>(min(kTileM, block.rows - m), [&](auto rows) {
            row.template multiply<rows>(spans, row_spans, block.sums[m] + n);
          });
        }
      }
    }
    enlarge_rows(block, workspace);
  });
}

int64_t run(const MatmulProblem& p, const uint8_t* workspace, int64_t begin, int64_t end) {
  return with_span(p.weights.format, [&]<class Span>(std::type_identity<Span>) {
    return multiply<Span>(p, workspace, begin, end);
  });
}

const char* why_not(const MatmulProblem& p) {
  const Matrix& weights = p.weights;
  const Format& format = weights.format;
  if (weights.layout == Layout::kTiles ||
      (format.bits != 4 && format.bits != 8 && format.scheme != Scheme::kQ6K)) {
    return "weights are not rows of 4 or 8 bit codes, or of q6_k";
  }
  if (format.elements == Elements::kE2m1 && weights.group_cols != kStepCols) {
    return "the group size of 4-bit floats is not 32";
  }
  return why_not_int8_steps(p);
}

Schedule schedule(const MatmulProblem& p) {
  const Format& format = p.weights.format;
  const DotCost cost = dot_cost(format.bits);
  const double for_each_pass = cost.for_unpacking + (format.bits == 6                     ? 0.07
                                                     : format.elements == Elements::kE2m1 ? 0.052
                                                                                          : 0.028);
  const int64_t row_bytes = with_span(format, [&]<class Span>(std::type_identity<Span>) {
    return span_count<Span>(p) * int64_t{sizeof(SpanOfX<Span>)};
  });
  return schedule_int8(p, {for_each_pass, kTileM, cost.for_each_row * cost.in_place},
                       p.m() * row_bytes);
}

}  // namespace

constinit const Kernel<MatmulProblem> kMatmulI8Rows = {.name = "matmul.i8_rows." LOWBIT_DOT_NAME,
                                                       .needs = kDotFeatures,
                                                       .why_not = why_not,
                                                       .schedule = schedule,
                                                       .prepare = prepare,
                                                       .run = run,
                                                       .order = SumOrder::kInt8Lanes};

}  // namespace lowbit::LOWBIT_DOT
