// f16 or bf16 activations x prepacked weights (see slabs.h), decoded in registers, on matrix cores.
//
// A stage is one slab of each of the block's panels, copied as it lies, and the same 128 columns of
// x. A code becomes (code - zero) times a power of two, which both types hold exactly. Scales never
// meet 16-bit arithmetic: a step of 32 columns is multiplied from zero, then scaled and added in
// f32.
#include "kernels/gpu/common/records.h"
#include "kernels/gpu/matmul/pipeline.h"
#include "kernels/gpu/readers/row_readers.h"

namespace lowbit::gpu {
namespace {

enum class SlabCodes { kNibbles, kBytes, kE2m1 };

constexpr int kMostParamPackets = 20;  // f32 scales and zeros, for four groups

// What a decoded element has been multiplied by. E2M1 comes out doubled, as its elements are.
template <SlabCodes Kind, DType Type>
constexpr float kElementUnit = Kind == SlabCodes::kE2m1 ? 1
                               : Type == DType::kF16    ? 0x1p-9F
                                                        : 0x1p-6F;

// Pair `i` of a word. `offsets` is minus the zero point, in kElementUnit.
//
// With all its other bits 0, the low byte of a 16-bit float counts in steps of the least subnormal.
// So a mask makes two such floats, and one multiply-add brings them into range, less the zero
// point. An E2M1 code is already a float with a narrow exponent, and the same multiply widens that.
template <SlabCodes Kind, DType Type>
LOWBIT_DEVICE uint32_t decode_pair(uint32_t word, int i, uint32_t offsets) {
  constexpr int kFractionBits = Type == DType::kF16 ? 10 : 7;
  constexpr uint32_t kGreatestPower = (Type == DType::kF16 ? 0x7800U : 0x7F00U) * kEachHalf;
  if constexpr (Kind == SlabCodes::kE2m1) {
    const int up = kFractionBits - 1 - 4 * i;
    const uint32_t magnitudes =
        (up >= 0 ? word << up : word >> -up) & (7U << (kFractionBits - 1)) * kEachHalf;
    return fma_pairs<Type>(and_or(word << (12 - 4 * i), 0x8000 * kEachHalf, magnitudes),
                           kGreatestPower, 0);
  } else if constexpr (Kind == SlabCodes::kBytes) {
    return fma_pairs<Type>(pick_bytes(word, 0, i == 0 ? 0x4240 : 0x4341), kGreatestPower, offsets);
  } else {
    const int shift = i % 2 * 4;
    return fma_pairs<Type>(word >> i / 2 * 8 & (15U << shift) * kEachHalf,
                           kGreatestPower - (shift << kFractionBits) * kEachHalf, offsets);
  }
}

// Where a slab's parameters are, and how to read its zero points, as the main loop takes them.
struct SlabParams {
  int scale_at[kSlabSteps];
  int zero_at[kSlabSteps];
  uint32_t zero_mask;  // 0 if there are none, and then any bytes are read
  uint32_t zero_flips;
  float zero_base;  // times kElementUnit, and taken from 2^23 times that

  static SlabParams of(const StepSource& weights, float unit) {
    const SlabLayout& layout = weights.slabs;
    SlabParams params = {{},
                         {},
                         layout.zero_size > 0 ? ~0U : 0,
                         weights.zero_flip * kEachByte,
                         (0x1p23F - float(weights.zero_base)) * unit};
    for (int step = 0; step < kSlabSteps; ++step) {
      params.scale_at[step] = layout.scale_at(step);
      params.zero_at[step] = layout.zero_size > 0 ? layout.zero_at(step) : 0;
    }
    return params;
  }
};

// A wave has two panels of 4-bit codes, or one of 8-bit codes.
template <int Bits, int TileM>
struct SlabShape {
  static constexpr int kTileN = 512 / Bits;
  using Tiling = Waves<MatrixCore, TileM, kTileN>;
  using WeightTile = SharedTile<kTileN / kPanelRows, Bits * kPanelRows + kMostParamPackets, false>;
  using XTile = SharedTile<TileM, kSlabCols / 8>;
  using Stages = Pipeline<WeightTile, XTile>;

  static constexpr int kResidentBlocks =
      min(Stages::kBlocksThatFit, TileM > 16 || kNeedsMoreRegisters ? 2 : 3);
  static constexpr int kMostSharedBytes = Stages::kSharedBytes;
  LOWBIT_INLINE static constexpr int threads(int wave) { return Tiling::threads(wave); }
};

template <SlabCodes Kind, DType Type, int TileM,
          class Shape = SlabShape<Kind == SlabCodes::kBytes ? 8 : 4, TileM>>
struct SlabGemm : Shape {
  using Tiling = typename Shape::Tiling;
  using WeightTile = typename Shape::WeightTile;
  using XTile = typename Shape::XTile;
  static constexpr int kPanels = Tiling::kTilesN;
  static constexpr bool kHasZeros = Kind != SlabCodes::kE2m1;
  static constexpr int kUnrolledSteps =
      TileM > 16 || MatrixCore::kFragments > 2 ? 1 : kSlabSteps;  // or registers would run out
  static constexpr float kUnit = kElementUnit<Kind, Type>;

  // One wave's parameters for a stage, ready to use.
  struct alignas(kPacketBytes) Params {
    TwoWords rows[kPanels][kSlabSteps][kPanelRows];  // the scale's bits, and the offsets

    LOWBIT_DEVICE TwoWords of(int panel, int step, int row) const { return rows[panel][step][row]; }
  };

  StepSource weights;
  SlabParams stored;
  Plane x;
  Output output;

  LOWBIT_DEVICE void operator()(int64_t block) const {
    LOWBIT_SHARED Params params[4];
    const BlockWork work = work_of(output, TileM, Shape::kTileN, weights.matrix.cols, block);
    const int64_t slab_bytes = weights.slabs.bytes;
    const int64_t first_slab = work.begin / kSlabCols;
    const int64_t end_slab = ceil_div(work.end, kSlabCols);
    const auto count = int(end_slab - first_slab);
    const TileStream<WeightTile, Tiling::kBlockThreads> weight_stream(
        weights.matrix.data, work.top_n / kPanelRows, first_slab * slab_bytes,
        end_slab * slab_bytes, count, int(slab_bytes));
    const TileStream<XTile, Tiling::kBlockThreads> x_stream(x, work.top_m, 2 * work.begin,
                                                            2 * work.end, count);
    typename Tiling::Sums sums = {};
    Shape::Stages::run(
        count, weight_stream, x_stream,
        [&](int /*stage*/, const uint8_t* slabs, const uint8_t* x_tile) LOWBIT_ALWAYS_INLINE {
          const uint8_t* own = slabs + WeightTile::offset(Tiling::wave() * kPanels, 0);
          unpack_params(own, params[Tiling::wave()]);
          multiply(own, params[Tiling::wave()], x_tile, sums);
        });
    LOWBIT_UNROLL
    for (int tile = 0; tile < kPanels * Tiling::kTilesM; ++tile) {
      LOWBIT_UNROLL
      for (float& sum : sums[tile % kPanels][tile / kPanels]) sum *= 1 / kUnit;
    }
    Tiling::write(sums, output, work);
  }

  // A lane has four rows of one step of one panel. Lanes that are left over repeat another's work.
  LOWBIT_DEVICE void unpack_params(const uint8_t* slabs, Params& params) const {
    const int row = Tiling::lane() % 4 * 4;
    const int step = Tiling::lane() / 4 % kSlabSteps;
    const int panel = Tiling::lane() / 16 % kPanels;
    const uint8_t* slab = slabs + WeightTile::offset(panel, 0);
    float scales[4];
    read_scales(slab + stored.scale_at[step] + row * weights.scale_size, scales);
    uint32_t offsets[4] = {};
    if constexpr (kHasZeros) {
      // The anchor is set as Codes::minus() sets it, and then taken off by the multiply-add.
      const auto bytes = load_aligned<uint32_t>(slab + stored.zero_at[step] + row);
      const uint32_t zeros = (bytes & stored.zero_mask) ^ stored.zero_flips;
      LOWBIT_UNROLL
      for (int i = 0; i < 4; ++i) {
        const float offset = fused(float_of(pick_bytes(zeros, bits_of(0x1p23F), 0x7440 + i)),
                                   -kUnit, stored.zero_base);
        offsets[i] = round_pair<Type>(offset, offset);
      }
    }
    LOWBIT_UNROLL
    for (int i = 0; i < 4 && Tiling::lane() < 16 * kPanels; i += 2) {
      store_wide(&params.rows[panel][step][row + i],
                 {{bits_of(scales[i]), offsets[i], bits_of(scales[i + 1]), offsets[i + 1]}});
    }
    wave_barrier();
  }

  LOWBIT_DEVICE void read_scales(const uint8_t* from, float (&scales)[4]) const {
    if constexpr (Kind == SlabCodes::kE2m1) {
      const auto exponents = load_aligned<uint32_t>(from);
      LOWBIT_UNROLL
      for (int i = 0; i < 4; ++i) scales[i] = scale_of_exponent(weights.coding, exponents >> 8 * i);
    } else if (weights.coding.dtype == DType::kF32) {
      const Packet packet = load_wide(from);
      for (int i = 0; i < 4; ++i) scales[i] = float_of(packet.words[i]);
    } else {
      const auto two = *reinterpret_cast<const TwoWords*>(from);
      const uint32_t pairs[] = {two.x, two.y};
      LOWBIT_UNROLL
      for (int i = 0; i < 4; ++i) {
        scales[i] = weights.coding.dtype == DType::kF16
                        ? float_in_pair<DType::kF16>(pairs[i / 2], i % 2)
                        : float_in_pair<DType::kBF16>(pairs[i / 2], i % 2);
      }
    }
  }

  // One load has four packets of each row: a whole slab's codes at 4 bits, and half at 8.
  LOWBIT_DEVICE static void multiply(const uint8_t* slabs, const Params& params,
                                     const uint8_t* x_tile, typename Tiling::Sums& sums) {
    constexpr int kStepPackets = Kind == SlabCodes::kBytes ? 2 : 1;
    uint32_t codes[kPanels][MatrixCore::kFragments][4] = {};
    LOWBIT_UNROLL_BY(kUnrolledSteps)
    for (int step = 0; step < kSlabSteps; ++step) {
      StepOperands rows[kPanels];
      float scales[kPanels][MatrixCore::kSums];
      LOWBIT_UNROLL
      for (int panel = 0; panel < kPanels; ++panel) {
        const int first = step * kStepPackets;
        if (first % 4 == 0) {
          MatrixCore::load(codes[panel], Tiling::lane(), kPacketBytes, [&](int row, int packet) {
            return slabs + WeightTile::offset(panel, (first + packet) * int(kPanelRows) + row);
          });
        }
        LOWBIT_UNROLL
        for (int fragment = 0; fragment < MatrixCore::kFragments; ++fragment) {
          const int row = MatrixCore::row_of_fragment(Tiling::lane(), fragment);
          const uint32_t offsets = params.of(panel, step, row).y;
          constexpr int kPairsInWord = 4 / kStepPackets;
          LOWBIT_UNROLL
          for (int i = 0; i < 4; ++i) {
            rows[panel].pair(fragment, i) = decode_pair<Kind, Type>(
                codes[panel][fragment][i / kPairsInWord], i % kPairsInWord, offsets);
          }
          for (int used = 0; used < kStepPackets; ++used) shift_in(codes[panel][fragment], 0U);
        }
        LOWBIT_UNROLL
        for (int sum = 0; sum < MatrixCore::kSums; ++sum) {
          scales[panel][sum] =
              float_of(params.of(panel, step, MatrixCore::a_row_of_sum(Tiling::lane(), sum)).x);
        }
      }
      multiply_step(rows, scales, x_tile, step, sums);
    }
  }

  LOWBIT_DEVICE static void multiply_step(const StepOperands (&rows)[kPanels],
                                          const float (&scales)[kPanels][MatrixCore::kSums],
                                          const uint8_t* x_tile, int step,
                                          typename Tiling::Sums& sums) {
    LOWBIT_UNROLL
    for (int j = 0; j < Tiling::kTilesM; ++j) {
      StepOperands values;
      values.load<XTile>(x_tile, Tiling::first_x_row(j), step);
      LOWBIT_UNROLL
      for (int panel = 0; panel < kPanels; ++panel) {
        float products[MatrixCore::kSums] = {};
        rows[panel].template multiply<Type>(values, products);
        LOWBIT_UNROLL
        for (int s = 0; s < MatrixCore::kSums; ++s) {
          sums[panel][j][s] = fused(products[s], scales[panel][s], sums[panel][j][s]);
        }
        settle(sums[panel][j]);
      }
    }
  }
};

template <int TileM>
struct SlabFamily {
  static const char* why_not(const MatmulProblem& p) {
    if (!is_in_slabs(p.weights)) return "weights are not prepacked in slabs";
    const bool suits = p.activations == Activations::kFloat && p.x.dtype != DType::kF32;
    if (!suits) return "activations are not f16 or bf16";
    return p.n() >> 32 == 0 ? nullptr : "weights have 2^32 rows or more";
  }

  static GemmPlan plan(const MatmulProblem& p, bool may_split) {
    return {p, {TileM, 512 / p.weights.format.bits, kSlabCols}, may_split, 0};
  }

  static GemmRates rates(const MatmulProblem& /*p*/) {
    using Shape = SlabShape<4, TileM>;
    return {400e3, 2 + TileM / 16.0, 2, Shape::kResidentBlocks, Shape::Stages::kStagesInFlight};
  }

  template <SlabCodes Kind>
  static const char* run_as(const MatmulProblem& p, const GemmPlan& plan, const Launch& launch) {
    const auto run = [&]<DType Type>(DTypeTag<Type>) {
      const StepSource weights = source_of(p.weights);
      const SlabGemm<Kind, Type, TileM> body = {{},
                                                weights,
                                                SlabParams::of(weights, kElementUnit<Kind, Type>),
                                                {p.x.data, p.x.stride, p.m(), 2 * p.k()},
                                                plan.output(launch)};
      return Queue(launch).run(body, plan.blocks()).failure();
    };
    return p.x.dtype == DType::kF16 ? run(DTypeTag<DType::kF16>()) : run(DTypeTag<DType::kBF16>());
  }

  static const char* run(const MatmulProblem& p, const GemmPlan& plan, const Launch& launch) {
    const Format& format = p.weights.format;
    if (has_levels(format)) return run_as<SlabCodes::kE2m1>(p, plan, launch);
    if (format.bits == 8) return run_as<SlabCodes::kBytes>(p, plan, launch);
    return run_as<SlabCodes::kNibbles>(p, plan, launch);
  }
};

}  // namespace

#define LOWBIT_SLAB_TILE(m) \
  LOWBIT_WITH_AND_WITHOUT_SPLITS("slabs_m" #m, SumOrder::kMatrixCoreSlabs, SlabFamily<m>)

constinit Kernel<MatmulProblem> kMatmulSlabs[4] = {LOWBIT_SLAB_TILE(16), LOWBIT_SLAB_TILE(64)};

}  // namespace lowbit::gpu
