// int8 activations x 8-bit operands, for AVX2 and many rows of x.
//
// Without VNNI such operands must be multiplied as int16, and fewer ports can multiply than can
// add. Winograd's inner product trades half of the multiplies for adds:
//
//   w0 x0 + w1 x1 = (w0 + x1) (w1 + x0) - w0 w1 - x0 x1
//
// The last two terms are found once, as the weights are staged and as x is packed. Each step is the
// same exact integer as in int8_tiles.cpp, and is scaled in the same way.
#include "kernels/cpu/matmul/int8_kernels.h"
#include "kernels/formats/schemes.h"
#include "kernels/interface/cpu_records.h"

namespace lowbit::LOWBIT_DOT {
namespace {

// Half a chunk, since each operand takes two bytes of L1.
struct WidenedSlice : GroupSlice {
  static constexpr int64_t kSteps = kChunkSteps / 2;

  struct Step {
    struct {
      I16 even;  // a lane has a quad's columns 0 and 2
      I16 odd;   // and 1 and 3
    } quads[kStepQuads][kPanelVectors];
    I32 w_products[kPanelVectors];  // the sum of every w0 w1
  } steps[kSteps];

  LOWBIT_INLINE static int64_t most_cols(const Format& /*format*/) { return kSteps * kStepCols; }
};

struct WinogradPolicy {
  using Slice = WidenedSlice;
  using Dot = Int8Dot<8>;  // only for how it lays out x
  using ChunkOfSteps = StepOfX<Dot>[kChunkSteps][kBundleRows];
  static constexpr int64_t kChunkBytes = sizeof(ChunkOfSteps);
  static constexpr bool kFlipsOperands = false;

  LOWBIT_INLINE static void pack(const Int8Step* steps, int64_t count, int middle, int64_t row,
                                 uint8_t* packed) {
    ChunkOfSteps& x = *reinterpret_cast<ChunkOfSteps*>(packed);
    for (int64_t step = 0; step < count; ++step) {
      int32_t* words = (x[step][row] = {steps[step], middle}).words;
      const I32 x_products = multiply_pairs(load<I16>(words), load<I16>(words + kStepQuads));
      words[Dot::kStart] -= sum_of_lanes(x_products);
    }
  }

  static void arrange(Slice& slice, const SliceShape& shape, uint8_t* bytes) {
    for (int64_t step = 0; step < shape.steps; ++step, bytes += kStagedStepBytes) {
      Slice::Step& widened = slice.steps[step];
      for (int64_t v = 0; v < kPanelVectors; ++v) {
        I32 w_products = {};
        LOWBIT_UNROLL
        for (int quad = 0; quad < kStepQuads; ++quad) {
          const auto operands = U16(FromStaged::read(bytes, quad, v));
          const auto even = I16(operands & 0xFF);
          const auto odd = I16(operands >> 8);
          widened.quads[quad][v] = {even, odd};
          w_products += multiply_pairs(even, odd);
        }
        widened.w_products[v] = w_products;
      }
    }
  }

  template <class Source, int64_t Rows, int64_t Panels>
  LOWBIT_FLATTEN static void microkernel(const Slice* slice, const SliceShape& shape,
                                         const uint8_t* packed, Ahead /*ahead*/, float* out) {
    static_assert(Source::kIsStaged && Rows <= kBundleRows && Panels == 1);
    const ChunkOfSteps& x = *reinterpret_cast<const ChunkOfSteps*>(packed);
    for (int64_t step = 0, steps = shape.steps; step < steps; ++step) {
      prefetch(x[step], kChunkBytes, sizeof x[step]);  // the next bundle's
      const int64_t params = shape.param_indices[0][step];
      I32 sums[Rows][kPanelVectors];
      multiply(slice->steps[step], x[step], sums);
      add_scaled(sums, slice->scales + params, x[step], out);
      if (slice->has_offsets) add_offsets<Rows>(slice->offsets + params, x[step], out);
    }
  }

 private:
  template <int64_t Rows>
  LOWBIT_INLINE static void multiply(const Slice::Step& weights, const StepOfX<Dot>* x,
                                     I32 (&sums)[Rows][kPanelVectors]) {
    LOWBIT_UNROLL
    for (int64_t m = 0; m < Rows; ++m) {
      for (int64_t v = 0; v < kPanelVectors; ++v)
        sums[m][v] = in_register(x[m].words[Dot::kStart] - weights.w_products[v]);
    }
    LOWBIT_UNROLL
    for (int quad = 0; quad < kStepQuads; ++quad) {
      LOWBIT_UNROLL
      for (int64_t m = 0; m < Rows; ++m) {
        const auto x_even = I16(splat(x[m].words[quad]));
        const auto x_odd = I16(splat(x[m].words[kStepQuads + quad]));
        LOWBIT_UNROLL
        for (int64_t v = 0; v < kPanelVectors; ++v) {
          const auto& w = weights.quads[quad][v];
          sums[m][v] = in_register(sums[m][v] + multiply_pairs(w.even + x_odd, w.odd + x_even));
        }
      }
    }
  }

  // The integer sums fill the registers, so the float ones stay in memory.
  template <int64_t Rows>
  LOWBIT_INLINE static void add_scaled(const I32 (&sums)[Rows][kPanelVectors], const float* scales,
                                       const StepOfX<Dot>* x, float* out) {
    F32 of_weights[kPanelVectors];
    for (int64_t v = 0; v < kPanelVectors; ++v) of_weights[v] = load<F32>(scales + v * kLanes);
    LOWBIT_UNROLL
    for (int64_t m = 0; m < Rows; ++m) {
      const F32 of_x = splat(x[m].scale);
      LOWBIT_UNROLL
      for (int64_t v = 0; v < kPanelVectors; ++v) {
        float* sum = out + m * kNc + v * kLanes;
        store(sum, fma(to_float(sums[m][v]), of_weights[v] * of_x, load<F32>(sum)));
      }
    }
  }

  template <int64_t Rows>
  LOWBIT_INLINE static void add_offsets(const float* offsets, const StepOfX<Dot>* x, float* out) {
    for (int64_t m = 0; m < Rows; ++m, out += kNc) {
      for (int64_t n = 0; n < kPanelRows; n += kLanes)
        store(out + n, fma(load<F32>(offsets + n), splat(x[m].total), load<F32>(out + n)));
    }
  }
};

struct WinogradFamily {
  static constexpr double kRelativeCost = costs::kI8WinogradFactor;
  static constexpr double kArrangingCost = costs::kI8WinogradWidening;

  template <class Visit>
  LOWBIT_INLINE static void with_policy(const Format& /*format*/, Visit visit) {
    visit(TileReader<8>{}, WinogradPolicy{});
  }
};

using Kernels = Int8Kernels<WinogradFamily>;

const char* why_not(const MatmulProblem& p) {
  if (const char* reason = why_not_int8_steps(p)) return reason;
  if (operand_range(p.weights.format).bits < 8) return "the weights' operands are under 8 bits";
  return has_half_steps(p.weights.format) ? "the weights are in groups of 16" : nullptr;
}

}  // namespace

constinit const Kernel<MatmulProblem> kMatmulI8Winograd = {
    .name = "matmul.i8_winograd." LOWBIT_DOT_NAME,
    .needs = kDotMask,
    .why_not = why_not,
    .schedule = Kernels::schedule_staged,
    .prepare = Kernels::prepare,
    .run = Kernels::run_staged,
    .order = kDotOrder,
    .round_row = round_row};

}  // namespace lowbit::LOWBIT_DOT
