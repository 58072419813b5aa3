// The layouts that hold a plain bit stream: intN, FBGEMM's rows, ExecuTorch's and NF4.
#include "kernels/cpu/codecs/bit_stream.h"
#include "kernels/cpu/codecs/groups.h"
#include "kernels/cpu/codecs/levels.h"
#include "kernels/formats/codecs/executorch.h"
#include "kernels/formats/codecs/fbgemm.h"
#include "kernels/formats/codecs/int.h"

namespace lowbit::LOWBIT_ISA {
namespace {

template <class Codec>
struct StreamVectors : Codec {
  using Codec::Codec;

  void unpack(int64_t col, int64_t count, uint8_t* codes) const {
    with_bits(this->bits, [&](auto bits) {
      unpack_stream<bits>(this->data + (col >> 3) * bits, count, codes);
    });
  }

  U8 codes_of(const FourVectors& x, const Encoder& encoder) const {
    return affine_codes(x, encoder, this->bits);
  }

  void pack(int64_t col, int64_t count, const uint8_t* codes) const {
    with_bits(this->bits,
              [&](auto bits) { pack_stream<bits>(codes, count, this->data + (col >> 3) * bits); });
  }
};

struct IntVectors : StreamVectors<IntCodec> {
  static constexpr StagedElements kStaged = StagedElements::kBytesLessZero;
  static constexpr Choices kStagedWidths = {1, 2, 3, 4, 5, 6, 7, 8};
  using CodeMap = Unchanged;
  static constexpr Fitting kFitting = Fitting::kByLanes;
  using StreamVectors::StreamVectors;

  static F32 values(const uint8_t* codes, const Params& params) {
    return zero_point_values(codes, params);
  }

  // fit_symmetric and fit_asymmetric, a lane for each group.
  LaneEncoders fit_lanes(int64_t first, const LaneStats& stats,
                         const QuantizeOptions& /*options*/) const {
    const F32 low = lesser(stats.low, F32{});
    const bool symmetric = zeros == nullptr;
    const float reach = symmetric ? middle_code() : largest_code(bits);
    const F32 exact =
        symmetric ? greater(stats.peak() / reach, lesser(-stats.low, stats.high) / (reach - 0.5F))
                  : (greater(stats.high, F32{}) - low) / reach;
    const I32 is_zero = stats.peak() == 0;
    const F32 spacing =
        is_zero ? F32{} : round_up_to(scale_dtype, greater(exact, splat(kSmallestNormal)));
    const F32 scale = symmetric ? (-stats.low >= stats.high ? spacing : -spacing) : spacing;
    const F32 reciprocal = is_zero ? F32{} : 1 / scale;
    const F32 zero = symmetric ? splat(reach) : nearest_code(-low * reciprocal, bits);
    store_vector(scale_dtype, scales + first * size_of(scale_dtype), scale);
    if (!symmetric) narrow_to_u8(zeros + first, round_to_int(zero));
    return {!any(spacing * reach == kInfinity), reciprocal, F32{}, zero};
  }
};

struct DoubledBits {
  LOWBIT_INLINE U8 operator()(U8 bits) const { return bits + bits; }
};

struct SignVectors : IntVectors {
  static constexpr Choices kStagedWidths = {1};
  using CodeMap = DoubledBits;
  static constexpr Fitting kFitting = Fitting::kByGroup;
  using IntVectors::IntVectors;

  template <class Map = Unchanged>
  void unpack(int64_t col, int64_t count, uint8_t* codes, Map map = {}) const {
    unpack_stream<1>(data + (col >> 3), count, codes, map);
  }
};

struct FbgemmVectors : StreamVectors<FbgemmCodec> {
  static constexpr StagedElements kStaged = StagedElements::kBytesPlusBias;
  static constexpr Choices kStagedWidths = {2, 4, 8};
  using CodeMap = Unchanged;
  static constexpr Fitting kFitting = Fitting::kByGroup;
  using StreamVectors::StreamVectors;

  static F32 values(const uint8_t* codes, const Params& params) {
    return fma(splat(params.scale), to_float(widen_u8(codes)), splat(params.offset));
  }
};

struct ExecutorchVectors : ExecutorchCodec {
  static constexpr StagedElements kStaged = StagedElements::kBytesLessZero;
  static constexpr Choices kStagedWidths = {2, 4, 8};
  using CodeMap = Unchanged;
  static constexpr Fitting kFitting = Fitting::kByGroup;
  using ExecutorchCodec::ExecutorchCodec;

  template <class Map = Unchanged>
  void unpack(int64_t col, int64_t count, uint8_t* codes, Map map = {}) const {
    with_order([&](auto bits, auto reorder) {
      unpack_stream<bits>(data + (col >> 3) * bits, count, codes,
                          [&](U8 stored) { return map(reorder(stored)); });
    });
  }

  F32 values(const uint8_t* codes, const Params& params) const {
    return (to_float(widen_u8(codes) - middle) - params.offset) * params.scale;
  }

  U8 codes_of(const FourVectors& x, const Encoder& encoder) const {
    return affine_codes(x, encoder, bits);
  }

  void pack(int64_t col, int64_t count, const uint8_t* codes) const {
    with_order([&](auto bits, auto reorder) {
      pack_stream<bits>(codes, count, data + (col >> 3) * bits, reorder);
    });
  }

 private:
  // Calls visit(bits, a map that is its own inverse).
  template <class Visit>
  void with_order(Visit visit) const {
    if (bits == 2) return visit(BitsTag<2>{}, Unchanged{});
    if (bits == 4) return visit(BitsTag<4>{}, SwappedNeighbours{});
    visit(BitsTag<8>{}, [flipped = flipped_bits()](U8 codes) { return codes ^ flipped; });
  }
};

struct Nf4Vectors : Nf4Codec {
  using CodeMap = Unchanged;
  static constexpr Fitting kFitting = Fitting::kByGroup;
  using Nf4Codec::Nf4Codec;

  void unpack(int64_t col, int64_t count, uint8_t* codes) const {
    unpack_stream<4>(data + (col >> 1), count, codes, SwappedNeighbours{});
  }

  static F32 values(const uint8_t* codes, const Params& params) {
    return look_up_floats(kLevels<Elements::kNf4>.of, widen_u8(codes)) * params.scale;
  }

  static U8 codes_of(const FourVectors& x, const Encoder& encoder) {
    return nearest_level_codes<Elements::kNf4>(x, encoder.multiplier);
  }

  void pack(int64_t col, int64_t count, const uint8_t* codes) const {
    pack_stream<4>(codes, count, data + (col >> 1), SwappedNeighbours{});
  }
};

}  // namespace

const ChunkCodec& chunk_codec(CodecTag<Nf4Codec> /*tag*/, const Matrix& matrix) {
  return group_chunks<Nf4Vectors>(matrix);
}

const ChunkCodec& chunk_codec(CodecTag<ExecutorchCodec> /*tag*/, const Matrix& matrix) {
  return group_chunks<ExecutorchVectors>(matrix);
}

const ChunkCodec& chunk_codec(CodecTag<IntCodec> /*tag*/, const Matrix& matrix) {
  if (has_sign_bits(matrix.format)) return group_chunks<SignVectors>(matrix);
  return group_chunks<IntVectors>(matrix);
}

const ChunkCodec& chunk_codec(CodecTag<FbgemmCodec> /*tag*/, const Matrix& matrix) {
  return group_chunks<FbgemmVectors>(matrix);
}

}  // namespace lowbit::LOWBIT_ISA
