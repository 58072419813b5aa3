// Bringing a slice of a panel into L1 with a lane for each row, from tiles or from the source.
#pragma once

#include "kernels/cpu/codecs/levels.h"
#include "kernels/cpu/codecs/tiles.h"
#include "kernels/cpu/simd/floats.h"
#include "kernels/formats/elements/element.h"

namespace lowbit::LOWBIT_ISA {

constexpr int64_t kPanelVectors = kPanelRows / kLanes;
constexpr int64_t kChunkSteps = kChunk / kStepCols;
constexpr int64_t kStagedStepBytes = kStepQuads * kTileBytes;  // with a byte for each code

constexpr const char* kNotForTiles =
    "weights are not integers or levels in groups of whole 32 columns";
constexpr const char* kNotPrepacked = "weights are not prepacked as tiles";

// From codes to the operands of elements/element.h.
template <Elements Type>
LOWBIT_INLINE U8 to_operands(U8 codes) {
  if constexpr (Type == Elements::kUniform) {
    return codes;
  } else if constexpr (Type == Elements::kSigns) {
    return codes + codes;
  } else {
    constexpr OperandRange kRange = operand_range(Type, 4, 0);
    static_assert(kRange.bits > 0);
    return LevelBytes<Type, kRange.zero>()(codes);
  }
}

// Reads a step's operands from tiles of `Bits` codes.
template <int Bits, Elements Type = Elements::kUniform>
struct TileReader {
  static constexpr int kCodeBits = Bits;
  static constexpr Elements kElements = Type;
  static constexpr int kOperandBits = operand_range(Type, Bits, 0).bits;
  static constexpr int64_t kBytes = Bits * kTileBytes;

  LOWBIT_INLINE static U8 read(const uint8_t* step, int quad, int64_t vector) {
    return to_operands<Type>(U8(read_quad<Bits, U32>(step + vector * kVectorBytes, quad)));
  }
};

// Levels that are not whole numbers have no operands, and are read as their codes.
template <class Visit>
LOWBIT_INLINE void with_tile_reader(const Format& format, Visit visit) {
  switch (format.elements) {
    case Elements::kUniform:
    case Elements::kNf4:
      return with_bits(format.bits, [&]<int Bits>(BitsTag<Bits>) { visit(TileReader<Bits>{}); });
    case Elements::kSigns:
      if constexpr (kHasWidth<1>) return visit(TileReader<1, Elements::kSigns>{});
      break;
    case Elements::kE2m1:
      if constexpr (kHasElements<Elements::kE2m1>) return visit(TileReader<4, Elements::kE2m1>{});
      break;
    case Elements::kIq4:
      if constexpr (kHasElements<Elements::kIq4>) return visit(TileReader<4, Elements::kIq4>{});
      break;
    case Elements::kE4m3:
    case Elements::kE4m3Fnuz:
    case Elements::kE5m2: break;
  }
  LOWBIT_UNREACHABLE();
}

// A panel's columns [col, col + count), where `col` is a multiple of 256 and `count` at most
// kChunk.
struct PanelSlice {
  int64_t panel;
  int64_t col;
  int64_t count;

  LOWBIT_INLINE int64_t steps() const { return ceil_div(count, kStepCols); }
};

// The panel blocks that a slice's columns lie in, which are the same in every panel.
class SliceShape {
 public:
  int64_t steps = 0;
  int64_t first_group = 0;  // of the first panel block
  int64_t blocks = 0;
  int64_t first_step_at = 0;  // in a panel's bytes
  // For each step: the bytes from the slice's first tile to its own.
  uint16_t step_offsets[kChunkSteps];
  // For each half of each step: its group, counted from first_group, times kPanelRows.
  uint16_t param_indices[2][kChunkSteps];

  // It has no columns until it is moved.
  LOWBIT_INLINE SliceShape(const Matrix& matrix, const PanelLayout& layout)
      : matrix_(matrix), layout_(layout) {
    place_steps(0);
  }

  LOWBIT_INLINE void move_to(int64_t col, int64_t count) {
    assert(count > 0 && count <= kChunk && col % kSubScaledBlockCols == 0);
    steps = ceil_div(count, kStepCols);
    first_group = group_at(matrix_, col);
    blocks = layout_.block_of(group_at(matrix_, col + count - 1) - first_group) + 1;
    first_step_at = layout_.step_at(col / kStepCols, first_group);
    // With any other size of group, every slice has its steps in the same places.
    if (matrix_.group_shift < 0 && matrix_.groups > 1) place_steps(col);
  }

 private:
  void place_steps(int64_t col);

  const Matrix& matrix_;
  const PanelLayout& layout_;
};

LOWBIT_INLINE uint8_t* tiles_of(const Matrix& tiled, int64_t panel, const SliceShape& shape) {
  assert(is_tiled(tiled));
  return tiled.data.row(panel) + shape.first_step_at;
}

// Both write 8-bit tiles, kStagedStepBytes for each step. The first gives the codes of rows that
// are not in tiles, and the second what with_tile_reader() would read from any, or FP8's codes.
void transpose_codes(const Matrix& matrix, const PanelSlice& slice, uint8_t* bytes);
void stage_operands(const Matrix& matrix, const PanelSlice& slice, const SliceShape& shape,
                    uint8_t* bytes);

// The same less a number, modulo 256.
void stage_operands_less(int less, const Matrix& matrix, const PanelSlice& slice,
                         const SliceShape& shape, uint8_t* bytes);

}  // namespace lowbit::LOWBIT_ISA
