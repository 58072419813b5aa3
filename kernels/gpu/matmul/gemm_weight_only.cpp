// f16 or bf16 activations x 4-bit, 8-bit or MX4 weights, decoded in registers, on matrix cores.
//
// A code becomes the small whole number (code - middle), which both types hold exactly. Scales
// never meet 16-bit arithmetic: a step of 32 columns is multiplied from zero, then scaled and added
// in f32. Offsets add offset * sum(x), and that sum is one more multiply, by a tile of ones.
//
// A part is 8 columns of a step. Two codes that lie 16 bits apart are masked out as one pair, so x
// is put in that order as it goes into shared memory:
//
//   4 bits   0 4 | 1 5 | 2 6 | 3 7        8 bits   0 2 | 1 3 | 4 6 | 5 7
#include "kernels/gpu/codecs/strip_codec.h"
#include "kernels/gpu/common/records.h"
#include "kernels/gpu/matmul/tiles.h"

namespace lowbit::gpu {
namespace {

enum class Codes { kNibbles, kBytes, kE2m1 };

constexpr int kRowPackets = 4;  // of weights, in a stage
constexpr uint32_t kEachHalf = 0x00010001U;

LOWBIT_INLINE constexpr int stage_cols(Codes codes) {
  return kRowPackets * kPacketBytes * (codes == Codes::kBytes ? 1 : 2);
}

// Pair `i` of a word: four of them for nibbles, and two for bytes.
//
// A code is set in the fraction of a number whose last place is 1, and that number is taken off
// again with the middle. bf16 has room for only 7 bits, so there the eighth picks what is taken
// off. An MX4 code is already a float with a narrow exponent, and one multiply widens that.
template <Codes Kind, DType Type>
LOWBIT_DEVICE uint32_t decode_pair(uint32_t word, int i) {
  constexpr bool kIsF16 = Type == DType::kF16;
  constexpr uint32_t kOne = (kIsF16 ? 0x3C00U : 0x3F80U) * kEachHalf;
  constexpr uint32_t kAnchor = (kIsF16 ? 0x6400U : 0x4300U) * kEachHalf;
  constexpr uint32_t kSign = 0x8000U * kEachHalf;
  const uint32_t codes = word >> (Kind == Codes::kBytes ? 8 : 4) * i;
  if constexpr (Kind == Codes::kE2m1) {
    const uint32_t tiny = (codes & 7 * kEachHalf) << (kIsF16 ? 9 : 6) | (codes << 12 & kSign);
    return fma_pairs<Type>(tiny, (kIsF16 ? 0x7800U : 0x7F00U) * kEachHalf,
                           0);  // to twice its value
  } else if constexpr (Kind == Codes::kNibbles) {
    return fma_pairs<Type>(kAnchor | (codes & 15 * kEachHalf), kOne,
                           kSign | kAnchor | 8 * kEachHalf);
  } else if constexpr (kIsF16) {
    return fma_pairs<Type>(kAnchor | (codes & 255 * kEachHalf), kOne,
                           kSign | kAnchor | 128 * kEachHalf);
  } else {
    return fma_pairs<Type>(kAnchor | (codes & 127 * kEachHalf), kOne,
                           kSign | kAnchor | (~codes & 128 * kEachHalf));
  }
}

template <Codes Kind>
LOWBIT_DEVICE Packet in_pair_order(const Packet& x) {
  Packet paired;
  LOWBIT_UNROLL
  for (int i = 0; i < 4; ++i) {
    const uint32_t first = x.words[Kind == Codes::kBytes ? i / 2 * 2 : i / 2];
    const uint32_t second = x.words[Kind == Codes::kBytes ? i / 2 * 2 + 1 : i / 2 + 2];
    paired.words[i] =
        i % 2 == 0 ? (first & 0xFFFFU) | second << 16 : first >> 16 | (second & 0xFFFF0000U);
  }
  return paired;
}

// A step in CodeOrder::kHalves, as a plain stream.
LOWBIT_DEVICE Packet halves_to_stream(const Packet& stored) {
  Packet stream;
  LOWBIT_UNROLL
  for (int i = 0; i < 4; ++i) {
    const auto four = [&](int word) {
      const uint32_t codes = stored.words[word] >> i / 2 * 4 & 15 * kEachByte;
      const uint32_t pairs = (codes | codes >> 4) & 0x00FF00FFU;
      return (pairs | pairs >> 8) & 0xFFFFU;
    };
    stream.words[i] = four(i % 2 * 2) | four(i % 2 * 2 + 1) << 16;
  }
  return stream;
}

template <Codes Kind, DType Type, int TileM, int TileN>
struct WeightOnlyGemm : Waves<TileM, TileN> {
  static constexpr int kTileK = stage_cols(Kind);
  static constexpr int kSteps = kTileK / kStripCols;
  using Team = Waves<TileM, TileN>;
  using WeightTile = SharedTile<TileN, kRowPackets>;
  using XTile = SharedTile<TileM, kTileK / 8>;
  using Operands = MatrixCore::Operand[2];

  struct Stage {
    WeightTile weights;
    XTile x;
    Params params[kSteps][TileN];  // value = (code - middle) * scale + offset
  };
  using Memory = GemmMemory<Stage, Team>;

  Matrix weights;
  Plane x;
  Output output;

  LOWBIT_DEVICE void operator()(int64_t block) const {
    LOWBIT_SHARED Memory memory;
    const BlockWork work(output, TileM, TileN, weights.cols, block);
    const int thread = thread_index();
    Fetch<WeightTile, Team::kThreads, /*AnyAlignment=*/true> next_weights;
    Fetch<XTile, Team::kThreads> next_x;
    Params next_params[kSteps];
    typename Team::Sums sums = {};
    const auto x_from = [&](int64_t col) {
      return source_in(x, work.top_m, 2 * col, 2 * work.end);
    };
    double_buffered(
        work, kTileK,
        [&](int64_t col) {
          next_weights.start(codes_from(work, col));
          next_x.start(x_from(col));
          if (thread < TileN) fetch_params(next_params, work, col);
        },
        [&](int64_t col, int index) {
          Stage& stage = memory.stages[index];
          next_weights.finish(codes_from(work, col), stage.weights, [&](Packet& packet) {
            if (Kind == Codes::kNibbles && weights.format.code_order == CodeOrder::kHalves) {
              packet = halves_to_stream(packet);
            }
            if (Kind == Codes::kBytes) {
              for (uint32_t& word : packet.words) word ^= weights.format.flipped_bits * kEachByte;
            }
          });
          next_x.finish(x_from(col), stage.x,
                        [](Packet& packet) { packet = in_pair_order<Kind>(packet); });
          for (int step = 0; step < kSteps; ++step) {
            if (thread < TileN) stage.params[step][thread] = next_params[step];
          }
        },
        [&](int index) {
          LOWBIT_NO_UNROLL
          for (int step = 0; step < kSteps; ++step) multiply(memory.stages[index], step, sums);
        });
    Team::write(sums, output, work, memory.sums);
  }

  // mx4's packets each have an exponent byte after them.
  LOWBIT_DEVICE TileSource codes_from(const BlockWork& work, int64_t col) const {
    return {codes_at(weights, work.top_n, col), weights.data.stride, weights.rows - work.top_n,
            stream_bytes(work.end - col, weights.format.bits),
            kPacketBytes + (Kind == Codes::kE2m1 ? 1 : 0)};
  }

  LOWBIT_DEVICE void fetch_params(Params (&params)[kSteps], const BlockWork& work,
                                  int64_t col) const {
    const int64_t row = min(work.top_n + thread_index(), weights.rows - 1);
    const float middle_element = (Kind == Codes::kBytes ? 128 : 8) - weights.format.zero_code;
    ParamCoding coding = param_coding(weights.format);
    coding.scales = Kind == Codes::kE2m1 ? Scales::kExponent : Scales::kFloat;
    if (Kind == Codes::kE2m1) coding.offsets = Offsets::kNone;
    const ParamRows places = param_rows(weights, row);
    LOWBIT_UNROLL
    for (int step = 0; step < kSteps; ++step) {
      // Steps past the end meet only zeros of x.
      const int64_t at = min(col + step * kStripCols, work.end - 1);
      const int64_t group = weights.groups == 1 ? 0 : at >> weights.group_shift;
      const Affine<float> affine =
          read_affine<OneLane>(coding, {places.scales.at(group), places.offsets.at(group)});
      params[step] = {affine.scale, fused(middle_element - affine.zero, affine.scale, affine.bias)};
    }
  }

  LOWBIT_DEVICE static void read_weights(const Stage& stage, int first_row, int step,
                                         Operands& operands) {
    LOWBIT_UNROLL
    for (int fragment = 0; fragment < MatrixCore::kFragments; ++fragment) {
      const int row = first_row + MatrixCore::row_of_fragment(Team::lane(), fragment);
      const int part = MatrixCore::part_of_fragment(Team::lane(), fragment);
      LOWBIT_UNROLL
      for (int i = 0; i < 4; ++i) {
        const int word = Kind == Codes::kBytes ? 8 * step + 2 * part + i / 2 : 4 * step + part;
        operands[i / 2][fragment][i % 2] = decode_pair<Kind, Type>(
            stage.weights.word(row, word), Kind == Codes::kBytes ? i % 2 : i);
      }
    }
  }

  LOWBIT_DEVICE static void read_x(const Stage& stage, int first_row, int step,
                                   Operands& operands) {
    LOWBIT_UNROLL
    for (int fragment = 0; fragment < MatrixCore::kFragments; ++fragment) {
      const Packet packet =
          stage.x.at(first_row + MatrixCore::row_of_fragment(Team::lane(), fragment),
                     4 * step + MatrixCore::part_of_fragment(Team::lane(), fragment));
      for (int i = 0; i < 4; ++i) operands[i / 2][fragment][i % 2] = packet.words[i];
    }
  }

  LOWBIT_DEVICE void multiply(const Stage& stage, int step, typename Team::Sums& sums) const {
    const bool has_offsets = weights.format.offsets != Offsets::kNone;
    Operands rows[Team::kTilesN];
    LOWBIT_UNROLL
    for (int i = 0; i < Team::kTilesN; ++i)
      read_weights(stage, Team::first_weight_row(i), step, rows[i]);
    MatrixCore::Operand ones;
    LOWBIT_UNROLL
    for (int i = 0; i < 2 * MatrixCore::kFragments; ++i)
      ones[i / 2][i % 2] = (Type == DType::kF16 ? 0x3C00U : 0x3F80U) * kEachHalf;
    LOWBIT_UNROLL
    for (int j = 0; j < Team::kTilesM; ++j) {
      Operands values;
      read_x(stage, Team::first_x_row(j), step, values);
      float totals[MatrixCore::kSums] = {};
      if (has_offsets) {
        MatrixCore::multiply<Type>(totals, ones, values[0]);
        MatrixCore::multiply<Type>(totals, ones, values[1]);
      }
      LOWBIT_UNROLL
      for (int i = 0; i < Team::kTilesN; ++i) {
        float products[MatrixCore::kSums] = {};
        for (int half = 0; half < 2; ++half)
          MatrixCore::multiply<Type>(products, rows[i][half], values[half]);
        LOWBIT_UNROLL
        for (int s = 0; s < MatrixCore::kSums; ++s) {
          const Params params = stage.params[step][Team::first_weight_row(i) +
                                                   MatrixCore::a_row_of_sum(Team::lane(), s)];
          float& sum = sums[i][j][s];
          sum = fused(products[s], params.scale, sum);
          if (has_offsets) sum = fused(totals[s], params.offset, sum);
        }
      }
    }
  }
};

const char* why_not_weight_only(const MatmulProblem& p) {
  const Matrix& weights = p.weights;
  if (p.activations != Activations::kFloat || p.x.dtype == DType::kF32) {
    return "activations are not f16 or bf16";
  }
  const Format& format = weights.format;
  if (format.elements == Elements::kE2m1 && format.param_place == ParamPlace::kAfterGroup) {
    return weights.group_cols == kStripCols ? nullptr : "the group size of 4-bit floats is not 32";
  }
  const bool codes_suit =
      format.elements == Elements::kUniform && !format.is_unsigned &&
      (format.bits == 4 || format.bits == 8) &&
      (format.code_order == CodeOrder::kStream || format.code_order == CodeOrder::kHalves);
  const bool params_suit =
      format.scales == Scales::kFloat &&
      (format.param_place == ParamPlace::kPlanes || format.param_place == ParamPlace::kInRow);
  if (!codes_suit || !params_suit) {
    return "weights are not 4 or 8 bit integers like those of intN, torchao or fbgemm, or mx4";
  }
  const bool suits = weights.groups == 1 || (weights.group_shift >= 0 && has_whole_steps(weights));
  return suits ? nullptr : "the group is neither a row nor a power of two from 32";
}

template <int TileM, int TileN, bool Splits>
struct WeightOnlyKernel {
  static GemmPlan plan_for(const MatmulProblem& p) {
    return {p, {TileM, TileN, stage_cols(Codes::kNibbles)}, Splits};
  }

  static const char* why_not(const MatmulProblem& p) {
    if (const char* reason = why_not_weight_only(p)) return reason;
    return !Splits || plan_for(p).splits() || p.m() == 0
               ? nullptr
               : "K is too short, or the tiles too many, to gain from a split";
  }

  static Schedule schedule(const MatmulProblem& p) {
    return plan_for(p).schedule(TileM * 4e3 + 120e3);
  }

  template <Codes Kind, DType Type>
  static const char* run_as(const MatmulProblem& p, const Launch& launch) {
    const GemmPlan plan = plan_for(p);
    const WeightOnlyGemm<Kind, Type, TileM, TileN> body = {
        {}, p.weights, {p.x.data, p.x.stride, p.m(), 2 * p.k()}, plan.output(launch)};
    return finish_splits(Queue(launch).run(body, plan.blocks()), body.output);
  }

  template <DType Type>
  static const char* run_with(const MatmulProblem& p, const Launch& launch) {
    if (p.weights.format.elements == Elements::kE2m1) return run_as<Codes::kE2m1, Type>(p, launch);
    if (p.weights.format.bits == 4) return run_as<Codes::kNibbles, Type>(p, launch);
    return run_as<Codes::kBytes, Type>(p, launch);
  }

  static const char* run(const MatmulProblem& p, const Launch& launch) {
    return p.x.dtype == DType::kF16 ? run_with<DType::kF16>(p, launch)
                                    : run_with<DType::kBF16>(p, launch);
  }

  static constexpr Kernel<MatmulProblem> named(const char* name) {
    return {.name = name,
            .why_not = why_not,
            .schedule = schedule,
            .launch = run,
            .order = Splits ? SumOrder::kUnpromised : SumOrder::kMatrixCorePieces};
  }
};

}  // namespace

constinit Kernel<MatmulProblem> kMatmulWeightOnly[4] = {
    WeightOnlyKernel<16, 128, false>::named("matmul.weight_only_m16n128." LOWBIT_GPU_NAME),
    WeightOnlyKernel<16, 128, true>::named("matmul.weight_only_m16n128_split." LOWBIT_GPU_NAME),
    WeightOnlyKernel<64, 64, false>::named("matmul.weight_only_m64n64." LOWBIT_GPU_NAME),
    WeightOnlyKernel<64, 64, true>::named("matmul.weight_only_m64n64_split." LOWBIT_GPU_NAME)};

}  // namespace lowbit::gpu
