// Sums of fused rows, read where they lie, with a pass's sums in registers.
//
// A row adds scale * code, which for a vector of values is a mask, a conversion and a multiply-add.
// Codes of 4 or 2 bits are masked where they lie in a lane. One shuffle and one shift put them so
// that four vectors come out in the columns' order:
//
//   lane l, byte v   has the code of column  v * kLanes + l  in its low bits
//
// Vector v is then too large by 256^v, which is put right once a bag.
#include <bit>

#include "kernels/cpu/embedding/bags.h"
#include "kernels/formats/code_places.h"

namespace lowbit::LOWBIT_ISA {
namespace {

// Biases are summed apart from codes, and added after this many rows. Codes are never negative, so
// without them a sum would only grow, and round ever more coarsely.
constexpr int64_t kRowsPerBias = 16;

template <int Bits>
struct StepCodes {
  static constexpr int64_t kBytes = kStepCols * Bits / 8;
  static constexpr int64_t kFields = min<int64_t>(kStepVectors, 4);

  // What makes up for the v-th vector's place.
  static constexpr float worth(int64_t v) {
    return Bits == 8 ? 1 : 1 / float(1 << 8 * (v % kFields));
  }

  LOWBIT_INLINE static I32 vector(const uint8_t* codes, int64_t v) {
    if constexpr (Bits == 8) {
      return widen_u8(codes + v * kLanes);
    } else {
      const U8 bytes = Bits == 4 ? splat_sixteen(codes) : U8(U64{} + load<uint64_t>(codes));
      const U32 places = U32(lane_numbers()) * Bits;
      constexpr uint32_t kVector = kLanes * Bits / 8;  // the bytes of a vector's codes
      const U32 picks = (places / 8 + uint32_t(v / kFields * kFields) * kVector) * 0x01010101U +
                        0x03020100U * kVector;
      const U32 fields = U32(pick_bytes(bytes, U8(picks & 0x0F0F0F0FU))) >> places % 8;
      return I32(fields & ((1U << Bits) - 1) << 8 * (v % kFields));
    }
  }
};

// The scale of each row in turn, and the sum of their biases.
template <DType Type>
struct RowScales;

template <>
struct RowScales<DType::kF16> {
  F32 pairs = {};  // the odd lanes have the biases

  LOWBIT_INLINE F32 next(const uint8_t* pair, const float* weight) {
    F32 both = widen_f16(U16(splat(load<int32_t>(pair))), 0);
    if (weight != nullptr) both *= *weight;
    pairs += both;
    return splat(both[0]);
  }
  LOWBIT_INLINE float bias() const { return pairs[1]; }
};

template <>
struct RowScales<DType::kF32> {
  float biases = 0;

  LOWBIT_INLINE F32 next(const uint8_t* pair, const float* weight) {
    const F32 scale = splat(load<float>(pair));
    biases += weight != nullptr ? load<float>(pair + 4) * *weight : load<float>(pair + 4);
    return weight != nullptr ? scale * *weight : scale;
  }
  LOWBIT_INLINE float bias() const { return biases; }
};

// Both of row 0.
struct RowParts {
  const uint8_t* codes;  // at the pass's first column
  const uint8_t* pair;   // the scale, then the bias
};

template <int Bits, DType Type, bool Weighted, int64_t Steps, bool IsFirst>
__attribute__((noinline)) void sum_pass(const BagRun& run, RowParts parts, int64_t first_bag,
                                        int64_t end_bag, uint8_t* out) {
  using Codes = StepCodes<Bits>;
  constexpr int64_t kVectors = Steps * kStepVectors;
  constexpr int64_t kBytes = Steps * Codes::kBytes;
  const int64_t* const rows = run.rows;
  const float* const weights = run.weights;
  const int32_t* const starts = run.starts;
  const int64_t out_stride = run.out_stride;
  const uint8_t* const row_start = min(parts.codes, parts.pair);
  const uint8_t* const pair_end = parts.pair + 2 * size_of(Type) - 1;
  assert((weights != nullptr) == Weighted);
  int64_t i = starts[first_bag];
  for (int64_t bag = first_bag; bag < end_bag; ++bag, out += out_stride) {
    const int64_t end = starts[bag + 1];
    F32 sums[kVectors] = {};
    F32 bias;
    while (true) {
      RowScales<Type> scales;
#pragma GCC unroll 1
      for (const int64_t last = min(i + kRowsPerBias, end); i < last; ++i) {
        // Each pass asks for its own lines of a coming row, so that memory is busy throughout.
        const int64_t coming = rows[i + kRowsAhead];
        if constexpr (IsFirst) prefetch(row_start, coming);
        if constexpr (IsFirst) prefetch(pair_end, coming);
        prefetch(parts.codes + (kBytes - 1) % kCacheLine, coming, kBytes);

        const F32 scale = scales.next(parts.pair + rows[i], Weighted ? weights + i : nullptr);
        const uint8_t* codes = parts.codes + rows[i];
        LOWBIT_UNROLL
        for (int64_t v = 0; v < kVectors; ++v) {
          const I32 own = Codes::vector(codes + v / kStepVectors * Codes::kBytes, v % kStepVectors);
          sums[v] = fma(to_float(own), scale, sums[v]);
        }
      }
      bias = splat(scales.bias());
      if (i == end) break;
      LOWBIT_UNROLL
      for (int64_t v = 0; v < kVectors; ++v)
        sums[v] = fma(bias, splat(1 / Codes::worth(v)), sums[v]);
    }
    LOWBIT_UNROLL
    for (int64_t v = 0; v < kVectors; ++v) {
      store(out + v * kVectorBytes, fma(sums[v], splat(Codes::worth(v)), bias));
    }
  }
}

// With a weight this large, the powers of 256 could overflow where the values do not.
LOWBIT_INLINE bool has_huge_weight(const BagRun& run, int64_t first_bag, int64_t end_bag) {
  int32_t most = 0;
  for (int64_t i = run.starts[first_bag]; i < run.starts[end_bag]; ++i) {
    most = max(load<int32_t>(run.weights + i) & INT32_MAX, most);
  }
  return uint32_t(most) > bits_of(0x1p64F);
}

void sum_again_by_values(const BagRun& run, const RowParts& parts, int bits, int64_t bag) {
  for (int64_t col = 0; col < run.cols; ++col) {
    float sum = 0;
    for (int64_t i = run.starts[bag]; i < run.starts[bag + 1]; ++i) {
      const auto param = [&](int which) {
        return load_float(DType::kF16, parts.pair + run.rows[i], which);
      };
      sum += run.weights[i] *
             (param(0) * float(read_stream(parts.codes + run.rows[i], bits, col)) + param(1));
    }
    store_float(DType::kF32, run.out + bag * run.out_stride, col, sum);
  }
}

template <int Bits, DType Type, bool Weighted>
void sum_fused(const BagRun& run) {
  const Matrix& table = *run.table;
  const uint8_t* codes = codes_at(table, 0, run.col);
  const uint8_t* pair = param_rows(table, 0).scales.first;
  // With several passes, bags are taken some 64 rows at a time, which stay in L1.
  const int64_t rows = run.starts[run.count] - run.starts[0];
  const bool is_one_pass =
      run.cols <= kMostSteps * kStepCols && std::has_single_bit(uint64_t(run.cols));
  const int64_t at_once = is_one_pass || rows <= 64 ? run.count : ceil_div(64 * run.count, rows);
  for (int64_t first = 0; first < run.count; first += at_once) {
    const int64_t end = min(first + at_once, run.count);
    for_each_pass(run.cols, [&](auto steps, int64_t at) {
      const RowParts parts = {codes + at * Bits / 8, pair};
      uint8_t* out = run.out + first * run.out_stride + at * sizeof(float);
      if (at == 0) return sum_pass<Bits, Type, Weighted, steps, true>(run, parts, first, end, out);
      sum_pass<Bits, Type, Weighted, steps, false>(run, parts, first, end, out);
    });
  }
  if (!Weighted || Bits == 8 || !has_huge_weight(run, 0, run.count)) return;
  for (int64_t bag = 0; bag < run.count; ++bag) {
    if (has_huge_weight(run, bag, bag + 1)) sum_again_by_values(run, {codes, pair}, Bits, bag);
  }
}

template <int Bits, DType Type>
auto sum_for(bool is_weighted) {
  return is_weighted ? sum_fused<Bits, Type, true> : sum_fused<Bits, Type, false>;
}

}  // namespace

Pooler fused_row_pooler(const Matrix& table, int64_t cols, bool is_weighted) {
  const Format& format = table.format;
  const bool is_fused = format.param_place == ParamPlace::kInRow && !is_tiled(table) &&
                        format.elements == Elements::kUniform && format.offsets == Offsets::kBias;
  Pooler pooler = {nullptr, table.data.stride, cols};
  if (!is_fused || cols < kStepCols || cols * format.bits % 8 != 0) return pooler;
  if (format.scale_dtype == DType::kF32) {
    // With fewer bits, the powers of 256 could overflow where the values do not.
    if (format.bits == 8) pooler.pool = sum_for<8, DType::kF32>(is_weighted);
  } else if (format.scale_dtype == DType::kF16) {
    if (format.bits == 8) pooler.pool = sum_for<8, DType::kF16>(is_weighted);
    if (format.bits == 4) pooler.pool = sum_for<4, DType::kF16>(is_weighted);
    if (format.bits == 2) pooler.pool = sum_for<2, DType::kF16>(is_weighted);
  }
  return pooler;
}

}  // namespace lowbit::LOWBIT_ISA
