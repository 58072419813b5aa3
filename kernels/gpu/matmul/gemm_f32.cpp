// Matmul for every format and every kind of activations, in f32 on the plain cores. It is slow,
// and is left for products too small to be worth a second launch.
//
// Each thread decodes a step of weights and one of x into shared memory: 32 rows of each, 128
// columns wide. Then it sums 2 x 4 outputs over them. Zero steps are exact, so padding costs
// nothing.
#include "kernels/formats/fit/activations.h"
#include "kernels/gpu/common/records.h"
#include "kernels/gpu/matmul/gemm.h"
#include "kernels/gpu/readers/any_reader.h"

namespace lowbit::gpu {
namespace {

constexpr int kRows = 32;
constexpr int kRowSteps = kThreads / kRows;
constexpr TileShape kTile = {kRows, kRows, kRowSteps* kCols};

struct F32Gemm : PlainBlocks {
  Matrix operands[2];  // the weights, and x if it is quantized
  Dense x;             // if it is not
  bool rounds_to_int8;
  Output output;

  LOWBIT_DEVICE void operator()(int64_t block) const {
    LOWBIT_SHARED SharedStep slots[2][kThreads];
    const BlockWork work = work_of(output, kRows, kRows, operands[0].cols, block);
    const int thread = thread_index();
    // Slots go step by step and then row by row, so threads that differ in row differ in bank.
    const int own_n = thread % 8;
    const int own_m = thread / 8;
    float sums[2][4] = {};
    for (int64_t begin = work.begin; begin < work.end; begin += kRowSteps * kCols) {
      stage(slots, work, begin + thread / kRows * kCols);
      barrier();
      float parts[2][4] = {};
      LOWBIT_NO_UNROLL
      for (int col = 0; col < kRowSteps * kCols; col += 4) {
        const int first = col / kCols * kRows;
        float weights[4][4];
        float values[2][4];
        LOWBIT_UNROLL
        for (int j = 0; j < 4; ++j) slots[0][first + own_n + 8 * j].get(col % kCols, weights[j]);
        for (int i = 0; i < 2; ++i) slots[1][first + own_m + 16 * i].get(col % kCols, values[i]);
        LOWBIT_UNROLL
        for (int at = 0; at < 8; ++at) {
          float& part = parts[at / 4][at % 4];
          for (int c = 0; c < 4; ++c) part = fused(values[at / 4][c], weights[at % 4][c], part);
        }
      }
      for (int at = 0; at < 8; ++at) sums[at / 4][at % 4] += parts[at / 4][at % 4];
      barrier();
    }
    LOWBIT_UNROLL
    for (int at = 0; at < 8; ++at) {
      const int64_t m = work.top_m + own_m + at / 4 * 16;
      const int64_t n = work.top_n + own_n + at % 4 * 8;
      if (m < output.out.rows && n < output.out.cols) output.finish(m, n, sums[at / 4][at % 4]);
    }
  }

  LOWBIT_DEVICE void stage(SharedStep (&slots)[2][kThreads], const BlockWork& work,
                           int64_t col) const {
    const int thread = thread_index();
    LOWBIT_NO_UNROLL
    for (int side = 0; side < 2; ++side) {
      const int64_t row = (side == 0 ? work.top_n : work.top_m) + thread % kRows;
      Values values;
      if (side == 1 && x.present())
        load_x(row, col, values);
      else
        decode_any(operands[side], row, col / kCols, values);
      slots[side][thread].put(values);
    }
  }

  LOWBIT_DEVICE void load_x(int64_t row, int64_t col, Values& values) const {
    load_step(values, x, row, col / kCols, row < x.rows ? cols_in_step(x.cols, col / kCols) : 0);
    if (!rounds_to_int8 || row >= x.rows) return;
    // An activation block may reach into other threads' steps, and into the next stage.
    const int64_t block_cols = activation_block_cols(operands[0].format);
    const int64_t left = col & -block_cols;
    GroupStats stats;
    LOWBIT_NO_UNROLL
    for (int64_t at = left; at < min(left + block_cols, x.cols); ++at) stats.add(x.get(row, at));
    const float scale = int8_block_scale(stats);
    LOWBIT_UNROLL
    for (float& value : values) value = int8_code(value, scale) * scale;
  }
};

struct F32Family {
  static const char* why_not(const MatmulProblem& /*p*/) { return nullptr; }

  static GemmPlan plan(const MatmulProblem& p, bool may_split) {
    return {p, kTile, may_split, fp8_x_bytes(p)};
  }

  static GemmRates rates(const MatmulProblem& /*p*/) {
    return {20e3, 2 * kAnyReaderInstructions, 4, F32Gemm::kResidentBlocks, 1};
  }

  static const char* run(const MatmulProblem& p, const GemmPlan& plan, const Launch& launch) {
    Queue queue(launch);
    const bool is_plain =
        p.activations == Activations::kFloat || p.activations == Activations::kInt8;
    const F32Gemm body = {{},
                          {p.weights, quantized_x(p, queue)},
                          is_plain ? p.x : Dense{},
                          p.activations == Activations::kInt8,
                          plan.output(launch)};
    return queue.run(body, plan.blocks()).failure();
  }
};

}  // namespace

Kernel<MatmulProblem> f32_gemm_kernel(const char* name) {
  return gemm_kernel<F32Family, /*Splits=*/false>(name, SumOrder::kFloatColumns);
}

}  // namespace lowbit::gpu
