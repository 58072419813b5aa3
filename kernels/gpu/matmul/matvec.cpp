// Up to 8 rows of x times weights of any format, read in place, in one launch.
//
// A thread has the same step of four weight rows, and a team of neighbours has successive steps:
//
//   steps of K   | 0  1  2 ... 127 | 128 ... 255 |        a team of 128, which is the whole block
//   thread       | 0  1  2 ... 127 |  0  ... 127 |
//                     turn 0          turn 1
//
// Each turn starts by putting that part of x in shared memory, so x is rounded within the launch:
// as digits for integer weights, and as floats for the rest. If the weights have rows enough, a
// thread then takes several bands of them in turn. With more rows of x, teams are smaller and a
// block has several, so that x still fits.
#include <bit>

#include "kernels/formats/elements/element.h"
#include "kernels/gpu/common/records.h"
#include "kernels/gpu/matmul/activations.h"
#include "kernels/gpu/matmul/digits.h"
#include "kernels/gpu/matmul/routes.h"
#include "kernels/gpu/readers/readers.h"

namespace lowbit::gpu {
namespace {

constexpr int kMostRowsOfX = 8;
constexpr int kMostStepsOfX = 256;
constexpr int kSheetBytes = kThreads * kPacketBytes;
constexpr int kChunkCols = 8;  // of decoded weights, which stay in registers for every row of x

constexpr int64_t kBlocksToFill = 512;

struct MatvecArguments : PlainBlocks {
  static constexpr int kMostSharedBytes =
      kMostStepsOfX * sizeof(SharedStep) + kMostRowsOfX * kSheetBytes;

  StepSource weights;
  Dense x;
  Dense bias;
  Dense out;
  Routes routes;
  Activations activations;
  QuantizeOptions fp8_options;
  int m;  // 1 if there are routes
  int log2_team;
  int log2_bands;
  int steps;
  int64_t row_blocks;

  LOWBIT_INLINE int x_step_count() const { return int(round_up(m << log2_team, kThreads)); }
  int shared_bytes() const {
    return x_step_count() * int{sizeof(SharedStep)} + (m << log2_bands) * kSheetBytes;
  }
};

template <StepReader Reader>
struct Matvec : MatvecArguments {
  using Step = typename Reader::Step;
  static constexpr int kRows = Reader::kRowsInFlight;
  static constexpr int kResidentBlocks = kRows == 1 ? 2 : 4;
  static constexpr bool kHasFp8 = requires {
    requires kind_of(Step::kElements)
    == ElementKind::kFp8;
  };

  // What a block multiplies, and where the results go.
  struct Work {
    int64_t x_row;
    int64_t out_row;
    int64_t expert;
    int64_t top;  // the first column of out
  };

  using StagedX = std::conditional_t<Step::kHasIntegers, Digits, SharedStep>;

  LOWBIT_DEVICE static StagedX* steps_of_x() {
    return reinterpret_cast<StagedX*>(dynamic_shared());
  }

  // A thread's sums, one for each of its weight rows. A `sheet` is one band for one row of x.
  LOWBIT_DEVICE uint8_t* sums_of(int sheet, int thread) const {
    return dynamic_shared() + x_step_count() * int{sizeof(SharedStep)} +
           (sheet * kThreads + thread) * kPacketBytes;
  }

  LOWBIT_DEVICE int band_rows() const { return (kThreads >> log2_team) * kRows; }

  LOWBIT_DEVICE void operator()(int64_t block) const {
    Work work = {0, 0, 0, block};
    if (routes.ids.present()) {
      const auto [slot, row_block] = divide(block, row_blocks);
      work = {divide(slot, routes.slots_in_row).whole, slot,
              routes.expert_of(slot, row_block == 0 && thread_index() == 0), row_block};
      if (!routes.is_for_this_launch(work.expert)) return;
    }
    work.top *= band_rows() << log2_bands;
    LOWBIT_NO_UNROLL
    for (int sheet = 0; sheet < m << log2_bands; ++sheet)
      store_wide(sums_of(sheet, thread_index()), {});
    if (work.expert != Routes::kNoExpert && out.cols > 0) multiply(work);
    barrier();
    write_sums(work);
  }

  LOWBIT_DEVICE void multiply(const Work& work) const {
    if constexpr (Step::kHasLevels) share_levels(weights.matrix.format);
    if constexpr (kHasFp8) {
      if (activations == Activations::kFp8) share_fp8_scalings(work.x_row);
    }
    const int team = 1 << log2_team;
    const int member = thread_index() & (team - 1);
    const int64_t first =
        work.top + (routes.ids.present() ? routes.first_weight_row(work.expert, out.cols) : 0);
    const auto block_rows = int(min<int64_t>(out.cols - work.top, band_rows() << log2_bands));
    LOWBIT_NO_UNROLL
    for (int step = member; step - member < steps; step += team) {
      stage_x(work.x_row, step);
      barrier();
      uint8_t* sums = sums_of(0, thread_index());
      LOWBIT_NO_UNROLL
      for (int top = (thread_index() >> log2_team) * kRows; top < block_rows && step < steps;
           top += band_rows(), sums += kSheetBytes) {
        int64_t rows[kRows];
        LOWBIT_UNROLL
        for (int i = 0; i < kRows; ++i) rows[i] = first + min(top + i, block_rows - 1);
        Step read[kRows];
        Reader::read(weights, step, rows, read);
        if constexpr (Step::kHasIntegers)
          multiply_integers(read, steps_of_x() + member, sums);
        else
          multiply_floats(read, steps_of_x() + member, sums);
      }
      barrier();
    }
  }

  // Each row's scale and multiplier.
  LOWBIT_DEVICE static Fp8Scaling* fp8_scalings() {
    LOWBIT_SHARED Fp8Scaling scalings[kMostRowsOfX];
    return scalings;
  }

  LOWBIT_DEVICE void share_fp8_scalings(int64_t x_row) const {
    LOWBIT_NO_UNROLL
    for (int i = 0; i < m; ++i) {
      float peak = 0;
      LOWBIT_NO_UNROLL
      for (int step = thread_index(); step < steps; step += kThreads) {
        Values values;
        load_step(values, x, x_row + i, step, cols_in_step(x.cols, step));
        LOWBIT_UNROLL
        for (const float value : values) peak = max_number(peak, abs(value));
      }
      peak = combine_team(peak, kThreads, [](float a, float b) { return max_number(a, b); });
      constexpr Fp8Type kType = fp8_type(Step::kElements);
      if (thread_index() == 0) fp8_scalings()[i] = fp8_scaling(kType, peak, fp8_options);
    }
    barrier();
  }

  // Step (row of x) * team + member is this member's, of that row.
  LOWBIT_DEVICE void stage_x(int64_t x_row, int step) const {
    const int count = cols_in_step(x.cols, step);
    LOWBIT_NO_UNROLL
    for (int index = thread_index(); index < x_step_count(); index += kThreads) {
      const int row = index >> log2_team;
      Values values;
      load_step(values, x, x_row + row, step, row < m ? count : 0);
      StagedX& x_step = steps_of_x()[index];
      const bool rounds = activations == Activations::kInt8;
      float scale = rounds ? round_to_int8(values, weights.matrix.format) : 1;
      if constexpr (Step::kHasIntegers) {
        if (rounds)
          x_step.template set_codes<Step::kGroups>(values, scale);
        else
          x_step.template set_floats<Step::kGroups>(values);
      } else {
        if constexpr (kHasFp8) {
          if (activations == Activations::kFp8)
            scale = round_to_fp8(values, fp8_scalings()[min(row, m - 1)]);
        }
        x_step.put(values);
        x_step.set(SharedStep::kSpare, scale);
      }
    }
  }

  // Replaces the values by their elements, and gives the scale.
  LOWBIT_DEVICE static float round_to_fp8(Values& values, const Fp8Scaling scaling) {
    LOWBIT_UNROLL
    for (int i = 0; i < kCols; i += 2) {
      const uint32_t codes = round_fp8_pair<Step::kElements>(values[i] * scaling.multiplier,
                                                             values[i + 1] * scaling.multiplier);
      const uint32_t pair = widen_fp8_pair<Step::kElements>(codes, 0);
      for (int half = 0; half < 2; ++half) values[i + half] = f16_in_pair(pair, half);
    }
    return scaling.scale;
  }

  // Calls update(a thread's sums in one sheet).
  template <class Update>
  LOWBIT_DEVICE static void update_sums(uint8_t* own, Update update) {
    Packet packet = load_wide(own);
    float sums[kRows];
    LOWBIT_UNROLL
    for (int row = 0; row < kRows; ++row) sums[row] = float_of(packet.words[row]);
    update(sums);
    LOWBIT_UNROLL
    for (int row = 0; row < kRows; ++row) packet.words[row] = bits_of(sums[row]);
    store_wide(own, packet);
  }

  LOWBIT_DEVICE void multiply_integers(const Step (&read)[kRows], const Digits* x_step,
                                       uint8_t* sums) const {
    uint32_t operands[kRows][kQuads];
    LOWBIT_UNROLL
    for (int i = 0; i < kRows * kQuads; ++i)
      operands[i / kQuads][i % kQuads] = read[i / kQuads].operands(i % kQuads);
    int rows_left = m;
    LOWBIT_NO_UNROLL
    do {
      update_sums(sums, [&](float(&own)[kRows]) {
        x_step->multiply(read, operands, activations != Activations::kInt8, own);
      });
      x_step += 1 << log2_team;
      sums += kSheetBytes << log2_bands;
    } while (--rows_left > 0);
  }

  // The first row of x keeps its dot products in registers until a group ends.
  LOWBIT_DEVICE void multiply_floats(const Step (&read)[kRows], const SharedStep* x_step,
                                     uint8_t* sums) const {
    float first_dots[kRows] = {};
    LOWBIT_UNROLL
    for (int left = 0; left < kCols; left += kChunkCols) {
      float summands[kRows][kChunkCols];
      LOWBIT_UNROLL
      for (int i = 0; i < kRows * kChunkCols; ++i) {
        summands[i / kChunkCols][i % kChunkCols] =
            read[i / kChunkCols].summand(left + i % kChunkCols);
      }
      const auto add_dots = [&](const SharedStep& from, float(&dots)[kRows]) LOWBIT_ALWAYS_INLINE {
        float values[kChunkCols];
        from.get(left, values);
        from.get(left + 4, values + 4);
        LOWBIT_UNROLL
        for (int i = 0; i < kRows * kChunkCols; ++i) {
          dots[i % kRows] =
              fused(summands[i % kRows][i / kRows], values[i / kRows], dots[i % kRows]);
        }
      };
      const auto move_to_sums = [&](int row_of_x, const SharedStep& from,
                                    float(&dots)[kRows]) LOWBIT_ALWAYS_INLINE {
        update_sums(sums + (row_of_x << log2_bands) * kSheetBytes, [&](float(&own)[kRows]) {
          LOWBIT_UNROLL
          for (int row = 0; row < kRows; ++row) {
            own[row] =
                fused(dots[row] * read[row].scale(left), from.at(SharedStep::kSpare), own[row]);
            dots[row] = 0;
          }
        });
      };
      add_dots(*x_step, first_dots);
      if ((left + kChunkCols) * Step::kGroups % kCols == 0) move_to_sums(0, *x_step, first_dots);
      LOWBIT_NO_UNROLL
      for (int i = 1; i < m; ++i) {
        float dots[kRows] = {};
        add_dots(x_step[i << log2_team], dots);
        move_to_sums(i, x_step[i << log2_team], dots);
      }
    }
  }

  // Each output has as many threads as can be spared, to add up its team's sums.
  LOWBIT_DEVICE void write_sums(const Work& work) const {
    const int team = 1 << log2_team;
    const int sheets = m << log2_bands;
    int log2_adders = 5;
    while (sheets * band_rows() << log2_adders > kThreads) --log2_adders;
    const int adders = 1 << log2_adders;
    const int output = thread_index() >> log2_adders;
    const int row = output & (band_rows() - 1);
    const int sheet = (output / kRows << log2_team) / kThreads;
    float sum = 0;
    LOWBIT_NO_UNROLL
    for (int member = thread_index() & (adders - 1); member < team && sheet < sheets;
         member += adders) {
      sum += load_aligned<float>(sums_of(sheet, row / kRows * team + member) + row % kRows * 4);
    }
    sum = combine_lanes(sum, adders, [](float a, float b) { return a + b; });
    const int row_of_x = sheet >> log2_bands;
    const int64_t n = work.top + (sheet & ((1 << log2_bands) - 1)) * band_rows() + row;
    if ((thread_index() & (adders - 1)) != 0 || row_of_x >= m || n >= out.cols) return;
    const bool has_bias = bias.present() && work.expert != Routes::kNoExpert;
    out.set(work.out_row + row_of_x, n, has_bias ? sum + bias.get(work.expert, n) : sum);
  }
};

// `slots` is how many times the grid is repeated.
void enqueue_matvec(Queue& queue, const MatmulProblem& p, const StepSource& weights,
                    const Routes& routes, int m, int64_t slots) {
  const int64_t steps = ceil_div(p.k(), kCols);
  const uint64_t team = clamp<uint64_t>(
      min(std::bit_ceil(uint64_t(steps)), kMostStepsOfX / std::bit_ceil(uint64_t(m))),
      kShuffleLanes, kThreads);
  // Even with no rows, a grouped product has its ids checked.
  const int64_t all_bands =
      max<int64_t>(ceil_div(p.n(), kThreads / int64_t(team) * rows_in_flight(weights)), 1);
  const uint64_t bands = std::bit_floor(uint64_t(
      clamp<int64_t>(min(all_bands, all_bands * slots / kBlocksToFill), 1, kMostRowsOfX / m)));
  const int64_t row_blocks = ceil_div(all_bands, int64_t(bands));
  const MatvecArguments arguments = {{},
                                     weights,
                                     p.x,
                                     p.bias,
                                     p.out,
                                     routes,
                                     p.activations,
                                     p.fp8_options,
                                     m,
                                     std::countr_zero(team),
                                     std::countr_zero(bands),
                                     int(steps),
                                     row_blocks};
  run_with_reader<Matvec>(queue, weights.reader, arguments, row_blocks * slots,
                          arguments.shared_bytes());
}

const char* why_not_any_rows(const MatmulProblem& p) {
  if (p.activations == Activations::kAlreadyQuantized) return "x is quantized already";
  if (p.activations == Activations::kFp8 && p.k() > 0 &&
      source_of(p.weights).reader == kAnyReader) {
    return "FP8 weights this large take only float or int8 activations here";
  }
  return why_not_row_of(p.k());
}

// It waits for memory, or else for its instructions, which are counted from the machine code.
double nanoseconds_for(const MatmulProblem& p, double m, double weights) {
  const Format& format = p.weights.format;
  const bool takes_digits = has_integer_operands(format) && format.scales != Scales::kReciprocal;
  const double decoding = source_of(p.weights).reader == kAnyReader ? kAnyReaderInstructions : 2.5;
  const double for_each_row = !takes_digits ? 1.8 : p.activations == Activations::kInt8 ? 0.9 : 1.5;
  const double instructions = weights * (decoding + m * for_each_row);
  return nanoseconds_to_move(
      max(weights * p.weights.format.bits / 8, instructions / kInstructionsPerByte));
}

}  // namespace

Kernel<MatmulProblem> matvec_kernel(const char* name) {
  return {
      .name = name,
      .why_not =
          [](const MatmulProblem& p) {
            return p.m() > kMostRowsOfX ? "x has more than 8 rows" : why_not_any_rows(p);
          },
      .schedule =
          [](const MatmulProblem& p) {
            return Schedule{{1, nanoseconds_for(p, double(p.m()), double(p.n()) * double(p.k()))}};
          },
      .launch = [](const MatmulProblem& p, const Launch& launch) -> const char* {
        if (p.m() == 0 || p.n() == 0) return nullptr;
        Queue queue(launch);
        enqueue_matvec(queue, p, source_of(p.weights), {}, int(p.m()), 1);
        return queue.failure();
      }};
}

// Every slot is a product of its own.
Kernel<GroupedProblem> grouped_matvec_kernel(const char* name) {
  return {.name = name,
          .why_not = [](const GroupedProblem& p) { return why_not_any_rows(p.whole); },
          .schedule =
              [](const GroupedProblem& p) {
                const double weights = element_count(p.whole.out) * double(p.whole.k());
                return Schedule{{1, nanoseconds_for(p.whole, 1, weights)}};
              },
          .launch =
              [](const GroupedProblem& p, const Launch& launch) {
                Queue queue(launch);
                for_each_launch(p, launch, [&](const StepSource& weights, const Routes& routes) {
                  enqueue_matvec(queue, p.whole, weights, routes, 1, p.slots());
                });
                return queue.failure();
              }};
}

}  // namespace lowbit::gpu
