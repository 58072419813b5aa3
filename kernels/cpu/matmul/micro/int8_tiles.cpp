// int8 activations x 1 to 8 bit weights, with a lane for each weight row, so no horizontal sum.
//
// Each step of 32 columns is an exact integer, which is then scaled and added in f32. An offset
// adds offset * sum(x). The two kernels differ only in where operands come from:
//
//   i8_tiles    unpacks prepacked tiles in registers, once for every few rows of x
//   i8_staged   first unpacks a slice to bytes in L1, from tiles or from the caller's own rows
#include "kernels/cpu/matmul/int8_kernels.h"
#include "kernels/formats/schemes.h"
#include "kernels/interface/cpu_records.h"

namespace lowbit::LOWBIT_DOT {
namespace {

// A step is one dot product, or two `Parts` if its halves' scales differ.
template <int Bits, int Parts = 1>
struct StepPolicy : PlainOperands<Int8Dot<Bits>::kFlipsOperands> {
  using Slice = GroupSlice;
  using Dot = Int8Dot<Bits>;
  using ChunkOfSteps = StepOfX<Dot>[kChunkSteps][Parts][kBundleRows];
  static constexpr int64_t kChunkBytes = sizeof(ChunkOfSteps);
  static constexpr int kQuads = kStepQuads / Parts;

  LOWBIT_INLINE static void pack(const Int8Step* steps, int64_t count, int middle, int64_t row,
                                 uint8_t* packed) {
    ChunkOfSteps& x = *reinterpret_cast<ChunkOfSteps*>(packed);
#pragma GCC unroll 1
    for (int64_t step = 0; step < count; ++step) {
      for (int part = 0; part < Parts; ++part)
        x[step][part][row] = {part_of<Parts>(steps[step], part), middle};
    }
  }

  template <class Source, int64_t Rows, int64_t Panels>
  LOWBIT_FLATTEN static void microkernel(const Slice* slices, const SliceShape& shape,
                                         const uint8_t* packed, Ahead ahead, float* out) {
    assert(shape.steps > 0 && shape.steps <= kChunkSteps);
    constexpr int64_t kVectors = Panels * kPanelVectors;
    const auto* x = reinterpret_cast<const ChunkOfSteps*>(packed);
    const bool has_offsets = slices->has_offsets;

    F32 sums[Rows][kVectors];
    LOWBIT_UNROLL
    for (int64_t m = 0; m < Rows; ++m) {
      for (int64_t v = 0; v < kVectors; ++v)
        sums[m][v] = in_register(load<F32>(out + m * kNc + v * kLanes));
    }
    for (int64_t step = 0; step < shape.steps; ++step) {
      const StepOperands<Source, Panels> operands(slices, shape, ahead, step);

      // The parts are spelled out. From a loop, GCC would hoist every load of x, and spill them.
      const auto multiply = [&]<int Part>(std::integral_constant<int, Part>) {
        const auto param = [index = shape.param_indices[Part][step]](const float* all, int64_t v) {
          return load<F32>(all + index + v % kPanelVectors * kLanes);
        };
        const auto of_row = [&](int64_t m) -> const auto& {
          return x[m / kBundleRows][step][Part][m % kBundleRows];
        };
        Dot::template multiply<kQuads>(
            operands.from_quad(Part * kQuads), of_row,
            [&](int64_t v) { return param(slices[v / kPanelVectors].scales, v); }, sums);
        if (!has_offsets) return;
        LOWBIT_UNROLL
        for (int64_t m = 0; m < Rows; ++m) {
          const F32 total = splat(of_row(m).total);
          LOWBIT_UNROLL
          for (int64_t v = 0; v < kVectors; ++v)
            sums[m][v] = fma(param(slices[v / kPanelVectors].offsets, v), total, sums[m][v]);
        }
      };
      multiply(std::integral_constant<int, 0>{});
      if constexpr (Parts == 2) multiply(std::integral_constant<int, 1>{});
    }
    LOWBIT_UNROLL
    for (int64_t m = 0; m < Rows; ++m) {
      for (int64_t v = 0; v < kVectors; ++v) store(out + m * kNc + v * kLanes, sums[m][v]);
    }
  }

  // Each scale is read from its header when its step comes. Converting a slice's scales first
  // would read several short blocks' headers ahead of their tiles, which halts the prefetchers.
  template <class Source, int64_t Panels>
  requires(Parts == 1) LOWBIT_FLATTEN
      static void all_steps(const uint8_t* const* given, const PanelLayout& layout, int64_t steps,
                            const uint8_t* packed, Ahead ahead, float* out) {
    constexpr int64_t kVectors = Panels * kPanelVectors;
    const auto* x = reinterpret_cast<const StepOfX<Dot>*>(packed);
    const uint8_t* panels[Panels];
    for (int64_t i = 0; i < Panels; ++i) panels[i] = given[i];

    F32 sums[1][kVectors] = {};
    for (int64_t step = 0; step < steps; ++step, x += kBundleRows) {
      const int64_t scales_at = layout.scale_at(step);
      Dot::template multiply<kQuads>(
          StepOperands<Source, Panels>(panels, layout.step_at(step, step), ahead, step),
          [x](int64_t /*m*/) -> const auto& { return *x; },
          [&](int64_t v) {
            return widen_f16(panels[v / kPanelVectors] + scales_at +
                             v % kPanelVectors * kLanes * sizeof(uint16_t));
          },
          sums);
    }
    for (int64_t v = 0; v < kVectors; ++v) store(out + v * kLanes, sums[0][v]);
  }
};

// Whether a format of this reader's can have half steps.
template <class Reader>
constexpr bool kMayHaveHalfSteps = Reader::kElements != Elements::kIq4;

// At the other widths, groups of 16 are too rare to be worth their code, so i8_tiles stages them.
constexpr bool reads_in_place(bool is_half_steps, int bits) {
  return !is_half_steps || (bits >= 2 && bits <= 4) || bits == 6;
}

struct StepFamily {
  static constexpr double kRelativeCost = 1;
  static constexpr double kArrangingCost = 0;

  template <class Reader, class Policy>
  static constexpr bool kReadsTiles = reads_in_place(Policy::kQuads < kStepQuads,
                                                     Reader::kCodeBits);

  template <class Visit>
  LOWBIT_INLINE static void with_policy(const Format& format, Visit visit) {
    assert(has_integer_operands(format));
    with_tile_reader(format, [&]<class Reader>(Reader reader) {
      if constexpr (kMayHaveHalfSteps<Reader>) {
        if (has_half_steps(format)) {
          visit(reader, StepPolicy<dot_bits(Reader::kOperandBits, kStepQuads / 2), 2>{});
          return;
        }
      }
      assert(!has_half_steps(format));
      visit(reader, StepPolicy<dot_bits(Reader::kOperandBits)>{});
    });
  }
};

using Kernels = Int8Kernels<StepFamily>;

const char* why_not_tiles(const MatmulProblem& p) {
  return is_tiled(p.weights) ? why_not_int8_steps(p) : kNotPrepacked;
}

bool must_stage(const Format& format) {
  return !reads_in_place(has_half_steps(format), format.bits);
}

Schedule schedule_tiles(const MatmulProblem& p) {
  return must_stage(p.weights.format) ? Kernels::schedule_staged(p) : Kernels::schedule_tiles(p);
}

int64_t run_tiles(const MatmulProblem& p, const uint8_t* workspace, int64_t begin, int64_t end) {
  const auto run = must_stage(p.weights.format) ? Kernels::run_staged : Kernels::run_tiles;
  return run(p, workspace, begin, end);
}

const char* why_not_staged(const MatmulProblem& p) { return why_not_int8_steps(p); }

}  // namespace

constinit const Kernel<MatmulProblem> kMatmulI8Tiles = {.name = "matmul.i8_tiles." LOWBIT_DOT_NAME,
                                                        .needs = kDotMask,
                                                        .why_not = why_not_tiles,
                                                        .schedule = schedule_tiles,
                                                        .prepare = Kernels::prepare,
                                                        .run = run_tiles,
                                                        .order = kDotOrder,
                                                        .round_row = round_row};

constinit const Kernel<MatmulProblem> kMatmulI8Staged = {
    .name = "matmul.i8_staged." LOWBIT_DOT_NAME,
    .needs = kDotMask,
    .why_not = why_not_staged,
    .schedule = Kernels::schedule_staged,
    .prepare = Kernels::prepare,
    .run = Kernels::run_staged,
    .order = kDotOrder,
    .round_row = round_row};

}  // namespace lowbit::LOWBIT_DOT
