// The formats whose elements are FP8: with f32 scales, and MXFP8.
#include "kernels/cpu/codecs/fp8.h"

#include "kernels/cpu/codecs/bit_stream.h"
#include "kernels/cpu/codecs/groups.h"
#include "kernels/cpu/codecs/ocp.h"

namespace lowbit::LOWBIT_ISA {
namespace {

template <class Codec, Elements Type>
struct ByteVectors : Codec {
  static constexpr Elements kType = Type;
  using Codec::Codec;

  void unpack(int64_t col, int64_t count, uint8_t* codes) const {
    unpack_stream<8>(this->data + col, count, codes);
  }
  void pack(int64_t col, int64_t count, const uint8_t* codes) const {
    pack_stream<8>(codes, count, this->data + col);
  }
};

template <Elements Type>
struct Fp8Vectors : ByteVectors<Fp8Codec, Type> {
  static constexpr Fitting kFitting = Fitting::kByGroup;
  using ByteVectors<Fp8Codec, Type>::ByteVectors;

  // FP8 has no zero point, so that field says whether the group is in range.
  Encoder fit(int64_t group, const GroupStats& stats, const QuantizeOptions& options) const {
    Encoder encoder = Fp8Codec::fit(group, stats, options);
    encoder.zero = is_plain_fp8_row(stats, options) ? 1 : 0;
    return encoder;
  }

  static U8 codes_of(const FourVectors& x, const Encoder& encoder) {
    return fp8_codes<Type>(x, encoder.multiplier,
                           encoder.zero != 0 ? Fp8Range::kInRange : Fp8Range::kMayBeNaN);
  }
};

template <Elements Type>
struct MxFp8Vectors : ByteVectors<OcpLanes, Type> {
  using ByteVectors<OcpLanes, Type>::ByteVectors;

  static U8 codes_of(const FourVectors& x, const Encoder& encoder) {
    return encoder.multiplier == 0 ? U8{}
                                   : fp8_codes<Type>(x, encoder.multiplier, Fp8Range::kMaySaturate);
  }
};

template <class Vectors, Stores Mode>
LOWBIT_FLATTEN void decode(const Matrix& matrix, int64_t row, int64_t col, int64_t count,
                           float* out) {
  const Vectors codec(matrix, row);
  const Fp8Chunk<Vectors::kType> elements(codec.data + col, count);
  for_each_segment(matrix.group_cols, col, count, [&](int64_t group, int64_t begin, int64_t end) {
    const float scale = codec.params(group).scale;
    fill_floats<Mode>(out, begin, end, count, [&](int64_t i) { return elements.at(i) * scale; });
  });
}

template <class Vectors>
LOWBIT_FLATTEN void stage(const RowsToStage& rows, const StagedRows& staged) {
  const auto unpack = [col = rows.col, cols = rows.cols](const Vectors& codec, uint8_t* to) {
    Fp8Chunk<Vectors::kType>::widen(codec.data + col, cols, to);
  };
  stage_elements<Vectors>(rows, staged, 8, unpack);
  stage_params<Vectors>(rows, staged.params, [](const Vectors& codec, int64_t group, float weight) {
    return Params{codec.params(group).scale * weight, f16_shortfall(fp8_type(Vectors::kType))};
  });
}

template <class Vectors>
bool encode_squares(const QuantizeProblem& p, int64_t top) {
  alignas(kVectorBytes) float buffer[kSquareSide];
  alignas(kVectorBytes) uint8_t codes[kSquareSide + 2 * kSlack] = {};
  for (int64_t group = 0; group < p.out.groups; ++group) {
    const Region square = region_of(p.out, top, group);
    const int64_t count = square.right - square.left;
    GroupStats stats;
    for (int64_t row = top; row < square.bottom; ++row) {
      stats.add(stats_of(p.x, row, square.left, square.right));
    }
    const Encoder encoder = Vectors(p.out, top).fit(group, stats, p.options);
    for (int64_t row = top; row < square.bottom; ++row) {
      const float* x = floats_of(p.x, row, square.left, count, buffer);
      const int64_t size = size_of(p.x.dtype);
      fill_codes(codes, 0, count, {p.x.at(row, square.left), kSquareSide * size, size},
                 [&](int64_t i, int64_t distinct) {
                   return Vectors::codes_of(FourVectors(x + i, distinct), encoder);
                 });
      Vectors(p.out, row).pack(square.left, count, codes);
    }
  }
  return true;
}

template <class Vectors, auto Encode = encode_groups<Vectors>>
constexpr ChunkCodec kChunks = {decode<Vectors, Stores::kCached>,
                                decode<Vectors, Stores::kStreamed>,
                                Encode,
                                unpack_codes<Vectors>,
                                pack_codes<Vectors>,
                                {stage<Vectors>, StagedElements::kHalves}};

}  // namespace

const ChunkCodec& mxfp8_chunk_codec(Elements elements) {
  if (elements == Elements::kE4m3) return kChunks<MxFp8Vectors<Elements::kE4m3>>;
  assert(elements == Elements::kE5m2);
  return kChunks<MxFp8Vectors<Elements::kE5m2>>;
}

const ChunkCodec& chunk_codec(CodecTag<Fp8Codec> /*tag*/, const Matrix& matrix) {
  const Format& format = matrix.format;
  return *with_fp8_type(format.elements, [&]<Elements Type>(Fp8Tag<Type>) {
    using Vectors = Fp8Vectors<Type>;
    return format.group == kGroupIsSquare ? &kChunks<Vectors, encode_squares<Vectors>>
                                          : &kChunks<Vectors>;
  });
}

}  // namespace lowbit::LOWBIT_ISA
