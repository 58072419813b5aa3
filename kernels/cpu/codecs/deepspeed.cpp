#include "kernels/formats/codecs/deepspeed.h"

#include "kernels/cpu/codecs/bit_stream.h"
#include "kernels/cpu/codecs/deepspeed.h"
#include "kernels/cpu/codecs/groups.h"

namespace lowbit::LOWBIT_ISA {
namespace {

// Rounds to f16's precision but not its range, without the slow conversions. It suits a sum of two
// f16, which is exact if subnormal. 8191 v is 8192 v - v, with v rounded to the last place of the
// larger number, ties to even. The fused subtraction is exact.
LOWBIT_INLINE F32 to_eleven_bits(F32 value) { return fma(value, splat(8192.0F), value * -8191.0F); }

template <DType Type>
struct DeepspeedVectors : DeepspeedCodec {
  using CodeMap = Unchanged;
  static constexpr Fitting kFitting = Fitting::kByLanes;
  using DeepspeedCodec::DeepspeedCodec;

  static F32 rounded(F32 value) { return rounded_to<Type>(value); }

  static F32 values(const uint8_t* codes, F32 scale, F32 minimum) {
    return divided_values<Type>(to_float(widen_u8(codes)), scale, minimum);
  }

  // A group is `tame` if it is in f16, and none of its values overflows or has a subnormal
  // quotient.
  struct GroupParams {
    float scale;
    float minimum;
    float reciprocal;
    bool tame;
  };

  GroupParams params(int64_t group) const {
    return params_from({scales + group * size_of(Type), minimums + group * size_of(Type)});
  }
  static GroupParams params_from(const StoredParams<float>& stored) {
    const float scale = load_float(Type, stored.scale, 0);
    const float minimum = load_float(Type, stored.offset, 0);
    return {scale, minimum, 1 / scale,
            Type == DType::kF16 && scale >= 0x1p-6F && scale <= 0x1p14F && abs(minimum) <= 0x1p15F};
  }

  // A byte divided by an f16 is never halfway between two f16, nor within an f32's error of
  // halfway. So multiplying by the reciprocal and rounding half up gives what dividing and rounding
  // to even would. A test tries every pair.
  static F32 values(const uint8_t* codes, const GroupParams& params) {
    if (!params.tame) return values(codes, splat(params.scale), splat(params.minimum));
    const auto quotient = U32(to_float(widen_u8(codes)) * params.reciprocal);
    return to_eleven_bits(F32((quotient + 0x1000U) & ~0x1FFFU) + params.minimum);
  }

  LaneEncoders fit_lanes(int64_t first, const LaneStats& stats,
                         const QuantizeOptions& /*options*/) const {
    const LaneEncoders lanes = lane_encoders(stats.low, stats.high);
    store_vector(Type, scales + first * size_of(Type), lanes.multiplier);
    store_vector(Type, minimums + first * size_of(Type), lanes.offset);
    return lanes;
  }

  LaneEncoders lane_encoders(F32 least, F32 most) const {
    const F32 low = rounded(least);
    const F32 range = rounded(rounded(most) - low);
    return {!any(~(range < kInfinity)), rounded(rounded(1.0F / range) * largest_code(bits)), low};
  }

  I32 code_of(F32 x, F32 scale, F32 minimum) const {
    const F32 scaled = rounded(rounded(rounded(x) - minimum) * scale);
    return round_to_int(lesser(greater(scaled, F32{}), splat(largest_code(bits))));
  }

  U8 codes_of(const FourVectors& x, const Encoder& encoder) const {
    if (Type != DType::kF16 || encoder.multiplier == kInfinity) {
      return pack_each(
          [&](int i) { return code_of(x[i], splat(encoder.multiplier), splat(encoder.offset)); });
    }
    const U8 codes = pack_each([&](int i) {
      return round_to_int(
          to_eleven_bits(to_eleven_bits(rounded(x[i]) - encoder.offset) * encoder.multiplier));
    });
    const auto top = uint8_t((1 << bits) - 1);
    return lesser(codes, U8{} + top);
  }

  void unpack(int64_t col, int64_t count, uint8_t* codes) const {
    if (bits == 8) return unpack_stream<8>(data + col, count, codes);
    unpack_stream<4>(data + (col >> 1), count, codes, SwappedNeighbours{});
  }

  void pack(int64_t col, int64_t count, const uint8_t* codes) const {
    if (bits == 8) return pack_stream<8>(codes, count, data + col);
    pack_stream<4>(codes, count, data + (col >> 1), SwappedNeighbours{});
  }
};

// With axis=0 each column has its own parameters, so they are vectors too.
template <DType Type, Stores Mode>
void decode_columns(const Matrix& matrix, int64_t row, int64_t col, int64_t count, float* out) {
  const DeepspeedVectors<Type> codec(matrix, row);
  alignas(kVectorBytes) uint8_t codes[kChunk];
  alignas(kVectorBytes) float scales[kChunk];
  alignas(kVectorBytes) float minimums[kChunk];
  codec.unpack(col, count, codes);
  widen_floats(Type, codec.scales + col * size_of(Type), count, scales);
  widen_floats(Type, codec.minimums + col * size_of(Type), count, minimums);
  fill_floats<Mode>(out, 0, count, count, [&](int64_t i) {
    return codec.values(codes + i, load<F32>(scales + i), load<F32>(minimums + i));
  });
}

// Fills a chunk's `scales` and `minimums`. False if a column cannot be held.
template <DType Type>
bool fit_columns(const QuantizeProblem& p, int64_t top, int64_t col, int64_t count, float* scales,
                 float* minimums) {
  F32 low[kChunk / kLanes];
  F32 high[kChunk / kLanes];
  for (int64_t v = 0; v * kLanes < count; ++v) {
    low[v] = splat(kInfinity);
    high[v] = splat(-kInfinity);
  }
  I32 nan = {};
  alignas(kVectorBytes) float buffer[kChunk];
  for (int64_t row = top; row < top + p.out.group_rows; ++row) {
    const float* x = floats_of(p.x, row, col, count, buffer);
    for (int64_t v = 0; v * kLanes < count; ++v) {
      const auto values = load<F32>(x + v * kLanes);
      low[v] = lesser(values, low[v]);
      high[v] = greater(values, high[v]);
      nan |= either_is_nan(values, values);
    }
  }
  const DeepspeedVectors<Type> band(p.out, top);
  for (int64_t v = 0; v * kLanes < count; ++v) {
    const LaneEncoders lanes = band.lane_encoders(low[v], high[v]);
    if (any(nan) || !lanes.valid) return false;
    store(scales + v * kLanes, lanes.multiplier);
    store(minimums + v * kLanes, lanes.offset);
  }
  narrow_floats(scales, count, Type, band.scales + col * size_of(Type));
  narrow_floats(minimums, count, Type, band.minimums + col * size_of(Type));
  return true;
}

template <DType Type>
bool encode_columns(const QuantizeProblem& p, int64_t top) {
  alignas(kVectorBytes) float buffer[kChunk];
  alignas(kVectorBytes) float scales[kChunk];
  alignas(kVectorBytes) float minimums[kChunk];
  alignas(kVectorBytes) uint8_t codes[kChunk + kSlack] = {};
  const int64_t size = size_of(p.x.dtype);
  for (int64_t col = 0; col < p.out.cols; col += kChunk) {
    const int64_t count = min(kChunk, p.out.cols - col);
    if (!fit_columns<Type>(p, top, col, count, scales, minimums)) return false;
    for (int64_t row = top; row < top + p.out.group_rows; ++row) {
      const DeepspeedVectors<Type> codec(p.out, row);
      const float* x = floats_of(p.x, row, col, count, buffer);
      fill_codes(codes, 0, count, {p.x.at(row, col), kChunk * size, size},
                 [&](int64_t first, int64_t distinct) {
                   return pack_each([&](int i) {
                     const int64_t at = first + i % distinct * kLanes;
                     return codec.code_of(load<F32>(x + at), load<F32>(scales + at),
                                          load<F32>(minimums + at));
                   });
                 });
      codec.pack(col, count, codes);
    }
  }
  return true;
}

template <DType Type>
constexpr ChunkCodec kColumnChunks = {
    decode_columns<Type, Stores::kCached>, decode_columns<Type, Stores::kStreamed>,
    encode_columns<Type>, unpack_codes<DeepspeedVectors<Type>>, pack_codes<DeepspeedVectors<Type>>};

}  // namespace

const ChunkCodec& chunk_codec(CodecTag<DeepspeedCodec> /*tag*/, const Matrix& matrix) {
  return *with_float_type(matrix.format.scale_dtype, [&]<DType Type>(DTypeTag<Type>) {
    return matrix.format.groups_run_down ? &kColumnChunks<Type>
                                         : &group_chunks<DeepspeedVectors<Type>>(matrix);
  });
}

}  // namespace lowbit::LOWBIT_ISA
