// A piece of 16 weight rows with a lane for each row, whether or not they are prepacked.
#pragma once

#include "kernels/cpu/codecs/tiles.h"
#include "kernels/cpu/floats.h"

namespace lowbit::LOWBIT_ISA {

constexpr int64_t kPanelVectors = kPanelRows / kLanes;
constexpr int64_t kChunkSteps = kChunk / kStepCols;
constexpr int64_t kStepBytes = kStepQuads * kTileBytes;  // with a byte for each code

constexpr const char* kNotForTiles = "weights are not integer codes in groups of whole 32 columns";

// An "operand" is the unsigned byte that arithmetic uses for a code.
enum class Operands { kCodes, kSigns, kMx4 };

constexpr int kMx4Zero = 12;

LOWBIT_INLINE Operands operands_of(const Format& format) {
  if (format.scheme == Scheme::kMx4) return Operands::kMx4;
  return uses_mean_magnitude(format) ? Operands::kSigns : Operands::kCodes;
}

// The operand that stands for 0 if the format has no offsets, and is in the middle if it has.
LOWBIT_INLINE int middle_operand(const Format& format) {
  return format.scheme == Scheme::kMx4 ? kMx4Zero : 1 << (format.bits - 1);
}

template <Operands Kind>
LOWBIT_INLINE U8 to_operands(U8 codes) {
  static constexpr uint8_t kMx4Operands[16] = {12, 13, 14, 15, 16, 18, 20, 24,
                                               12, 11, 10, 9,  8,  6,  4,  0};
  if constexpr (Kind == Operands::kMx4) return look_up(kMx4Operands, codes);
  return Kind == Operands::kSigns ? codes + codes : codes;
}

// How a step's operands are read from tiles.
template <int Bits, Operands Kind = Operands::kCodes>
struct TileReader {
  static constexpr int kBits = Bits;
  static constexpr int64_t kBytes = Bits * kTileBytes;

  LOWBIT_INLINE static U8 read(const uint8_t* step, int quad, int64_t vector) {
    return to_operands<Kind>(U8(read_quad<Bits, U32>(step + vector * kVectorBytes, quad)));
  }
};

template <class Visit>
LOWBIT_INLINE void with_tile_reader(const Format& format, Visit visit) {
  if (operands_of(format) == Operands::kMx4) return visit(TileReader<4, Operands::kMx4>{});
  if (operands_of(format) == Operands::kSigns) return visit(TileReader<1, Operands::kSigns>{});
  with_bits(format.bits, [&]<int Bits>(BitsTag<Bits>) { visit(TileReader<Bits>{}); });
}

// A panel's columns [col, col + count), where `col` is a multiple of 128 and `count` at most
// kChunk.
struct Piece {
  int64_t panel;
  int64_t col;
  int64_t count;

  LOWBIT_INLINE int64_t steps() const { return ceil_div(count, kStepCols); }
};

LOWBIT_INLINE uint8_t* tiles_of(const Matrix& tiled, const Piece& piece) {
  return tiled.data.row(piece.panel) + piece.col / kStepCols * tiled.format.bits * kTileBytes;
}

// Both write kStepBytes for each step: 8-bit tiles. The first is for rows that are not prepacked.
void transpose_codes(const Matrix& matrix, const Piece& piece, uint8_t* bytes);
void stage_operands(const Matrix& matrix, const Piece& piece, uint8_t* bytes);

// Asks for the parameters of a piece of tiles, and for one of `parts` shares of all of any piece.
void prefetch_params(const Matrix& tiled, const Piece& piece);
void prefetch_piece(const Matrix& matrix, const Piece& piece, int64_t part, int64_t parts);

// Parameters as the format stores them, side by side. Whole vectors may be read.
struct RawParams {
  const uint8_t* scales;
  const uint8_t* offsets;
  int64_t count;
};

// The parameters of a piece's groups, 16 to a group.
class PieceParams {
 public:
  PieceParams(const Matrix& matrix, const Piece& piece);

  LOWBIT_INLINE const RawParams& raw() const { return raw_; }
  // For each step, where its group starts.
  LOWBIT_INLINE const uint8_t* starts() const { return starts_; }

 private:
  static_assert((kChunkSteps - 1) * kPanelRows <= UINT8_MAX);

  RawParams raw_;
  uint8_t starts_[kChunkSteps];
  uint8_t gathered_[2][kChunkSteps * kPanelRows * sizeof(float)];
};

// to[i * to_step] = the parameter of group first + i, for i in [0, count).
LOWBIT_INLINE void gather_params(const ParamRow& from, int64_t count, uint8_t* to, int64_t to_step,
                                 int64_t first) {
  const auto copy = [=, step = from.step, source = from.at(first)]<class T>(T /*size*/) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; ++i) {
      store(to + i * to_step * sizeof(T), load<T>(source + i * step));
    }
  };
  if (from.size == 1) copy(uint8_t{});
  if (from.size == 2) copy(uint16_t{});
  if (from.size == 4) copy(uint32_t{});
}

// Calls visit(i, scale, zero, bias) for each vector of parameters, such that
// value = fma(operand - zero, scale, bias). That is exact but for DeepSpeed's, whose own decoding
// rounds twice more.
template <class Visit>
LOWBIT_INLINE void for_each_affine(const Format& format, const RawParams& raw, Visit visit) {
  const uint8_t* scales = raw.scales;
  const uint8_t* offsets = raw.offsets;
  const auto each = [count = raw.count](auto at) {
#pragma GCC unroll 2
    for (int64_t i = 0; i < count; i += kLanes) at(i);
  };
  const F32 middle = splat(float(middle_operand(format)));
  if (format.scheme == Scheme::kMx4) {
    // Exponent 0 has no bits of its own in an f32.
    return each([&](int64_t i) {
      const I32 bits = greater(widen_u8(scales + i) << kFloatFractionBits, splat(0x400000));
      visit(i, F32(bits) * 0.5F, middle, F32{});
    });
  }
  with_float_type(format.scale_dtype, [&](auto type) {
    const auto floats = [&](const uint8_t* from, int64_t i) {
      return load_vector(type, from + i * size_of(type));
    };
    if (offsets == nullptr) {
      each([&](int64_t i) { visit(i, floats(scales, i), middle, F32{}); });
    } else if (format.scheme == Scheme::kInt) {
      each([&](int64_t i) { visit(i, floats(scales, i), to_float(widen_u8(offsets + i)), F32{}); });
    } else if (format.scheme == Scheme::kTorchao) {
      each([&](int64_t i) {
        visit(i, floats(scales, i), to_float(widen_i8(offsets + i)) + middle, F32{});
      });
    } else if (format.scheme == Scheme::kFbgemm) {
      each([&](int64_t i) { visit(i, floats(scales, i), F32{}, floats(offsets, i)); });
    } else {
      each([&](int64_t i) { visit(i, 1 / floats(scales, i), F32{}, floats(offsets, i)); });
    }
  });
}

// The same for integer kernels: value = (operand - middle) * scale + offset. A format without
// offsets leaves those alone.
void to_centred(const Format& format, const RawParams& raw, float* scales, float* offsets);

}  // namespace lowbit::LOWBIT_ISA
