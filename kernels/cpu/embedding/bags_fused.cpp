// Sums of fused rows, read where they lie. A pass keeps the sums of some columns in registers while
// it goes through a bag's rows, so a vector of values costs a mask, a multiply-add, and perhaps a
// conversion.
#include "kernels/cpu/embedding/fused_codes.h"
#include "kernels/cpu/embedding/fused_rows.h"

namespace lowbit::LOWBIT_ISA {
namespace {

// Biases are summed apart from codes, and added after this many rows. Codes are never negative, so
// without the biases a sum would only grow, and round ever more coarsely.
constexpr int64_t kRowsPerBias = 16;

constexpr int64_t kRowsAtOnce = 24;  // see bags_at_once()

__attribute__((noinline)) int64_t pass_count(int64_t cols) {
  int64_t passes = 0;
  for_each_pass(cols, [&](auto /*steps*/, int64_t /*at*/) { ++passes; });
  return passes;
}

template <class Codes, DType Type, bool Weighted>
struct FusedSums {
  using Scales = RowScales<Type, Codes>;

  static void run(const BagRun& run) {
    assert((run.weights != nullptr) == Weighted);
    const RowParts parts(run);
    const int64_t passes = pass_count(run.cols);
    FusedPrefetcher prefetcher(run, parts, passes);
    const bool are_short = passes > 1 && run.starts[run.count] <= 2 * run.count;
    const int64_t at_once = are_short ? 1 : bags_at_once(run, passes, kRowsAtOnce);
    for (int64_t first = 0; first < run.count; first += at_once) {
      if (are_short) first = sum_short_bags(run, parts, first);
      if (first == run.count) return;
      prefetcher.move_to(run.starts[first]);
      for_each_pass(run.cols, [&](auto steps, int64_t at) {
        sum_pass<steps>(run, parts, at, first, min(first + at_once, run.count), prefetcher);
      });
    }
  }

 private:
  LOWBIT_INLINE static const float* weight_of(const float* weights, int64_t i) {
    return Weighted ? weights + i : nullptr;
  }

  template <int64_t Steps>
  __attribute__((noinline)) static void sum_pass(const BagRun& given, const RowParts& parts,
                                                 int64_t col, int64_t first_bag, int64_t end_bag,
                                                 FusedPrefetcher& shared) {
    constexpr int64_t kVectors = Steps * kStepVectors;
    constexpr int64_t kBytes = Steps * kStepCols * Codes::kBits / 8;
    constexpr int64_t kLines = ceil_div(kBytes, kCacheLine);
    const BagRun run = given;  // copies, which the stores cannot be taken to change
    FusedPrefetcher prefetcher = shared;
    prefetcher.start_pass(col * Codes::kBits / 8, kBytes);
    const uint8_t* const codes = parts.codes + col * Codes::kBits / 8;
    const uint8_t* const pair = parts.pair;
    uint8_t* out = run.out + first_bag * run.out_stride + col * sizeof(float);
    int64_t i = run.starts[first_bag];
    for (int64_t bag = first_bag; bag < end_bag; ++bag, out += run.out_stride) {
      const int64_t end = run.starts[bag + 1];
      prefetch_coming_output(out, run.out_stride, kVectors);
      F32 sums[kVectors] = {};
      F32 bias;
      while (true) {
        prefetch(run.coming_indices, i * 8, kRowsPerBias * 8);
        Scales scales;
#pragma GCC unroll 1
        for (const int64_t last = min(i + kRowsPerBias, end); i < last; ++i) {
          prefetcher.fetch_for<kLines>(i);
          const F32 scale = scales.next(pair + run.rows[i], weight_of(run.weights, i));
          LOWBIT_UNROLL
          for (int64_t v = 0; v < kVectors; ++v)
            sums[v] = fma(Codes::vector(codes + run.rows[i], v), scale, sums[v]);
        }
        bias = splat(scales.bias());
        if (i == end) break;
        LOWBIT_UNROLL
        for (int64_t v = 0; v < kVectors; ++v) sums[v] = fma(bias, Codes::gain(v), sums[v]);
      }
      LOWBIT_UNROLL
      for (int64_t v = 0; v < kVectors; ++v)
        store(out + v * kVectorBytes, fma(sums[v], Codes::inverse_gain(v), bias));
    }
    shared = prefetcher;  // the next pass of a PiecePrefetcher goes on from here
  }

  // Bags of one or two rows are quicker from left to right, with the same arithmetic. Gives the
  // first bag that has another length.
  __attribute__((noinline)) static int64_t sum_short_bags(const BagRun& given,
                                                          const RowParts& given_parts,
                                                          int64_t bag) {
    const BagRun run = given;
    const RowParts parts = given_parts;
    for (; bag < run.count; ++bag) {
      const int64_t length = run.starts[bag + 1] - run.starts[bag];
      if (length == 1) {
        sum_short_bag<1>(run, parts, bag);
      } else if (length == 2) {
        sum_short_bag<2>(run, parts, bag);
      } else {
        break;
      }
    }
    return bag;
  }

  template <int64_t Rows>
  LOWBIT_INLINE static void sum_short_bag(const BagRun& run, const RowParts& parts, int64_t bag) {
    const int64_t first = run.starts[bag];
    prefetch(run.coming_indices, first * 8);
    const uint8_t* codes[Rows];
    F32 scale[Rows];
    Scales scales;
    LOWBIT_UNROLL
    for (int64_t r = 0; r < Rows; ++r) {
      const int64_t coming = run.rows[first + r + kRowsAhead / 3];
      prefetch(parts.start, coming, parts.bytes - 1);
      prefetch(parts.start, coming + parts.bytes - 1);
      codes[r] = parts.codes + run.rows[first + r];
      scale[r] = scales.next(parts.pair + run.rows[first + r], weight_of(run.weights, first + r));
    }
    const F32 bias = splat(scales.bias());
    uint8_t* const out = run.out + bag * run.out_stride;
#pragma GCC unroll 1
    for (int64_t next = 0; next < run.cols; next += kStepCols) {
      const auto col = uint64_t(min(next, run.cols - kStepCols));
      LOWBIT_UNROLL
      for (int64_t v = 0; v < kStepVectors; ++v) {
        F32 sum = {};
        LOWBIT_UNROLL
        for (int64_t r = 0; r < Rows; ++r)
          sum = fma(Codes::vector(codes[r] + col / (8 / Codes::kBits), v), scale[r], sum);
        store(out + col * sizeof(float) + v * kVectorBytes, fma(sum, Codes::inverse_gain(v), bias));
      }
    }
  }
};

// Whether each weight of some bags is 0, or has a magnitude within these.
LOWBIT_INLINE bool are_weights_within(const BagRun& run, int64_t first_bag, int64_t end_bag,
                                      float least, float most) {
  uint32_t lowest = UINT32_MAX;  // less 1, so that a 0 wraps to the top
  uint32_t highest = 0;
  for (int64_t i = run.starts[first_bag]; i < run.starts[end_bag]; ++i) {
    const uint32_t magnitude = bits_of(run.weights[i]) & ~kFloatSign;
    lowest = min(magnitude - 1, lowest);
    highest = max(magnitude, highest);
  }
  return lowest >= bits_of(least) - 1 && highest <= bits_of(most);
}

// The slow way, for a bag with a huge weight. It needs f16 scales.
void sum_by_values(const BagRun& run, int64_t bag) {
  const RowParts parts(run);
  for (int64_t col = 0; col < run.cols; ++col) {
    float sum = 0;
    for (int64_t i = run.starts[bag]; i < run.starts[bag + 1]; ++i) {
      const auto param = [&](int which) {
        return load_float(DType::kF16, parts.pair + run.rows[i], which);
      };
      const uint8_t code = read_stream(parts.codes + run.rows[i], run.table->format.bits, col);
      sum += run.weights[i] * (param(0) * float(code) + param(1));
    }
    store_float(DType::kF32, run.out + bag * run.out_stride, col, sum);
  }
}

template <int Bits, bool AsSubnormals>
void sum_weighted_narrow_codes(const BagRun& run) {
  // Within these, nothing overflows or is rounded as a subnormal, so both ways give the same bits.
  if (AsSubnormals && are_weights_within(run, 0, run.count, 0x1p-40F, 0x1p14F))
    return FusedSums<FusedCodes<Bits, true>, DType::kF16, true>::run(run);
  FusedSums<FusedCodes<Bits, false>, DType::kF16, true>::run(run);

  // With a larger weight, the codes' gain could overflow where the values do not.
  const auto are_safe = [&](int64_t first_bag, int64_t end_bag) {
    return are_weights_within(run, first_bag, end_bag, 0x1p-149F, 0x1p64F);
  };
  if (are_safe(0, run.count)) return;
  for (int64_t bag = 0; bag < run.count; ++bag) {
    if (!are_safe(bag, bag + 1)) sum_by_values(run, bag);
  }
}

template <int Bits, bool AsSubnormals>
auto sum_of_narrow_codes(bool is_weighted) {
  return is_weighted ? sum_weighted_narrow_codes<Bits, AsSubnormals>
                     : FusedSums<FusedCodes<Bits, AsSubnormals>, DType::kF16, false>::run;
}

template <DType Type>
auto sum_of_bytes(bool is_weighted) {
  using Codes = FusedCodes<8, false>;
  return is_weighted ? FusedSums<Codes, Type, true>::run : FusedSums<Codes, Type, false>::run;
}

}  // namespace

Pooler fused_row_pooler(const Matrix& table, int64_t cols, bool is_weighted, bool as_subnormals) {
  const Format& format = table.format;
  const bool is_fused = format.param_place == ParamPlace::kInRow && !is_tiled(table) &&
                        format.elements == Elements::kUniform && format.offsets == Offsets::kBias;
  Pooler pooler = {nullptr, table.data.stride, cols};
  if (!is_fused || cols < kStepCols || cols * format.bits % 8 != 0) return pooler;
  if (format.scale_dtype == DType::kF32) {
    if (format.bits == 8) pooler.pool = sum_of_bytes<DType::kF32>(is_weighted);
  } else if (format.scale_dtype == DType::kF16) {
    const auto of_narrow = [&]<int Bits>(BitsTag<Bits>) {
      return as_subnormals ? sum_of_narrow_codes<Bits, true>(is_weighted)
                           : sum_of_narrow_codes<Bits, false>(is_weighted);
    };
    if (format.bits == 8) pooler.pool = sum_of_bytes<DType::kF16>(is_weighted);
    if (format.bits == 4) pooler.pool = of_narrow(BitsTag<4>{});
    if (format.bits == 2) pooler.pool = of_narrow(BitsTag<2>{});
  }
  return pooler;
}

}  // namespace lowbit::LOWBIT_ISA
