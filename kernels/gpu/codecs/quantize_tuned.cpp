// Quantize, compiled for each of the commonest formats. A thread keeps a step in its registers, and
// a team of neighbours has a group. They share its range by shuffles, and then each fits it, and
// stores the same parameters: that takes a wave no longer than one thread's doing so.
#include <bit>

#include "kernels/formats/code_places.h"
#include "kernels/formats/schemes.h"
#include "kernels/gpu/codecs/quantize.h"
#include "kernels/gpu/codecs/step_encoders.h"
#include "kernels/gpu/readers/source.h"

namespace lowbit::gpu {
namespace {

// Where there is work enough, a thread takes several rows in turn, and finds its columns once.
constexpr int64_t kThreadsToFill = 1 << 17;
constexpr int64_t kMostRowsInTurn = 8;

// A long row has several blocks only while there are fewer than this in all.
constexpr int64_t kLongRowBlocks = 256;
constexpr int64_t kMostParts = 16;

struct TunedArguments : PlainBlocks {
  QuantizeProblem p;
  FaultRecord* faults;
  RowPart codes;
  int group_steps;
  int log2_team;
  int rows_in_turn;
};

// `bytes` of the words, at any address.
template <int Count>
LOWBIT_DEVICE void store_words(uint8_t* to, const uint32_t (&words)[Count], int bytes) {
  if constexpr (Count % 4 == 0) {
    if (bytes == 4 * Count && is_aligned(to, kPacketBytes)) {
      LOWBIT_UNROLL
      for (int i = 0; i < Count; i += 4) {
        store_output(to + 4 * i, FourWords{words[i], words[i + 1], words[i + 2], words[i + 3]});
      }
      return;
    }
  }
  // The aligned words that the range overlaps. Only the first and the last can be partly outside.
  const int skew = int(reinterpret_cast<uintptr_t>(to) % 4);
  uint32_t ends[2] = {};
  LOWBIT_UNROLL
  for (int i = 0; i <= Count; ++i) {
    const uint32_t own = i < Count ? words[i] : 0;
    const uint32_t word = skew == 0 ? own : funnel(i > 0 ? words[i - 1] : 0, own, 32 - 8 * skew);
    const int first = 4 * i - skew;
    if (first >= 0 && first + 4 <= bytes) store_output(to + first, word);
    if (i == 0) ends[0] = word;
    if (first < bytes) ends[1] = word;
  }
  const int head = min(-skew & 3, bytes);
  const int tail = max(((bytes + skew) & ~3) - skew, head);
  LOWBIT_UNROLL
  for (int i = 0; i < 3; ++i) {
    if (i < head) store_output(to + i, uint8_t(ends[0] >> 8 * (skew + i)));
    if (tail + i < bytes) store_output(to + tail + i, uint8_t(ends[1] >> 8 * i));
  }
}

template <class StepEncoder>
struct QuantizeTuned : TunedArguments {
  using Codec = typename StepEncoder::Codec;
  static constexpr int kResidentBlocks = 5;
  static constexpr int kWidth = StepEncoder::CodeType::kWidth;
  static constexpr Needs kNeeds = StepEncoder::kNeeds;
  static constexpr bool kPadsGroups = std::is_same_v<Codec, Mx4Codec>;

  LOWBIT_DEVICE void operator()(int64_t block) const {
    const auto [band, group] = divide(thread_of(block) >> log2_team, p.out.groups);
    const int member = thread_index() & ((1 << log2_team) - 1);
    const auto step = int(group * group_steps + member);
    const int count = member < group_steps ? cols_in_step(p.out.cols, step) : 0;
    const int bytes =
        kPadsGroups && member < group_steps ? 4 * kWidth : int(stream_bytes(count, kWidth));
    const int64_t codes_at = int64_t{step} * 4 * kWidth + (kPadsGroups ? group : 0);
    const auto top = uint32_t(min(band * rows_in_turn, p.out.rows));
    LOWBIT_NO_UNROLL
    for (int i = 0; i < rows_in_turn; ++i) {
      // A team that is past the last row only keeps the others company.
      const uint32_t row = top + i;
      const bool exists = row < uint32_t(p.out.rows);
      Values x;
      load_step(x, p.x, row, step, exists ? count : 0);
      const GroupStats stats = stats_of_team(x, count);
      if (!exists) continue;
      const Encoder encoder = fit(row, uint32_t(group), stats);
      if (bytes > 0)
        encode(x, count, encoder, const_cast<uint8_t*>(codes.row(row, codes_at)), bytes);
    }
  }

  // A NaN spreads to both ends, unless the format passes over it.
  LOWBIT_DEVICE GroupStats stats_of_team(Values& x, int count) const {
    const auto least = [](float a, float b) { return min_or_nan(a, b); };
    const auto greatest = [](float a, float b) {
      return kNeeds == Needs::kPeakOfNumbers ? max_number(a, b) : max_or_nan(a, b);
    };
    const int team = 1 << log2_team;
    if constexpr (kNeeds == Needs::kRange) {
      if (count < kCols) fill_past(x, count, x[0]);
      float low = x[0];
      float high = x[0];
      LOWBIT_UNROLL
      for (int col = 1; col < kCols; ++col) {
        low = least(low, x[col]);
        high = greatest(high, x[col]);
      }
      low = combine_team(count > 0 ? low : kInfinity, team, least);
      high = combine_team(count > 0 ? high : -kInfinity, team, greatest);
      return {low, high, is_nan(high)};
    } else {
      float peak = 0;
      LOWBIT_UNROLL
      for (const float value : x) peak = greatest(peak, abs(value));
      peak = combine_team(peak, team, greatest);
      return {0, peak, is_nan(peak)};
    }
  }

  LOWBIT_DEVICE Encoder fit(uint32_t row, uint32_t group, GroupStats stats) const {
    if (StepEncoder::kStoresMinimum && stats.low == 0) {
      // It keeps the sign of the group's first zero, as GroupStats has it.
      int64_t col = group * p.out.group_cols;
      while (p.x.get(row, col) != 0) ++col;
      stats.low = p.x.get(row, col);
      if (stats.high == 0) stats.high = stats.low;
    }
    Codec codec(p.out, row);
    if constexpr (requires { codec.bits; }) codec.bits = kWidth;  // as a constant
    const Encoder encoder = codec.fit(group, stats, p.options);
    if (!encoder.valid) report(faults, FaultKind::kUnrepresentable, row, 0);
    return encoder;
  }

  LOWBIT_DEVICE void encode(const Values& x, int count, const Encoder& encoder, uint8_t* to,
                            int bytes) const {
    typename StepEncoder::CodeType packed;
    StepEncoder::encode(x, encoder, packed);
    if constexpr (kWidth == 8 && kNeeds == Needs::kRange) {
      LOWBIT_UNROLL
      for (uint32_t& word : packed.words) word ^= p.out.format.flipped_bits * kEachByte;
    }
    if (kWidth == 4 && !kPadsGroups && count % 2 != 0) {
      // The unused half of a row's last byte is zeros.
      LOWBIT_UNROLL
      for (int i = 0; i < kWidth; ++i)
        packed.words[i] &= i == count / 8 ? ~(15U << count % 8 * 4) : ~0U;
    }
    store_words(to, packed.words, kPadsGroups ? 4 * kWidth : bytes);
  }
};

// A row of FP8 that is too long for one block's registers. Each block encodes one part, and reads
// the whole row for its peak, mostly from the cache. So no block waits for another, even in a batch
// of one.
template <Elements Type>
struct QuantizeLongRows : TunedArguments {
  static constexpr int kResidentBlocks = 4;

  LOWBIT_DEVICE void operator()(int64_t block) const {
    const auto [row, part] = divide(block, parts);
    Values x;
    float peak = 0;
    LOWBIT_NO_UNROLL
    for (int step = thread_index(); step < group_steps; step += kThreads) {
      load_step(x, p.x, row, step, cols_in_step(p.x.cols, step));
      LOWBIT_UNROLL
      for (const float value : x) peak = max_number(peak, abs(value));
    }
    peak = combine_team(peak, kThreads, [](float a, float b) { return max_number(a, b); });
    const Encoder encoder = Fp8Codec(p.out, row).fit(0, {0, peak}, p.options);
    LOWBIT_NO_UNROLL
    for (int64_t step = part * kThreads + thread_index(); step < group_steps;
         step += parts * kThreads) {
      const int count = cols_in_step(p.x.cols, step);
      load_step(x, p.x, row, step, count);
      Codes<8> packed;
      Fp8Encoder<Type>::encode(x, encoder, packed);
      store_words(const_cast<uint8_t*>(codes.row(row, step * kCols)), packed.words, count);
    }
  }

  int parts;
};

using Run = void (*)(Queue&, const TunedArguments&, int64_t blocks);

template <class StepEncoder>
void run(Queue& queue, const TunedArguments& arguments, int64_t blocks) {
  queue.run(QuantizeTuned<StepEncoder>{arguments}, blocks);
}

template <class Codec, bool HasOffset, Order NibbleOrder>
Run affine_run(int bits) {
  if (bits == 4) return run<AffineEncoder<Codec, Codes<4, NibbleOrder>, HasOffset>>;
  return bits == 8 ? run<AffineEncoder<Codec, Codes<8>, HasOffset>> : nullptr;
}

template <DType Type>
Run quotient_run(int bits) {
  if (bits == 4) return run<QuotientEncoder<Codes<4, Order::kSwappedPairs>, Type>>;
  return run<QuotientEncoder<Codes<8>, Type>>;
}

// Null if there is none.
Run run_for(const Format& format, const QuantizeOptions& options) {
  if (format.param_place == ParamPlace::kAfterGroup) return run<Mx4Encoder>;
  if (format.param_place == ParamPlace::kInRow) {
    return affine_run<FbgemmCodec, true, Order::kStream>(format.bits);
  }
  if (is_scaled_fp8(format)) {
    if (options.recipe == Recipe::kCuda) return nullptr;  // it divides each value
    return with_fp8_type(format.elements,
                         []<Elements Type>(Fp8Tag<Type>) -> Run { return run<Fp8Encoder<Type>>; });
  }
  if (format.scales == Scales::kReciprocal) {
    if (format.scale_dtype == DType::kF16) return quotient_run<DType::kF16>(format.bits);
    return format.scale_dtype == DType::kBF16 ? quotient_run<DType::kBF16>(format.bits) : nullptr;
  }
  // Without zeros, only the scheme's own kind of zero point tells these two apart.
  const Offsets zeros = scheme_row(format.scheme).defaults.offsets;
  if (zeros == Offsets::kCodeZero) return affine_run<IntCodec, false, Order::kStream>(format.bits);
  if (zeros == Offsets::kSignedZero) {
    return affine_run<TorchaoCodec, false, Order::kHalves>(format.bits);
  }
  return nullptr;
}

struct ClearPadding : PlainBlocks {
  Matrix out;

  LOWBIT_DEVICE void operator()(int64_t block) const {
    if (thread_of(block) < out.rows) FbgemmCodec(out, thread_of(block)).clear_padding();
  }
};

// Bytes that hold neither codes nor parameters.
bool has_row_padding(const Matrix& out) {
  const Format& format = out.format;
  return format.param_place == ParamPlace::kInRow &&
         out.data.row_bytes > stream_bytes(out.cols, format.bits) + 2 * scale_size(format);
}

}  // namespace

bool enqueue_tuned_quantize(Queue& queue, const QuantizeProblem& p, FaultRecord* faults) {
  const Matrix& out = p.out;
  const bool pads_groups = out.format.param_place == ParamPlace::kAfterGroup;
  const bool groups_suit = (pads_groups ? out.group_cols % kCols == 0 : has_whole_steps(out)) &&
                           !shares_parameters(out) && !out.format.groups_run_down;
  const bool sizes_suit = out.cols > 0 && (out.rows | out.cols | out.data.stride) >> 31 == 0;
  const Run run = groups_suit && sizes_suit ? run_for(out.format, p.options) : nullptr;
  const int64_t steps = steps_in(pads_groups ? out.group_cols : min(out.group_cols, out.cols));
  if (run == nullptr || (steps > kThreads && !is_scaled_fp8(out.format))) return false;
  if (out.rows == 0) return true;

  const auto team = int64_t(std::bit_ceil(uint64_t(steps)));
  const int64_t rows_in_turn =
      clamp<int64_t>(out.rows * out.groups * team / kThreadsToFill, 1, kMostRowsInTurn);
  const TunedArguments arguments = {{},
                                    p,
                                    faults,
                                    {codes_at(out, 0, 0), uint32_t(out.data.stride), 0},
                                    int(steps),
                                    std::countr_zero(uint64_t(team)),
                                    int(rows_in_turn)};
  if (steps > kThreads) {
    const auto parts = int(
        clamp<int64_t>(kLongRowBlocks / out.rows, 1, min(ceil_div(steps, kThreads), kMostParts)));
    with_fp8_type(out.format.elements, [&]<Elements Type>(Fp8Tag<Type>) {
      queue.run(QuantizeLongRows<Type>{arguments, parts}, out.rows * parts);
    });
    return true;
  }
  if (has_row_padding(out)) queue.run(ClearPadding{{}, out}, ceil_div(out.rows, kThreads));
  run(queue, arguments, ceil_div(ceil_div(out.rows, rows_in_turn) * out.groups * team, kThreads));
  return true;
}

}  // namespace lowbit::gpu
