// int1 to int8: a bit stream of unsigned codes u, with value = (u - zero) * scale.
#pragma once

#include "kernels/codec/bit_stream.h"
#include "kernels/codec/group.h"

namespace lowbit {

struct IntCodec {
  uint8_t* data;
  uint8_t* scales;
  uint8_t* zeros;  // null if the format has none
  DType scale_dtype;
  int bits;

  LOWBIT_INLINE IntCodec(const Matrix& matrix, int64_t row)
      : data(matrix.data.row(row)),
        scales(matrix.scales.row(row)),
        zeros(matrix.format.has_zeros ? matrix.zeros.row(row) : nullptr),
        scale_dtype(matrix.format.scale_dtype),
        bits(matrix.format.bits) {}

  LOWBIT_INLINE uint8_t code(int64_t col) const { return read_stream(data, bits, col); }
  LOWBIT_INLINE void set_code(int64_t col, uint8_t code) const {
    write_stream(data, bits, col, code);
  }
  LOWBIT_INLINE void clear_padding() const {}

  LOWBIT_INLINE Params params(int64_t group) const {
    return params_at(scales + group * size_of(scale_dtype), zeros ? zeros + group : nullptr);
  }
  LOWBIT_INLINE Params params_at(const uint8_t* scale, const uint8_t* zero) const {
    return {load_float(scale_dtype, scale, 0), zero != nullptr ? float(*zero) : middle_code()};
  }

  // A lone sign bit stands for 2u - 1: its codes are two steps apart, around a zero of 1.
  LOWBIT_INLINE bool is_sign_bit() const { return bits == 1 && zeros == nullptr; }

  LOWBIT_INLINE float decode(uint8_t code, const Params& params) const {
    return (float(is_sign_bit() ? 2 * code : code) - params.offset) * params.scale;
  }

  LOWBIT_INLINE Encoder fit(int64_t group, const GroupStats& stats,
                            const QuantizeOptions& /*options*/) const {
    if (!stats.finite()) return kUnrepresentable;
    if (is_sign_bit()) return fit_sign(group, stats);
    return zeros != nullptr ? fit_asymmetric(group, stats) : fit_symmetric(group, stats);
  }

  LOWBIT_INLINE uint8_t encode(float x, const Encoder& encoder) const {
    return encode_affine(x, encoder, bits);
  }

 private:
  LOWBIT_INLINE float middle_code() const { return float(1 << (bits - 1)); }

  // Rounded up, so that no value is clipped by more than half a step; and normal, so that its
  // reciprocal is finite.
  LOWBIT_INLINE float storable_step(float step, const GroupStats& stats) const {
    return stats.peak() == 0 ? 0 : round_up_to(scale_dtype, max(step, kSmallestNormal));
  }

  LOWBIT_INLINE static float reciprocal(float scale) { return scale == 0 ? 0 : 1 / scale; }

  LOWBIT_INLINE Encoder fit_sign(int64_t group, const GroupStats& stats) const {
    const float scale = round_to(scale_dtype, stats.mean_magnitude);
    store_float(scale_dtype, scales, group, scale);
    return {is_finite(scale), kLargestFloat, 0, 0};
  }

  // There is one code more below the middle than above it. The scale's sign points that longer side
  // at the peak, and its size leaves the other extreme within half a step of the last code.
  LOWBIT_INLINE Encoder fit_symmetric(int64_t group, const GroupStats& stats) const {
    const float opposite = min(-stats.low, stats.high);
    const float step =
        storable_step(max(stats.peak() / middle_code(), opposite / (middle_code() - 0.5F)), stats);
    const float scale = -stats.low >= stats.high ? step : -step;
    store_float(scale_dtype, scales, group, scale);
    return {is_finite(step * middle_code()), reciprocal(scale), 0, middle_code()};
  }

  LOWBIT_INLINE Encoder fit_asymmetric(int64_t group, const GroupStats& stats) const {
    const float low = min(stats.low, 0.0F);
    const float top = largest_code(bits);
    const float scale = storable_step((max(stats.high, 0.0F) - low) / top, stats);
    const float zero = clamp(round_even(-low * reciprocal(scale)), 0.0F, top);
    store_float(scale_dtype, scales, group, scale);
    zeros[group] = uint8_t(zero);
    return {is_finite(scale * top), reciprocal(scale), 0, zero};
  }
};

}  // namespace lowbit
