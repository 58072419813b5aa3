// bf16 or FP8 activations on AVX-512 BF16, with a lane for each weight row. Products are exact,
// sums are in f32, and scales apply to the sums of a group.
#include "kernels/cpu/matmul/pack/bf16_pairs.h"
#include "kernels/cpu/matmul/pack/int8_activations.h"
#include "kernels/cpu/matmul/slices.h"
#include "kernels/interface/cpu_records.h"

namespace lowbit::avx512_bf16 {
namespace {

constexpr int64_t kMr = 8;
constexpr int64_t kPanels = 3;
constexpr int64_t kSliceCols = 256;
constexpr int64_t kSliceSteps = kSliceCols / kStepCols;
// The bf16 of three panels are made for this many steps at a time, to leave most of L1 to x.
constexpr int64_t kRangeSteps = 4;

// A slice of one row of x. The workspace has all the rows of one slice together.
struct SliceOfX {
  int32_t pairs[kSliceSteps * kStepPairs];
  float totals[kSliceSteps];  // the sum of each step's values, for the weights' offsets
};

constexpr int64_t kWordsInX = sizeof(SliceOfX) / sizeof(int32_t);

int64_t place_of_x(const MatmulProblem& p, int64_t m, int64_t col) {
  return row_factor_bytes(p) + (col / kSliceCols * p.m() + m) * int64_t{sizeof(SliceOfX)};
}

int64_t prepare(const MatmulProblem& p, uint8_t* workspace, int64_t begin, int64_t end) {
  alignas(kVectorBytes) float values[kSliceCols];
  for (int64_t m = begin; m < end; ++m) {
    const Bf16Row row(p, m);
    store_float(DType::kF32, workspace, m, row.scale());
    for (int64_t col = 0; col < p.k(); col += kSliceCols) {
      const int64_t count = min(kSliceCols, p.k() - col);
      row.read(col, count, values);
      auto& x = *reinterpret_cast<SliceOfX*>(workspace + place_of_x(p, m, col));
      for (int64_t step = 0; step * kStepCols < count; ++step) {
        const F32 first = load<F32>(values + step * kStepCols);
        const F32 second = load<F32>(values + step * kStepCols + kLanes);
        store(x.pairs + step * kStepPairs, pairs_of_step(first, second));
        x.totals[step] = sum_of_lanes(first + second);
      }
    }
  }
  return kNoFault;
}

// Three panels' slices, and the bf16 of a range of their steps.
struct StagedPanels {
  alignas(kCacheLine) uint8_t bytes[kPanels][kSliceCols * kPanelRows];
  F32 scales[kPanels][kSliceSteps];
  F32 offsets[kPanels][kSliceSteps];
  U16 pairs[kRangeSteps * kStepPairs][kPanels];
  bool has_offsets;
};

// Adds the product of some steps of a slice, which are of one range and one group, to sums kNc
// apart.
template <int64_t Rows>
LOWBIT_FLATTEN __attribute__((noinline)) void microkernel(const StagedPanels& staged, int64_t group,
                                                          int64_t first, int64_t end,
                                                          const SliceOfX* x, float* out) {
  assert(first < end && first / kRangeSteps == (end - 1) / kRangeSteps);
  static_assert(kPanels == 3);
  F32 dots[Rows][kPanels];
  LOWBIT_UNROLL
  for (int64_t m = 0; m < Rows; ++m) dots[m][0] = dots[m][1] = dots[m][2] = F32{};
  const U16(*weights)[kPanels] = staged.pairs + first % kRangeSteps * kStepPairs;
  const int32_t* pair = x->pairs + first * kStepPairs;
  int64_t left = (end - first) * kStepPairs;
  do {
    const U16 own[] = {(*weights)[0], (*weights)[1], (*weights)[2]};
    LOWBIT_UNROLL
    for (int64_t m = 0; m < Rows; ++m) {
      // With the intrinsic, GCC copies the sums from register to register.
      asm("vdpbf16ps %6, %3, %0\n vdpbf16ps %6, %4, %1\n vdpbf16ps %6, %5, %2"
          : "+&v"(dots[m][0]), "+&v"(dots[m][1]), "+&v"(dots[m][2])
          : "v"(own[0]), "v"(own[1]), "v"(own[2]), "v"(splat(pair[m * kWordsInX])));
    }
    // In turn, each of the rows that the next call will take.
    prefetch(pair, (Rows + left % kMr) * int64_t{sizeof *x});
    ++weights;
    ++pair;
  } while (--left > 0);

  LOWBIT_UNROLL
  for (int64_t m = 0; m < Rows; ++m) {
    LOWBIT_UNROLL
    for (int64_t v = 0; v < kPanels; ++v) {
      float* sum = out + m * kNc + v * kLanes;
      store(sum, fma(dots[m][v], staged.scales[v][group], load<F32>(sum)));
    }
  }
  for (int64_t m = 0; m < Rows && staged.has_offsets; ++m) {
    float total = 0;
    for (int64_t step = first; step < end; ++step) total += x[m].totals[step];
    for (int64_t v = 0; v < kPanels; ++v)
      add_to(out + m * kNc + v * kLanes, staged.offsets[v][group] * total);
  }
}

// The same for all of a range, group by group.
void multiply_range(const StagedPanels& staged, const SliceShape& shape, int64_t first, int64_t end,
                    const SliceOfX* x, int64_t rows, float* out) {
  const uint16_t* indices = shape.param_indices[0];
  for (int64_t step = first, next = first; step < end; step = next) {
    while (next < end && indices[next] == indices[step]) ++next;
    with_count<kMr>(rows, [&](auto count) {
      microkernel<count>(staged, indices[step] / kPanelRows, step, next, x, out);
    });
  }
}

int64_t run(const MatmulProblem& p, const uint8_t* workspace, int64_t begin, int64_t end) {
  const Matrix& weights = p.weights;
  const PanelLayout layout(weights);
  const Centring centring(weights.format);
  const Bf16Table table(weights.format);
  SliceShape shape(weights, layout);
  StagedPanels staged;
  staged.has_offsets = centring.has_offsets();
  constexpr Blocking kBlocking = {.panels_in_item = kPanels, .most_mc = kSmallMc};
  return for_each_block<kBlocking>(p, begin, end, [&](const OutputBlock& block) {
    const auto visit = [&](const PanelSlice& slice, int64_t n) {
      shape.move_to(slice.col, slice.count);
      const int64_t calls = ceil_div(block.rows, kMr) * ceil_div(shape.steps, kRangeSteps);
      SlicePrefetcher prefetcher(p, slice, kPanels, block.cols, kPanels + calls);
      for (int64_t v = 0; v < kPanels; ++v) {
        prefetcher.prefetch_share();
        const PanelSlice own = later_panel(p, slice, v);
        stage_operands(weights, own, shape, staged.bytes[v]);
        centring.convert(SliceParams(weights, layout, own.panel, shape).raw(),
                         reinterpret_cast<float*>(staged.scales[v]),
                         reinterpret_cast<float*>(staged.offsets[v]));
      }
      const auto* x =
          reinterpret_cast<const SliceOfX*>(workspace + place_of_x(p, block.top_m, slice.col));
      for (int64_t first = 0; first < shape.steps; first += kRangeSteps) {
        const int64_t last = min(first + kRangeSteps, shape.steps);
        for (int64_t v = 0; v < kPanels; ++v) {
          table.widen(staged.bytes[v] + first * kStagedStepBytes, (last - first) * kStepQuads,
                      staged.pairs[0] + v, /*stride=*/2 * kPanels, /*gap=*/kPanels);
        }
        for (int64_t m = 0; m < block.rows; m += kMr) {
          prefetcher.prefetch_share();
          multiply_range(staged, shape, first, last, x + m, min(kMr, block.rows - m),
                         block.sums[m] + n);
        }
      }
    };
    for_each_slice<kPanels>(p, block, kSliceCols, visit);
    undo_row_scaling(block, workspace);
  });
}

const char* why_not(const MatmulProblem& p) { return why_not_bf16_pairs(p); }

Schedule schedule(const MatmulProblem& p) {
  const double row = costs::kBf16StagedRow * (p.is_intel_avx512 ? costs::kSlowBf16Factor : 1);
  return schedule_scaled_rows(p, {costs::kBf16Staging.of(p.weights), kSmallMc, row, kPanels},
                              ceil_div(p.k(), kSliceCols) * p.m() * int64_t{sizeof(SliceOfX)});
}

}  // namespace

constinit const Kernel<MatmulProblem> kMatmulBf16Staged = {.name = "matmul.bf16_staged.avx512_bf16",
                                                           .needs = kAvx512 | kBf16 | kVbmi,
                                                           .why_not = why_not,
                                                           .schedule = schedule,
                                                           .prepare = prepare,
                                                           .run = run,
                                                           .order = SumOrder::kBf16Pairs,
                                                           .round_row = round_row};

}  // namespace lowbit::avx512_bf16
