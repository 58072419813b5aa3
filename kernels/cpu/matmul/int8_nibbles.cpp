// int8 activations x 4-bit weights as the caller has them, one weight row at a time.
//
// A step is 16 bytes of the row. A span of kLanes steps is transposed in 32-bit words, which gives
// each step a lane, and from there it is the same arithmetic as on tiles:
//
//   lane          |  step 0       |  step 1       | ...
//   word w        |  its bytes 4w to 4w + 3, of every step
//   quad 2w + h   |  nibble h of those
//
// Which column a nibble stands for differs by format, so x is put in that order beforehand.
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/matmul/int8_steps.h"

namespace lowbit::LOWBIT_DOT {
namespace {

using Dot = Int8Dot<dot_bits(4)>;
using Step = StepOfX<dot_bits(4)>;

constexpr int64_t kTileM = 4;
constexpr int64_t kNibbleStepBytes = kStepCols / 2;
constexpr int64_t kRunSteps = 128;  // their x, for kTileM rows, stays in L1
constexpr int64_t kBytesAhead = 2048;

// StepOfX, with a lane for each step. Past the last step all is zero.
struct SpanOfX {
  I32 words[Dot::kWords];
  F32 scale;
  F32 total;
};

int64_t span_count(const MatmulProblem& p) { return ceil_div(step_count(p), kLanes); }

int column_of(Layout layout, int byte, int nibble) {
  if (layout == Layout::kTorchao) return byte + nibble * int(kNibbleStepBytes);
  return 2 * byte + (layout == Layout::kDeepspeed ? 1 - nibble : nibble);
}

int64_t prepare(const MatmulProblem& p, uint8_t* workspace, int64_t begin, int64_t end) {
  uint8_t columns[kStepCols];
  for (int i = 0; i < kStepCols; ++i) {
    columns[i] = uint8_t(column_of(p.weights.layout, i / 8 * 4 + i % 4, i / 4 % 2));
  }
  for (int64_t m = begin; m < end; ++m) {
    SpanOfX* spans = reinterpret_cast<SpanOfX*>(workspace + factors_bytes(p)) + m * span_count(p);
    std::memset(spans + span_count(p) - 1, 0, sizeof(SpanOfX));
    for_each_int8_block(p, m, workspace, [&](int64_t index, const Int8Block& block) {
      Int8Block reordered = block;
      for (int i = 0; i < kStepCols; ++i) reordered.codes[i] = block.codes[columns[i]];
      const Step step(reordered, middle_operand(p.weights.format));
      SpanOfX& span = spans[index / kLanes];
      for (int i = 0; i < Dot::kWords; ++i) span.words[i][index % kLanes] = step.words[i];
      span.scale[index % kLanes] = step.scale;
      span.total[index % kLanes] = step.total;
    });
  }
  return kNoFault;
}

// At most kRunSteps steps, and what every row has in common over them.
struct Run {
  int64_t first;
  int64_t spans;
  int64_t whole_spans;
  int64_t last_span_bytes;
  int64_t ahead;  // from a row's bytes to those of a row that will soon be needed
  int64_t first_group;
  int64_t groups;
  // Counted from first_group: each span's first group, and from there each step's. Steps past the
  // last get its parameters, which are as likely as any to be finite.
  int32_t span_groups[kRunSteps / kLanes];
  I32 step_groups[kRunSteps / kLanes];

  Run(const Matrix& matrix, int64_t first, int64_t step_bytes) : first(first) {
    const int64_t col = first * kStepCols;
    const int64_t cols = min(kRunSteps * kStepCols, matrix.cols - col);
    const int64_t left = cols % (kLanes * kStepCols);
    spans = ceil_div(cols, kLanes * kStepCols);
    whole_spans = cols / (kLanes * kStepCols);
    last_span_bytes = left / kStepCols * step_bytes + stream_bytes(left % kStepCols, 4);
    ahead = ceil_div(kBytesAhead, stream_bytes(cols, 4)) * matrix.data.stride;
    first_group = group_at(matrix, col);
    groups = group_at(matrix, col + cols - 1) + 1 - first_group;
    for (int64_t step = 0; step < spans * kLanes; ++step) {
      const auto group =
          int32_t(min(group_at(matrix, col + step * kStepCols) - first_group, groups - 1));
      if (step % kLanes == 0) span_groups[step / kLanes] = group;
      step_groups[step / kLanes][step % kLanes] = group - span_groups[step / kLanes];
    }
  }
};

template <Operands Kind>
class RowOfRun {
 public:
  static constexpr int64_t kStride = kNibbleStepBytes + (Kind == Operands::kMx4 ? 1 : 0);

  LOWBIT_INLINE RowOfRun(const Matrix& matrix, int64_t row, const Run& run) : run_(run) {
    const bool is_fused = matrix.layout == Layout::kFbgemm;
    codes_ =
        (is_fused ? FbgemmCodec(matrix, row).data : matrix.data.row(row)) + run.first * kStride;
    if (run.whole_spans < run.spans) {
      std::memset(last_span_, 0, sizeof last_span_);
      std::memcpy(last_span_, codes_ + run.whole_spans * kLanes * kStride, run.last_span_bytes);
    }
    const auto [scales, offsets] = param_rows(matrix, row);
    has_offsets_ = offsets.size > 0;
    uint8_t gathered[2][kRunSteps * sizeof(float) + kVectorBytes];
    const RawParams raw = {
        side_by_side(scales, matrix.scales, gathered[0]),
        has_offsets_ ? side_by_side(offsets, matrix.zeros, gathered[1]) : nullptr, run.groups};
    to_centred(matrix.format, raw, scales_, offsets_);
  }

  template <int64_t Rows>
  __attribute__((flatten)) void multiply(const SpanOfX* x, int64_t row_spans, float* out) const {
    F32 sums[Rows][1] = {};
    for (int64_t i = 0; i < run_.spans; ++i) {
      prefetch(codes_, i * kLanes * kStride + run_.ahead, kLanes * kStride);
      U32 words[4];
      load_transposed(i < run_.whole_spans ? codes_ + i * kLanes * kStride : last_span_, kStride,
                      words);
      const F32 scale = for_steps(scales_, i);
      Dot::multiply(
          [&](int quad, int64_t /*v*/) {
            return to_operands<Kind>(U8(move_field(words[quad / 2], quad % 2 * 4, 0, 4)));
          },
          [&](int64_t m) -> const SpanOfX& { return x[m * row_spans + i]; },
          [&](int64_t /*v*/) { return scale; }, sums);
    }
    F32 offset_sums[Rows] = {};
    for (int64_t i = 0; i < run_.spans && has_offsets_; ++i) {
      const F32 offset = for_steps(offsets_, i);
      for (int64_t m = 0; m < Rows; ++m) {
        offset_sums[m] = fma(offset, x[m * row_spans + i].total, offset_sums[m]);
      }
    }
    for (int64_t m = 0; m < Rows; ++m)
      out[m * kBlockN] += sum_of_lanes(sums[m][0] + offset_sums[m]);
  }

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
  const uint8_t* codes_;
  bool has_offsets_;
  uint8_t last_span_[kLanes * kStride];  // a copy, if the row ends inside it
  alignas(kVectorBytes) float scales_[kRunSteps + kLanes];
  alignas(kVectorBytes) float offsets_[kRunSteps + kLanes];
};

template <Operands Kind>
int64_t multiply(const MatmulProblem& p, const uint8_t* workspace, int64_t begin, int64_t end) {
  const auto* x = reinterpret_cast<const SpanOfX*>(workspace + factors_bytes(p));
  const int64_t row_spans = span_count(p);
  Run run(p.weights, 0, RowOfRun<Kind>::kStride);
  return for_each_block(p, begin, end, [&](const Block& block) {
    for (int64_t first = 0; first < step_count(p); first += kRunSteps) {
      if (first != run.first) run = Run(p.weights, first, RowOfRun<Kind>::kStride);
      for (int64_t m = 0; m < block.rows; m += kTileM) {
        const SpanOfX* spans = x + (block.top_m + m) * row_spans + first / kLanes;
        for (int64_t n = 0; n < block.cols; ++n) {
          const RowOfRun<Kind> row(p.weights, block.top_n + n, run);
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
  if (p.weights.layout == Layout::kMx4) return multiply<Operands::kMx4>(p, workspace, begin, end);
  return multiply<Operands::kCodes>(p, workspace, begin, end);
}

const char* why_not(const MatmulProblem& p) {
  const Matrix& weights = p.weights;
  if (weights.format.bits != 4 || weights.layout == Layout::kTiles) {
    return "weights are not rows of 4-bit codes";
  }
  if (weights.layout == Layout::kMx4 && weights.group_cols != kStepCols) {
    return "mx4's group size is not 32";
  }
  return why_not_int8_steps(p);
}

Schedule schedule(const MatmulProblem& p) {
  const DotCost cost = dot_cost(4);
  const double for_each_pass =
      cost.for_unpacking + (p.weights.layout == Layout::kMx4 ? 0.052 : 0.028);
  return schedule_int8(p, {for_each_pass, kTileM, cost.for_each_row_in_place},
                       p.m() * span_count(p) * int64_t{sizeof(SpanOfX)});
}

}  // namespace

constinit const Kernel<MatmulProblem> kMatmulI8Nibbles = {
    .name = "matmul.i8_nibbles." LOWBIT_DOT_NAME,
    .needs = kDotFeatures,
    .why_not = why_not,
    .schedule = schedule,
    .prepare = prepare,
    .run = run,
    .order = SumOrder::kInt8Lanes};

}  // namespace lowbit::LOWBIT_DOT
