// OCP's MXFP4 and MXFP8, and NVFP4, as torchao stores them: a plane of elements, with the even
// column in the low nibble, and one of a byte for each group.
//
//   MX      value = element * 2^(byte - 127), and byte 255 makes the group NaN
//   NVFP4   value = element * (tensor scale * byte as E4M3)
//
// Swizzled scales lie in tiles of 128 rows by 4 groups, and a row of the plane is a row of tiles:
//
//   byte in the tile    16 * (row % 32) + 4 * (row % 128 / 32) + group % 4
#pragma once

#include "kernels/formats/codecs/bit_stream.h"
#include "kernels/formats/codecs/fp8.h"
#include "kernels/formats/elements/e2m1.h"

namespace lowbit {

constexpr int64_t kSwizzledRows = 128;
constexpr int64_t kSwizzledGroups = 4;
constexpr int64_t kSwizzledRowBytes = 16;  // from a row to the next, within each 32

// Where a group's scale lies in its row of tiles.
LOWBIT_INLINE int64_t swizzled_place(uint64_t row, uint64_t group) {
  return int64_t(group / kSwizzledGroups * kSwizzledGroups * kSwizzledRows +
                 row % 32 * kSwizzledRowBytes + row % kSwizzledRows / 32 * 4 +
                 group % kSwizzledGroups);
}

// The greatest magnitude that an NVFP4 group holds under a tensor scale of 1.
constexpr float kNvFp4Range = 6 * 448;

// The tensor scale that lets NVFP4 hold a peak. A group's scale may be 2^-6 times it, and the
// reciprocal of that must be finite.
LOWBIT_INLINE float nvfp4_tensor_scale(float peak) {
  return peak == 0 ? 1 : max(peak / kNvFp4Range, 0x1p-120F);
}

struct OcpCodec {
  static constexpr bool kCanSearch = false;

  uint8_t* data;
  uint8_t* first_scale;
  const uint8_t* outer;  // null if there is no tensor scale
  int64_t four_scales;   // bytes from the scale of group b to that of group b + 4
  int64_t row;
  int64_t rows;
  int64_t groups;
  Elements elements;
  bool has_exponents;

  LOWBIT_INLINE OcpCodec(const Matrix& matrix, int64_t row)
      : data(matrix.data.row(row)),
        first_scale(matrix.format.swizzled ? matrix.scales.row(row / kSwizzledRows) + swizzle(row)
                                           : matrix.scales.row(row)),
        outer(matrix.outer.rows > 0 ? matrix.outer.data : nullptr),
        four_scales((matrix.format.swizzled ? kSwizzledRows : 1) * kSwizzledGroups),
        row(row),
        rows(matrix.rows),
        groups(matrix.groups),
        elements(matrix.format.elements),
        has_exponents(matrix.format.scales == Scales::kExponent) {}

  LOWBIT_INLINE int bits() const { return elements == Elements::kE2m1 ? 4 : 8; }
  LOWBIT_INLINE uint8_t* scale_of(int64_t group) const {
    return first_scale + (group >> 2) * four_scales + (group & 3);
  }

  LOWBIT_INLINE uint8_t code(int64_t col) const { return read_stream(data, bits(), col); }
  LOWBIT_INLINE void set_code(int64_t col, uint8_t code) const {
    write_stream(data, bits(), col, code);
  }

  // Swizzled scales are padded to whole tiles. Each row clears its own padding, and the last row
  // also clears the rows that fill out its tile.
  LOWBIT_INLINE void clear_padding() const {
    if (four_scales == kSwizzledGroups) return;
    const int64_t padded = round_up(groups, kSwizzledGroups);
    for (int64_t group = groups; group < padded; ++group) *scale_of(group) = 0;
    for (int64_t missing = row + 1; row + 1 == rows && missing % kSwizzledRows != 0; ++missing) {
      for (int64_t group = 0; group < padded; ++group) {
        scale_of(group)[swizzle(missing) - swizzle(row)] = 0;
      }
    }
  }

  LOWBIT_INLINE Params params(int64_t group) const {
    return params_from({scale_of(group), nullptr});
  }

  // As in torchao, E2M1 is not doubled here, so its scale is not halved.
  LOWBIT_INLINE Params params_from(const StoredParams<float>& stored) const {
    if (has_exponents) return {exponent_scale<OneLane>(stored.scale, 1, TopExponent::kNaN), 0};
    return {stored_tensor_scale() * OneLane::load_e4m3(stored.scale), 0};
  }

  LOWBIT_INLINE float decode(uint8_t code, const Params& params) const {
    if (elements != Elements::kE2m1) return from_fp8(fp8_type(elements), code) * params.scale;
    const float magnitude = float(e2m1_doubled(code & 7)) * 0.5F;
    return (code < 8 ? magnitude : -magnitude) * params.scale;
  }

  // A group that is NaN gets a multiplier of 0, and codes of 0.
  LOWBIT_INLINE Encoder fit(int64_t group, const GroupStats& stats,
                            const QuantizeOptions& options) const {
    if (!has_exponents) return fit_nvfp4(group, stats, options);
    const int exponent = stats.finite() ? exponent_for(stats.peak(), options.rounding) : 255;
    *scale_of(group) = uint8_t(exponent);
    return {true, exponent == 255 ? 0 : biased_power(254 - exponent), 0, 0};
  }

  LOWBIT_INLINE uint8_t encode(float x, const Encoder& encoder) const {
    if (encoder.multiplier == 0) return 0;
    if (elements == Elements::kE2m1) return to_e2m1(x * encoder.multiplier, Ties::kToEven);
    return to_fp8(fp8_type(elements), x * encoder.multiplier);
  }

  LOWBIT_INLINE float stored_tensor_scale() const {
    return outer != nullptr ? load<float>(outer) : 1;
  }

 protected:
  static constexpr uint32_t kBinade = 1U << kFloatFractionBits;

  LOWBIT_INLINE float largest_element() const {
    return elements == Elements::kE2m1 ? 6 : fp8_type(elements).largest;
  }
  LOWBIT_INLINE int binades_of_elements() const {
    return int(bits_of(largest_element()) >> kFloatFractionBits) - 127;
  }

  // Added to the peak's bits, this carries into the exponent exactly when the mode rounds up.
  LOWBIT_INLINE uint32_t round_up_margin(Rounding rounding) const {
    const int fraction_bits = elements == Elements::kE2m1 ? 1 : fp8_type(elements).fraction_bits;
    if (rounding == Rounding::kCeil) return kBinade - 1;
    return rounding == Rounding::kEven ? kBinade >> (fraction_bits + 1) : 0;
  }

 private:
  LOWBIT_INLINE static int64_t swizzle(int64_t row) { return swizzled_place(row, 0); }

  LOWBIT_INLINE int exponent_for(float peak, Rounding rounding) const {
    if (rounding == Rounding::kRceil) {
      const float share = peak * (1 / largest_element());
      return share <= 0x1p-127F ? 0 : int((bits_of(share) + kBinade - 1) >> kFloatFractionBits);
    }
    const auto binade = int((bits_of(peak) + round_up_margin(rounding)) >> kFloatFractionBits);
    if (binade == 255 && rounding == Rounding::kEven) return 255;
    return max(binade - binades_of_elements(), 0);
  }

  // An Inf saturates, as in torchao, unless it made the tensor scale infinite too.
  LOWBIT_INLINE Encoder fit_nvfp4(int64_t group, const GroupStats& stats,
                                  const QuantizeOptions& options) const {
    const Fp8Type type = fp8_type(Elements::kE4m3);
    const float whole = options.tensor_scale > 0 ? options.tensor_scale : stored_tensor_scale();
    const float wanted = stats.peak() / 6 / whole;
    const bool is_lost = stats.has_nan || is_nan(wanted) || !is_finite(whole);
    const uint8_t scale = is_lost ? type.nan : to_fp8(type, clamp(wanted, 0x1p-6F, type.largest));
    *scale_of(group) = scale;
    const float multiplier = is_lost ? 0 : 1 / whole / from_fp8(type, scale);
    return {is_finite(multiplier) && !(whole <= 0), multiplier, 0, 0};
  }
};

}  // namespace lowbit
