#include "kernels/cpu/matmul/pack/activations.h"

#include "kernels/cpu/codecs/chunk_codec.h"
#include "kernels/cpu/codecs/fp8.h"
#include "kernels/cpu/quantize/stats.h"

namespace lowbit::LOWBIT_ISA {
namespace {

constexpr uint8_t kStoredZero = 128;  // in an x that is quantized already

LOWBIT_INLINE void clear_last_step(float* values, int64_t count) {
  if (count % kStepCols == 0) return;
  std::memset(values + count, 0, (kStepCols - count % kStepCols) * sizeof(float));
}

// Of `count` values, which are whole steps.
LOWBIT_INLINE void round_block(const float* x, int64_t count, Int8Step* steps) {
  F32 peaks = {};
  I32 nan = {};
  for (int64_t i = 0; i < count; i += kLanes) {
    const auto values = load<F32>(x + i);
    peaks = greater(magnitude_of(values), peaks);
    nan |= either_is_nan(values, values);
  }
  const float peak = greatest_lane(peaks);
  const float scale = int8_block_scale({.low = 0, .high = peak, .has_nan = any(nan)});
  for (int64_t first = 0; first < count; first += kStepCols, ++steps) {
    // A block of zeros gets a scale of 0. The smallest normal scale, times a weight's, would be
    // subnormal, which is slow on some processors.
    steps->scale = peak == 0 && !any(nan) ? 0 : scale;
    for (int64_t i = 0; i < kStepCols; i += kLanes) {
      narrow_to_i8(steps->codes + i, round_to_int(load<F32>(x + first + i) * (1 / scale)));
    }
  }
}

// Zeros must follow the values, up to a whole step.
void round_to_int8(const MatmulProblem& p, const float* values, int64_t count, Int8Step* steps) {
  const int64_t block_cols = activation_block_cols(p.weights.format);
  const int64_t padded = round_up(count, kStepCols);
  for (int64_t i = 0; i < padded; i += block_cols) {
    // Narrow blocks are common and short. With their length a constant, the loops unroll.
    if (block_cols == kStepCols) {
      round_block(values + i, kStepCols, steps + i / kStepCols);
    } else {
      round_block(values + i, min(block_cols, padded - i), steps + i / kStepCols);
    }
  }
}

void round_through_int8(const MatmulProblem& p, float* values, int64_t count) {
  Int8Step steps[kChunk / kStepCols];
  round_to_int8(p, values, count, steps);
  for (int64_t i = 0; i < count; i += kLanes) {
    const Int8Step& step = steps[i / kStepCols];
    store(values + i, to_float(widen_i8(step.codes + i % kStepCols)) * step.scale);
  }
}

void round_through_fp8(Elements elements, const Fp8Scaling& scaling, float* values, int64_t count) {
  with_fp8_type(elements, [&]<Elements Type>(Fp8Tag<Type>) {
    alignas(kVectorBytes) uint8_t codes[kChunk + kSlack];
    fill_codes(codes, 0, count, {values, 0, 0}, [&](int64_t i, int64_t distinct) {
      return fp8_codes<Type>({values + i, distinct}, scaling.multiplier, Fp8Range::kMayBeNaN);
    });
    const Fp8Chunk<Type> chunk(codes, count);
    fill_floats<Stores::kCached>(values, 0, count, count,
                                 [&](int64_t i) { return chunk.at(i) * scaling.scale; });
  });
}

// A byte for each value, which is its element plus 128, under float scales in a plane.
bool is_plain_int8(const Matrix& x) {
  const Format& format = x.format;
  return !is_tiled(x) && format.elements == Elements::kUniform && format.bits == 8 &&
         format.zero_code == kStoredZero && format.flipped_bits == 0 &&
         format.scales == Scales::kFloat && format.param_place == ParamPlace::kPlanes;
}

}  // namespace

FloatRow::FloatRow(const MatmulProblem& p, int64_t m) : p_(p), m_(m) {
  if (p.activations != Activations::kFp8 || p.x_is_rounded) return;
  const float peak = stats_of(p.x, m, 0, p.k()).peak();
  scaling_ = fp8_scaling(fp8_type(p.weights.format.elements), peak, p.fp8_options);
}

void FloatRow::read(int64_t col, int64_t count, float* values) const {
  read_scaled(col, count, values, /*scaled=*/true);
}

Bf16Row::Bf16Row(const MatmulProblem& p, int64_t m) : FloatRow(p, m), scale_(scaling_.scale) {
  assert(has_bf16_x(p));
  if (p.reads_x_quantized()) scale_ = load<float>(scale_place(p.x_quantized, m, 0));
  if (has_fp8_x(p)) return;
  // A power of two that has a reciprocal.
  const uint32_t exponent = bits_of(stats_of(p.x, m, 0, p.k()).peak()) >> kFloatFractionBits & 0xFF;
  scale_ = float_of(clamp(exponent, 1U, 253U) << kFloatFractionBits);
}

void Bf16Row::read(int64_t col, int64_t count, float* values) const {
  read_scaled(col, count, values, /*scaled=*/false);
  const float multiplier = has_fp8_x(p_) ? 1 : 1 / scale_;
  for (int64_t i = 0; i < count && multiplier != 1; i += kLanes)
    store(values + i, load<F32>(values + i) * multiplier);
}

void FloatRow::read_scaled(int64_t col, int64_t count, float* values, bool scaled) const {
  if (p_.reads_x_quantized()) {
    const Matrix& x = scaled ? p_.x_quantized : with_unit_scales(p_.x_quantized);
    chunk_codec(x).decode(x, m_, col, count, values);
    return clear_last_step(values, count);
  }
  widen_floats(p_.x.dtype, p_.x.at(m_, col), count, values);
  clear_last_step(values, count);
  if (p_.activations == Activations::kInt8) round_through_int8(p_, values, count);
  if (p_.activations == Activations::kFp8) {
    const Fp8Scaling scaling = {scaled ? scaling_.scale : 1, scaling_.multiplier};
    round_through_fp8(p_.weights.format.elements, scaling, values, count);
  }
}

const char* why_not_int8(const MatmulProblem& p) {
  if (p.activations == Activations::kInt8) return nullptr;
  const Matrix& x = p.x_quantized;
  if (p.activations != Activations::kAlreadyQuantized || !is_plain_int8(x)) {
    return "activations are not int8";
  }
  if (x.format.offsets != Offsets::kNone) return "x has zero points";
  return has_whole_steps(x) ? nullptr : "x's group size is not a multiple of 32";
}

void read_int8_steps(const MatmulProblem& p, int64_t m, int64_t col, int64_t count,
                     Int8Step* steps) {
  if (!p.reads_x_quantized()) {
    alignas(kVectorBytes) float values[kChunk];
    widen_floats(p.x.dtype, p.x.at(m, col), count, values);
    clear_last_step(values, count);
    return round_to_int8(p, values, count, steps);
  }
  const Matrix& x = p.x_quantized;
  const uint8_t* codes = x.data.row(m) + col;
  const ParamRow scales = param_rows(x, m).scales;
  for (int64_t i = 0; i < count; i += kStepCols, ++steps) {
    *steps = {{}, load_float(x.format.scale_dtype, scales.at(group_at(x, col + i)), 0)};
    uint8_t stored[kStepCols];
    if (count - i >= kStepCols) {
      std::memcpy(stored, codes + i, kStepCols);
    } else {
      std::memset(stored, kStoredZero, kStepCols);
      std::memcpy(stored, codes + i, count - i);
    }
    for (int64_t j = 0; j < kStepCols; ++j) steps->codes[j] = int8_t(stored[j] - kStoredZero);
  }
}

void round_row(const MatmulProblem& p, int64_t m, const Matrix& rounded) {
  if (p.activations == Activations::kFp8) {
    chunk_codec(rounded).encode({p.x, rounded, p.fp8_options}, m);
    return;
  }
  assert(p.activations == Activations::kInt8 && is_plain_int8(rounded));
  Int8Step steps[kChunk / kStepCols];
  uint8_t stored[kChunk];
  for (int64_t col = 0; col < p.k(); col += kChunk) {
    const int64_t count = min(kChunk, p.k() - col);
    read_int8_steps(p, m, col, count, steps);
    for (int64_t i = 0; i < count; i += kStepCols) {
      const Int8Step& step = steps[i / kStepCols];
      for (int64_t j = 0; j < kStepCols; ++j) stored[i + j] = uint8_t(step.codes[j] + kStoredZero);
      store_float(DType::kF32, rounded.scales.row(m), group_at(rounded, col + i), step.scale);
    }
    std::memcpy(rounded.data.row(m) + col, stored, count);
  }
}

}  // namespace lowbit::LOWBIT_ISA
