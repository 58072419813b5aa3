// FP8 weights as the caller has them, decoded in registers, for a few rows of x.
//
// A vector of bytes becomes several of wider numbers, which are out of column order, so x is put in
// that order beforehand. A scale is applied to a vector's or a row's finished sum, and a NaN to the
// row's: the loop only keeps note of whether there was one. The kernels differ in how they widen.
#pragma once

#include "kernels/cpu/codecs/fp8.h"
#include "kernels/cpu/matmul/driver.h"
#include "kernels/cpu/matmul/pack/activations.h"
#include "kernels/cpu/matmul/pack/panel_params.h"

namespace lowbit::LOWBIT_ISA::fp8_rows {

constexpr int64_t kMr = 4;
constexpr int64_t kKc = 4096;  // of one row of x, this much stays in L1

// A way to turn a vector of FP8 bytes into kParts vectors, and to multiply those. If the bytes are
// two steps, each step keeps to its half of the lanes.
template <class W>
concept Fp8Widening = requires(U8 bytes, int64_t which, F32 vector, Fp8Type type,
                               const MatmulProblem& p, int64_t m, float* row) {
  { W::template widen<Elements::kE4m3>(bytes, which) } -> std::same_as<F32>;
  { W::multiply_add(vector, vector, vector) } -> std::same_as<F32>;
  { W::shortfall(type) } -> std::same_as<double>;  // what widened values must be multiplied by
  // Packs row m of x, followed by zeros, and gives what it must be multiplied by.
  { W::pack_row(p, m, row) } -> std::same_as<double>;
  { W::kParts } -> std::convertible_to<int64_t>;
  { W::kHasInfinity } -> std::convertible_to<bool>;
  { W::cost(p) } -> std::same_as<Cost>;
};

// In the workspace, a row of x has a word for each column, and then its factor as a double.
LOWBIT_INLINE int64_t padded_cols(const MatmulProblem& p) { return round_up(p.k(), kVectorBytes); }
LOWBIT_INLINE int64_t row_words(const MatmulProblem& p) { return padded_cols(p) + kLanes; }

// Calls visit(col, values) for each kVectorBytes columns of a FloatRow or a Bf16Row.
template <class Row, class Visit>
LOWBIT_INLINE void for_each_span(const MatmulProblem& p, const Row& row, Visit visit) {
  alignas(kVectorBytes) float values[kChunk];
  for (int64_t col = 0; col < p.k(); col += kChunk) {
    const int64_t count = min(kChunk, p.k() - col);
    if (count < kChunk) std::memset(values, 0, sizeof values);
    row.read(col, count, values);
    for (int64_t at = 0; at < count; at += kVectorBytes) visit(col + at, values + at);
  }
}

template <Fp8Widening Widening>
int64_t prepare(const MatmulProblem& p, uint8_t* workspace, int64_t begin, int64_t end) {
  for (int64_t m = begin; m < end; ++m) {
    float* row = reinterpret_cast<float*>(workspace) + m * row_words(p);
    store(row + padded_cols(p), Widening::pack_row(p, m, row));
  }
  return kNoFault;
}

// As many weight rows as leave a register for each sum.
constexpr int64_t weight_rows(int64_t rows) { return rows <= kRegisters / 8 ? 4 : 2; }

struct Operands {
  const uint8_t* weights[4];
  int64_t ahead;  // bytes from each of those rows to the one that the next call will have
  const float* x;
  int64_t x_pitch;
  int64_t cols;  // whole vectors of bytes
  // Only if the rows have several groups: the scale of each of a row's groups, and their size.
  const float* scales[4];
  int log2_group_cols;
};

// Of the vector of bytes at a column.
LOWBIT_INLINE F32 scales_at(const Operands& in, int64_t j, int64_t col) {
  const float* own = in.scales[j] + (col >> in.log2_group_cols);
  if constexpr (kVectorBytes <= kStepCols) return splat(*own);
  const float* second = in.scales[j] + ((col + kStepCols) >> in.log2_group_cols);
  return lane_numbers() < kLanes / 2 ? splat(*own) : splat(*second);
}

template <Fp8Widening Widening, Elements Type, bool HasGroups, int64_t Rows>
LOWBIT_FLATTEN void microkernel(const Operands& in, float* out) {
  static constexpr Fp8Type kType = fp8_type(Type);
  constexpr int64_t kNr = weight_rows(Rows);
  assert(in.cols > 0 && in.cols <= kKc && in.cols % kVectorBytes == 0);
  F32 sums[Rows][kNr] = {};
  U8 worst[kNr] = {};  // 0xFF after a NaN
  const auto add = [&](int64_t col, int64_t j, U8 bytes) {
    if constexpr (!kType.has_infinity) {
      worst[j] = greater(worst[j], kType.has_negative_zero() ? bytes | 0x80 : bytes ^ 0x7F);
    }
    F32 dots[Rows];
    LOWBIT_UNROLL
    for (int64_t m = 0; m < Rows; ++m) dots[m] = HasGroups ? F32{} : sums[m][j];
    LOWBIT_UNROLL
    for (int64_t which = 0; which < Widening::kParts; ++which) {
      const F32 values = Widening::template widen<Type>(bytes, which);
      const float* x = in.x + col / 4 * Widening::kParts + which * kLanes;
      LOWBIT_UNROLL
      for (int64_t m = 0; m < Rows; ++m)
        dots[m] = Widening::multiply_add(values, load<F32>(x + m * in.x_pitch), dots[m]);
    }
    LOWBIT_UNROLL
    for (int64_t m = 0; m < Rows; ++m) {
      sums[m][j] = HasGroups ? fma(dots[m], scales_at(in, j, col), sums[m][j]) : dots[m];
    }
  };
  for (int64_t col = 0; col < in.cols; col += kVectorBytes) {
    LOWBIT_UNROLL
    for (int64_t j = 0; j < kNr; ++j) {
      prefetch<Cache::kL2>(in.weights[j], in.ahead + col);
      add(col, j, in_register(load<U8>(in.weights[j] + col)));
    }
  }
  LOWBIT_UNROLL
  for (int64_t j = 0; j < kNr; ++j) {
    const float poison = any(I32(worst[j] == 0xFF) != 0) ? kNaN : 0;
    LOWBIT_UNROLL
    for (int64_t m = 0; m < Rows; ++m) out[m * kNc + j] += sum_of_lanes(sums[m][j]) + poison;
  }
}

// One widening's microkernels, for one type of weights.
struct Microkernels {
  void (*for_rows[kMr + 1])(const Operands& in, float* out);
  int64_t parts;     // the widening's
  double shortfall;  // likewise
};

template <Fp8Widening Widening, Elements Type, bool HasGroups>
LOWBIT_INLINE Microkernels microkernels() {
  return {{nullptr, microkernel<Widening, Type, HasGroups, 1>,
           microkernel<Widening, Type, HasGroups, 2>, microkernel<Widening, Type, HasGroups, 3>,
           microkernel<Widening, Type, HasGroups, kMr>},
          Widening::kParts,
          Widening::shortfall(fp8_type(Type))};
}

LOWBIT_INLINE bool has_one_float_scale(const Matrix& weights) {
  return is_scaled_fp8(weights.format) && weights.groups == 1;
}

int64_t multiply(const MatmulProblem& p, const uint8_t* workspace, int64_t begin, int64_t end,
                 const Microkernels& kernels);

template <Fp8Widening Widening>
int64_t run(const MatmulProblem& p, const uint8_t* workspace, int64_t begin, int64_t end) {
  Microkernels kernels = {};
  with_fp8_type(p.weights.format.elements, [&]<Elements Type>(Fp8Tag<Type>) {
    if constexpr (kHasElements<Type> && (Widening::kHasInfinity || !fp8_type(Type).has_infinity)) {
      kernels = has_one_float_scale(p.weights) ? microkernels<Widening, Type, false>()
                                               : microkernels<Widening, Type, true>();
    }
  });
  return multiply(p, workspace, begin, end, kernels);
}

template <Fp8Widening Widening>
const char* why_not(const MatmulProblem& p) {
  const Matrix& weights = p.weights;
  if (!has_fp8_elements(weights.format)) return "weights are not FP8";
  if (!Widening::kHasInfinity && fp8_type(weights.format.elements).has_infinity)
    return "E5M2's infinities would be lost";
  const bool groups_suit = weights.group_cols >= kStepCols && kKc % weights.group_cols == 0;
  if (!has_one_float_scale(weights) && !groups_suit)
    return "the group size is not a power of two from 32 to 4096";
  return p.k() == 0 ? "the rows have no columns" : nullptr;
}

template <Fp8Widening Widening>
Schedule schedule(const MatmulProblem& p) {
  Cost cost = Widening::cost(p);
  if (!has_one_float_scale(p.weights)) cost.for_each_row *= costs::kFp8GroupsFactor;
  return schedule_panels(p, cost, row_words(p) * int64_t{sizeof(float)});
}

}  // namespace lowbit::LOWBIT_ISA::fp8_rows
