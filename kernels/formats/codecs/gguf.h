// The one codec for all of GGUF's types. It goes by the format's traits and its block's layout.
#pragma once

#include "kernels/formats/codecs/codec.h"
#include "kernels/formats/codecs/sub_scales.h"
#include "kernels/formats/elements/levels.h"

namespace lowbit {

// A value's code before it is truncated. T is float or a vector of floats. ggml rounds by adding a
// half and truncating, so the encoder's zero has that half in it.
template <class T>
LOWBIT_INLINE T gguf_scaled(T x, const Encoder& encoder) {
  return (x - encoder.offset) * encoder.multiplier + encoder.zero;
}

// Adding this to a magnitude and truncating rounds halves away from zero, as C's roundf does.
constexpr float kJustUnderHalf = 0x1.fffffep-2F;

constexpr float kLog2OfAnUlp = 0x1.715476p-24F;

// How many codes Fit::kPeak uses on each side of zero_code.
LOWBIT_INLINE constexpr int codes_each_side(const Format& format) {
  return min<int>(format.zero_code, (1 << format.bits) - 1 - format.zero_code);
}

// Gives a codec its format at run time. SIMD codecs use KnownFormat instead, from known_formats.h.
class AnyFormat {
 public:
  LOWBIT_INLINE explicit AnyFormat(const Format& format) : format_(&format) {}
  LOWBIT_INLINE const Format& format() const { return *format_; }

 private:
  const Format* format_;
};

template <class Source>
concept FormatSource = std::constructible_from<Source, const Format&> &&
    requires(const Source source) {
  { source.format() } -> std::same_as<const Format&>;
};

template <FormatSource Source>
struct BlockCodec : Source {
  using Source::format;
  static constexpr bool kCanSearch = true;

  uint8_t* data;

  LOWBIT_INLINE BlockCodec(const Matrix& matrix, int64_t row)
      : Source(matrix.format), data(matrix.data.row(row)) {}

  LOWBIT_INLINE const BlockLayout& layout() const { return format().block; }
  LOWBIT_INLINE uint8_t* block(int64_t index) const { return data + index * layout().bytes; }

  LOWBIT_INLINE uint8_t code(int64_t col) const {
    const int stored = layout().codes.read(block(layout().index_of(col)), place_in_block(col));
    return uint8_t(stored ^ format().flipped_bits);
  }
  LOWBIT_INLINE void set_code(int64_t col, uint8_t code) const {
    layout().codes.write(block(layout().index_of(col)), place_in_block(col),
                         code ^ format().flipped_bits);
  }
  LOWBIT_INLINE void clear_padding() const {}

  LOWBIT_INLINE Params params(int64_t group) const {
    return params_in(block(block_of_group(format(), group)),
                     int(group) & (groups_in_block(format()) - 1));
  }

  // Of the j-th group of the block at `start`.
  LOWBIT_INLINE Params params_in(const uint8_t* start, int j) const {
    if (!has_sub_scales(format())) {
      return params_from({start + layout().scale_at, start + layout().minimum_at});
    }
    const SubScale sub = read_sub_scale(format(), start, j);
    return sub_scaled_params(sub, load_float(DType::kF16, start + layout().scale_at, 0),
                             load_float(DType::kF16, start + layout().minimum_at, 0));
  }

  LOWBIT_INLINE Params params_from(const StoredParams<float>& stored) const {
    return params_of(read_affine<OneLane>(param_coding(format()), stored));
  }

  LOWBIT_INLINE float decode(uint8_t code, const Params& params) const {
    if (has_levels(format())) return levels_of(format().elements).of[code] * params.scale;
    if (has_bias(format())) return float(code) * params.scale + params.offset;
    return (float(code) - params.offset) * params.scale;
  }

  // ggml's own recipes. A Fit::kBlockSearch format goes through BlockSearch and stored_encoder().
  LOWBIT_INLINE Encoder fit(int64_t group, const GroupStats& stats,
                            const QuantizeOptions& /*options*/) const {
    if (!stats.finite()) return kUnrepresentable;
    const auto zero_code = float(format().zero_code);
    switch (format().fit) {
      case Fit::kSignedPeak: {
        const bool is_negative = -stats.low > stats.high || stats.negative_peak_comes_first;
        const float peak = is_negative ? stats.low : stats.peak();
        return store_scale(group, peak / -zero_code, 0, zero_code + 0.5F);
      }
      case Fit::kPeak:
        return store_scale(group, stats.peak() / float(codes_each_side(format())), 0, 0);
      case Fit::kRange:
        return store_scale(group, (stats.high - stats.low) / largest_code(format().bits), stats.low,
                           0.5F);
      case Fit::kExponent: return store_exponent(group, stats.peak());
      case Fit::kByCodec:
      case Fit::kBlockSearch: break;
    }
    LOWBIT_UNREACHABLE();
  }

  // The encoder for the parameters that a group has in its block already.
  LOWBIT_INLINE Encoder stored_encoder(int64_t group) const {
    const Params stored = params(group);
    const float multiplier = stored.scale == 0 ? 0 : 1 / stored.scale;
    if (has_bias(format())) return {true, multiplier, stored.offset, 0};
    return {true, multiplier, 0, stored.offset};
  }

  LOWBIT_INLINE uint8_t encode(float x, const Encoder& encoder) const {
    switch (format().fit) {
      case Fit::kSignedPeak:
      case Fit::kRange:
        return uint8_t(clamp(gguf_scaled(x, encoder), 0.0F, largest_code(format().bits)));
      case Fit::kPeak: {
        const float scaled = gguf_scaled(x, encoder);
        const float away = scaled < 0 ? scaled - kJustUnderHalf : scaled + kJustUnderHalf;
        const auto reach = float(codes_each_side(format()));
        return uint8_t(int(clamp(away, -reach, reach)) + format().zero_code);
      }
      case Fit::kExponent: {
        const uint8_t code = to_e2m1(x * encoder.multiplier, Ties::kTowardZero);
        return code == 8 ? 0 : code;  // ggml never writes -0
      }
      case Fit::kBlockSearch:
        if (!has_levels(format())) return encode_affine(x, encoder, format().bits);
        return levels_of(format().elements).nearest_code(x * encoder.multiplier);
      case Fit::kByCodec: break;
    }
    LOWBIT_UNREACHABLE();
  }

 private:
  LOWBIT_INLINE int place_in_block(int64_t col) const { return int(col) & (layout().cols - 1); }

  LOWBIT_INLINE Params sub_scaled_params(SubScale sub, float outer_scale,
                                         float outer_minimum) const {
    const auto scale = uint8_t(sub.scale);
    const auto minimum = uint8_t(sub.minimum);
    // With these two as constants, a GPU can keep both bytes in registers.
    ParamCoding coding = param_coding(format());
    coding.scales = Scales::kSubScale;
    coding.offsets = Offsets::kSubMinimum;
    return params_of(read_affine<OneLane>(coding, {&scale, &minimum, outer_scale, outer_minimum}));
  }

  // The offset is the bias if the format has one, and otherwise the code of 0.
  LOWBIT_INLINE Params params_of(const Affine<float>& affine) const {
    return {affine.scale, has_bias(format()) ? affine.bias : float(format().zero_code)};
  }

  // ggml takes the multiplier from d before that is rounded to f16.
  LOWBIT_INLINE Encoder store_scale(int64_t group, float d, float minimum, float zero) const {
    store_float(DType::kF16, block(group) + layout().scale_at, 0, d);
    if (has_bias(format()))
      store_float(DType::kF16, block(group) + layout().minimum_at, 0, minimum);
    const bool fits = is_finite(round_to(DType::kF16, max(abs(d), abs(minimum))));
    return {fits, abs(d) >= kSmallestNormal ? 1 / d : 0, minimum, zero};
  }

  // ggml takes floor(log2(peak)) in f32. If the peak is a few ulps below a power of two, the
  // logarithm rounds up to a whole number, and this must do the same.
  LOWBIT_INLINE Encoder store_exponent(int64_t group, float peak) const {
    const auto binade = int(bits_of(peak) >> kFloatFractionBits);
    const auto ulps_short = float(0x800000U - (bits_of(peak) & 0x7FFFFFU));
    const auto next_log = float(binade - 126);
    const bool rounds_up = next_log - ulps_short * kLog2OfAnUlp == next_log;
    const int exponent = clamp(binade + (rounds_up ? 1 : 0) - 2, 0, 252);
    block(group)[layout().scale_at] = uint8_t(exponent);
    return {true, biased_power(254 - exponent), 0, 0};
  }
};

using GgufCodec = BlockCodec<AnyFormat>;

}  // namespace lowbit
