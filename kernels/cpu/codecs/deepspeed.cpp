#include "kernels/codec/deepspeed.h"

#include "kernels/cpu/codecs/bit_stream.h"
#include "kernels/cpu/codecs/groups.h"

namespace lowbit::LOWBIT_ISA {
namespace {

template <DType Type>
struct DeepspeedVectors : DeepspeedCodec {
  using DeepspeedCodec::DeepspeedCodec;

  // Any NaN here is the default one or was widened from bf16, so round_bits_to_bf16 keeps it.
  static F32 rounded(F32 value) {
    if constexpr (Type == DType::kF16) return round_to_f16(value);
    if constexpr (Type == DType::kBF16) return F32(round_bits_to_bf16(value) & 0xFFFF0000U);
    return value;
  }

  static F32 values(const uint8_t* codes, F32 scale, F32 minimum) {
    return rounded(rounded(to_float(widen_u8(codes)) / scale) + minimum);
  }
  static F32 values(const uint8_t* codes, const Params& params) {
    return values(codes, splat(params.scale), splat(params.offset));
  }

  I32 codes_of(F32 x, F32 scale, F32 minimum) const {
    const F32 steps = rounded(rounded(rounded(x) - minimum) * scale);
    return round_to_int(lesser(greater(steps, F32{}), splat(largest_code(bits))));
  }
  I32 codes_of(F32 x, const Encoder& encoder) const {
    return codes_of(x, splat(encoder.multiplier), splat(encoder.offset));
  }

  void unpack(int64_t col, int64_t count, uint8_t* codes) const {
    if (bits == 8) return unpack_stream<8>(data + col, count, codes);
    unpack_stream<4>(data + (col >> 1), count, codes, kSwapNeighbours);
  }

  void pack(int64_t col, int64_t count, const uint8_t* codes) const {
    if (bits == 8) return pack_stream<8>(codes, count, data + col);
    pack_stream<4>(codes, count, data + (col >> 1), kSwapNeighbours);
  }

 private:
  static constexpr auto kSwapNeighbours = [](U8 codes) {
    return U8((U16(codes) << 8) | (U16(codes) >> 8));
  };
};

// With axis=0 each column has its own parameters, so they are vectors too.
template <DType Type>
void decode_columns(const Matrix& matrix, int64_t row, int64_t col, int64_t count, float* out) {
  const DeepspeedVectors<Type> codec(matrix, row);
  alignas(kVectorBytes) uint8_t codes[kChunk];
  alignas(kVectorBytes) float scales[kChunk];
  alignas(kVectorBytes) float minimums[kChunk];
  codec.unpack(col, count, codes);
  widen_floats(Type, codec.scales + col * size_of(Type), count, scales);
  widen_floats(Type, codec.minimums + col * size_of(Type), count, minimums);
  fill_floats(out, 0, count, count, [&](int64_t i) {
    return codec.values(codes + i, load<F32>(scales + i), load<F32>(minimums + i));
  });
}

template <DType Type>
bool fit_columns(const QuantizeProblem& p, int64_t top, int64_t col, int64_t count) {
  constexpr int64_t kVectors = kChunk / kLanes;
  F32 low[kVectors];
  F32 high[kVectors];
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
  const DeepspeedCodec codec(p.out, top);
  bool valid = !any(nan);
  for (int64_t i = 0; valid && i < count; ++i) {
    const GroupStats stats = {low[i / kLanes][i % kLanes], high[i / kLanes][i % kLanes]};
    valid = codec.fit(col + i, stats, p.options).valid;
  }
  return valid;
}

template <DType Type>
bool encode_columns(const QuantizeProblem& p, int64_t top) {
  alignas(kVectorBytes) float buffer[kChunk];
  alignas(kVectorBytes) float scales[kChunk];
  alignas(kVectorBytes) float minimums[kChunk];
  alignas(kVectorBytes) uint8_t codes[kChunk] = {};
  const DeepspeedCodec band(p.out, top);
  for (int64_t col = 0; col < p.out.cols; col += kChunk) {
    const int64_t count = min(kChunk, p.out.cols - col);
    if (!fit_columns<Type>(p, top, col, count)) return false;
    widen_floats(Type, band.scales + col * size_of(Type), count, scales);
    widen_floats(Type, band.minimums + col * size_of(Type), count, minimums);
    for (int64_t row = top; row < top + p.out.group_rows; ++row) {
      const DeepspeedVectors<Type> codec(p.out, row);
      const float* x = floats_of(p.x, row, col, count, buffer);
      fill_codes(codes, 0, count, [&](int64_t i) {
        return codec.codes_of(load<F32>(x + i), load<F32>(scales + i), load<F32>(minimums + i));
      });
      codec.pack(col, count, codes);
    }
  }
  return true;
}

}  // namespace

ChunkCodec deepspeed_chunks(const Format& format) {
  return with_float_type(format.scale_dtype, [&]<DType Type>(DTypeTag<Type>) {
    if (format.groups_along_columns) return ChunkCodec{decode_columns<Type>, encode_columns<Type>};
    return kGroupChunks<DeepspeedVectors<Type>>;
  });
}

}  // namespace lowbit::LOWBIT_ISA
