// FP8 x FP8 on matrix cores. A chip that lacks the FP8 type multiplies the same elements as f16,
// which holds them exactly.
//
// Each chunk of 64 columns is multiplied from zero and added in f32 outside the matrix core, since
// some keep only 14 bits when they add FP8 products. Scales of whole rows are applied to the
// finished sum, and those of 128 columns as each chunk is added.
#include "kernels/gpu/common/floats.h"
#include "kernels/gpu/common/fp8_pairs.h"
#include "kernels/gpu/common/records.h"
#include "kernels/gpu/matmul/pipeline.h"

namespace lowbit::gpu {
namespace {

constexpr int kChunkPackets = 4;
constexpr int kChunkCols = kChunkPackets * kPacketBytes;

// What a lane holds of a core's rows over 64 columns, as the operands of successive multiplies.
template <class Core, Elements Type>
struct Fp8Operands {
  static constexpr bool kNative = Core::template kMultiplies<Type>;
  static constexpr int kOwnPackets = kChunkPackets / Core::kParts;
  static constexpr int kInPacket = kNative ? 2 : 4;

  typename Core::Operand operands[kOwnPackets * kInPacket];

  template <class Tile>
  LOWBIT_DEVICE void read(const uint8_t* tile, int first_row, int chunk, int lane) {
    LOWBIT_UNROLL
    for (int at = 0; at < Core::kFragments * kOwnPackets; ++at) {
      const int fragment = at / kOwnPackets;
      const int own = at % kOwnPackets;
      const int index =
          kChunkPackets * chunk + Core::part_of_fragment(lane, fragment) * kOwnPackets + own;
      const Packet packet =
          load_wide(tile + Tile::offset(Core::row_of_fragment(lane, fragment), index) +
                    first_row * Tile::kRowBytes);
      LOWBIT_UNROLL
      for (int i = 0; i < 2 * kInPacket; ++i) {
        uint32_t& word = operands[own * kInPacket + i / 2][fragment][i % 2];
        if constexpr (kNative)
          word = packet.words[i];
        else
          word = widen_fp8_pair<Type>(packet.words[i / 2], i % 2);
      }
    }
  }

  LOWBIT_DEVICE void multiply(const Fp8Operands& x, float (&sums)[Core::kSums]) const {
    LOWBIT_UNROLL
    for (int i = 0; i < kOwnPackets * kInPacket; ++i) {
      Core::template multiply<kNative ? DType::kU8 : DType::kF16>(sums, operands[i], x.operands[i]);
    }
  }
};

// A matrix's f32 scales, for groups of 128 columns or more.
struct BlockScales {
  Plane plane;
  int64_t last_row;
  int row_shift;
  bool has_groups;

  static BlockScales of(const Matrix& matrix) {
    Plane plane = matrix.scales;
    if (matrix.format.group == kGroupIsTensor) plane.stride = 0;
    static_assert(kSquareSide == 1 << 7);
    return {plane, matrix.rows - 1, matrix.format.group == kGroupIsSquare ? 7 : 0,
            matrix.groups > 1};
  }

  LOWBIT_DEVICE const uint8_t* row(int64_t index) const {
    return plane.row(min(index, last_row) >> row_shift);
  }
};

template <int TileM, int TileN, int TileK>
struct Fp8Shape {
  using WeightTile = SharedTile<TileN, TileK / kPacketBytes>;
  using XTile = SharedTile<TileM, TileK / kPacketBytes>;
  using Stages = Pipeline<WeightTile, XTile>;

  // The tallest tiles have 256 threads, and the rest 128.
  static constexpr int kBlocksByRegisters =
      TileM == 128 ? (TileN == 128 || kNeedsMoreRegisters ? 1 : 2) : (TileN == 128 ? 2 : 3);
  static constexpr int kResidentBlocks = min(Stages::kBlocksThatFit, kBlocksByRegisters);
};

template <Elements Type, int TileM, int TileN, int TileK, bool InBlocks>
struct Fp8Gemm : Fp8Shape<TileM, TileN, TileK> {
  using Shape = Fp8Shape<TileM, TileN, TileK>;
  using WeightTile = typename Shape::WeightTile;
  using XTile = typename Shape::XTile;
  using Core = std::conditional_t<TileM == 128 && TileN == 128, WideFp8Core<Type>, MatrixCore>;
  using Tiling = Waves<Core, TileM, TileN, /*MayGoDown=*/TileM == 128 || !kCopiesAsynchronously>;
  using Operands = Fp8Operands<Core, Type>;

  static constexpr int kMostSharedBytes = max(Shape::Stages::kSharedBytes, Tiling::kWritingBytes);
  LOWBIT_INLINE static constexpr int threads(int wave) { return Tiling::threads(wave); }

  Plane weights;
  Plane x;
  BlockScales weight_scales;
  BlockScales x_scales;
  Output output;

  LOWBIT_DEVICE void operator()(int64_t block) const {
    const BlockWork work = work_of(output, TileM, TileN, weights.row_bytes, block);
    const auto count = int(ceil_div(work.end - work.begin, TileK));
    const TileStream<WeightTile, Tiling::kBlockThreads> weight_stream(weights, work.top_n,
                                                                      work.begin, work.end, count);
    const TileStream<XTile, Tiling::kBlockThreads> x_stream(x, work.top_m, work.begin, work.end,
                                                            count);
    typename Tiling::Sums sums = {};
    if constexpr (InBlocks) {
      // A stage's scales are fetched while the one before is multiplied: the weights', and then
      // x's.
      static_assert(TileK == kSquareSide && TileN + TileM <= Tiling::kBlockThreads);
      LOWBIT_SHARED float scales[2][TileN + TileM];
      const int own = min(thread_index(), TileN + TileM - 1);
      const bool is_own = own == thread_index();
      const uint8_t* row = own < TileN ? weight_scales.row(work.top_n + own)
                                       : x_scales.row(work.top_m + own - TileN);
      const int64_t stride = (own < TileN ? weight_scales.has_groups : x_scales.has_groups) ? 4 : 0;
      const auto fetch = [&](int stage) {
        return fetch_bytes(row + (work.begin / TileK + min(stage, count - 1)) * stride, 4);
      };
      if (is_own && count > 0) scales[0][own] = float_of(fetch(0).word(0));
      Shape::Stages::run(count, weight_stream, x_stream,
                         [&](int stage, const uint8_t* weight_tile, const uint8_t* x_tile)
                             LOWBIT_ALWAYS_INLINE {
                               const Window<1> next = fetch(stage + 1);
                               multiply(weight_tile, x_tile, scales[stage % 2], sums);
                               if (is_own) scales[(stage + 1) % 2][own] = float_of(next.word(0));
                             });
    } else {
      Shape::Stages::run(
          count, weight_stream, x_stream,
          [&](int /*stage*/, const uint8_t* weight_tile, const uint8_t* x_tile)
              LOWBIT_ALWAYS_INLINE { multiply(weight_tile, x_tile, nullptr, sums); });
    }
    Tiling::write(sums, output, work);
  }

  LOWBIT_DEVICE static void multiply(const uint8_t* weight_tile, const uint8_t* x_tile,
                                     const float* scales, typename Tiling::Sums& sums) {
    LOWBIT_NO_UNROLL
    for (int chunk = 0; chunk < TileK / kChunkCols; ++chunk) {
      Operands rows[Tiling::kTilesN];
      LOWBIT_UNROLL
      for (int i = 0; i < Tiling::kTilesN; ++i) {
        rows[i].template read<WeightTile>(weight_tile, Tiling::first_weight_row(i), chunk,
                                          Tiling::lane());
      }
      LOWBIT_UNROLL
      for (int j = 0; j < Tiling::kTilesM; ++j) {
        if (kNeedsMoreRegisters) wave_barrier();  // or every tile of x is read before any is used
        Operands values;
        values.template read<XTile>(x_tile, Tiling::first_x_row(j), chunk, Tiling::lane());
        LOWBIT_UNROLL
        for (int i = 0; i < Tiling::kTilesN; ++i) {
          float products[Core::kSums] = {};
          rows[i].multiply(values, products);
          LOWBIT_UNROLL
          for (int s = 0; s < Core::kSums; ++s)
            sums[i][j][s] = added(sums[i][j][s], products[s], scales, i, j, s);
          settle(sums[i][j]);
        }
      }
    }
  }

  LOWBIT_DEVICE static float added(float sum, float product, const float* scales, int i, int j,
                                   int s) {
    if constexpr (!InBlocks) return sum + product;
    const int n = Tiling::first_weight_row(i) + Core::a_row_of_sum(Tiling::lane(), s);
    const int m = Tiling::first_x_row(j) + Core::b_row_of_sum(Tiling::lane(), s);
    return fused(product * scales[n], scales[TileN + m], sum);
  }
};

const char* why_not_fp8(const MatmulProblem& p) {
  if (!is_scaled_fp8(p.weights.format)) return "weights are not FP8 under f32 scales";
  const Format& x = p.x_quantized.format;
  const bool x_matches = p.activations == Activations::kFp8 ||
                         (p.activations == Activations::kAlreadyQuantized && is_scaled_fp8(x) &&
                          x.elements == p.weights.format.elements);
  return x_matches ? why_not_row_of(p.k()) : "activations are not in the weights' FP8 type";
}

bool has_row_scales(const Format& format) {
  return format.group == kGroupIsRow || format.group == kGroupIsTensor;
}

template <int TileM, int TileN, int TileK, bool InBlocks>
struct Fp8Family {
  static const char* why_not(const MatmulProblem& p) {
    return InBlocks ? why_not_fp8(p) : why_not_rowwise_fp8(p);
  }

  static GemmPlan plan(const MatmulProblem& p, bool may_split) {
    return {p, {TileM, TileN, TileK}, may_split, fp8_x_bytes(p)};
  }

  static GemmRates rates(const MatmulProblem& /*p*/) {
    using Shape = Fp8Shape<TileM, TileN, TileK>;
    return {InBlocks ? 400e3 : 500e3, InBlocks ? 3.0 : 2.0, 1, Shape::kResidentBlocks,
            Shape::Stages::kStagesInFlight};
  }

  static const char* run(const MatmulProblem& p, const GemmPlan& plan, const Launch& launch) {
    Queue queue(launch);
    const Matrix x = quantized_x(p, queue);
    const BlockScales weight_scales = BlockScales::of(p.weights);
    const BlockScales x_scales = BlockScales::of(x);
    Output output = plan.output(launch);
    if (!InBlocks) {
      output.x_scales = x_scales.plane;
      output.weight_scales = weight_scales.plane;
    }
    with_fp8_type(p.weights.format.elements, [&](auto type) {
      using Body = Fp8Gemm<decltype(type)::value, TileM, TileN, TileK, InBlocks>;
      queue.run(Body{{}, p.weights.data, x.data, weight_scales, x_scales, output}, plan.blocks());
    });
    return queue.failure();
  }
};

}  // namespace

const char* why_not_rowwise_fp8(const MatmulProblem& p) {
  if (const char* reason = why_not_fp8(p)) return reason;
  const bool x_suits = p.activations == Activations::kFp8 || has_row_scales(p.x_quantized.format);
  return x_suits && has_row_scales(p.weights.format) ? nullptr : "a scale is not for whole rows";
}

// A core of another shape adds a chunk's products in another order.
#define LOWBIT_FP8_TILE(m, n, k, order) \
  LOWBIT_WITH_AND_WITHOUT_SPLITS("fp8_m" #m "n" #n, SumOrder::order, Fp8Family<m, n, k, false>)
#define LOWBIT_FP8_BLOCK_TILE(m, n)                                                        \
  LOWBIT_WITH_AND_WITHOUT_SPLITS("fp8_blocks_m" #m "n" #n, SumOrder::kMatrixCoreFp8Blocks, \
                                 Fp8Family<m, n, 128, true>)

constinit Kernel<MatmulProblem> kMatmulFp8[16] = {LOWBIT_FP8_TILE(16, 64, 256, kMatrixCoreFp8),
                                                  LOWBIT_FP8_TILE(32, 64, 128, kMatrixCoreFp8),
                                                  LOWBIT_FP8_TILE(64, 64, 128, kMatrixCoreFp8),
                                                  LOWBIT_FP8_TILE(64, 128, 128, kMatrixCoreFp8),
                                                  LOWBIT_FP8_TILE(128, 64, 128, kMatrixCoreFp8),
                                                  LOWBIT_FP8_TILE(128, 128, 64, kWideCoreFp8),
                                                  LOWBIT_FP8_BLOCK_TILE(16, 64),
                                                  LOWBIT_FP8_BLOCK_TILE(64, 64)};

}  // namespace lowbit::gpu
