#include "kernels/cpu/panels.h"

#include "kernels/cpu/codecs/chunk_codec.h"

namespace lowbit::LOWBIT_ISA {
namespace {

LOWBIT_INLINE int64_t row_of(const Matrix& matrix, const Piece& piece, int64_t lane) {
  return min(piece.panel * kPanelRows + lane, matrix.rows - 1);
}

template <Operands Kind>
void map_in_place(uint8_t* bytes, int64_t count) {
  for (int64_t i = 0; i < count; i += kVectorBytes) {
    store(bytes + i, to_operands<Kind>(load<U8>(bytes + i)));
  }
}

template <class Reader>
void unpack_tiles(const uint8_t* tiles, int64_t steps, uint8_t* bytes) {
  for (int64_t step = 0; step < steps; ++step, tiles += Reader::kBytes, bytes += kStepBytes) {
    for (int64_t v = 0; v < kPanelVectors; ++v) {
      U8 quads[kStepQuads];
      LOWBIT_UNROLL
      for (int quad = 0; quad < kStepQuads; ++quad) quads[quad] = Reader::read(tiles, quad, v);
      LOWBIT_UNROLL
      for (int quad = 0; quad < kStepQuads; ++quad) {
        store(bytes + quad * kTileBytes + v * kVectorBytes, quads[quad]);
      }
    }
  }
}

}  // namespace

void unpack_tiled_row(const uint8_t* lane, int bits, int64_t col, int64_t count, uint8_t* codes) {
  with_bits(bits, [&]<int Bits>(BitsTag<Bits>) {
    for (int64_t i = 0; i < count; i += kStepCols) {
      const uint8_t* step = lane + (col + i) / kStepCols * Bits * kTileBytes;
      uint32_t quads[kStepQuads];
      LOWBIT_UNROLL
      for (int quad = 0; quad < kStepQuads; ++quad) {
        quads[quad] = read_quad<Bits, uint32_t>(step, quad);
      }
      std::memcpy(codes + i, quads, sizeof quads);
    }
  });
}

void transpose_codes(const Matrix& matrix, const Piece& piece, uint8_t* bytes) {
  const auto unpack = chunk_codec(matrix).unpack;
  const int64_t padded = piece.steps() * kStepCols;
  alignas(kVectorBytes) uint8_t rows[kLanes][kChunk + kSlack];
  for (int64_t v = 0; v < kPanelVectors; ++v) {
    for (int64_t lane = 0; lane < kLanes; ++lane) {
      unpack(matrix, row_of(matrix, piece, v * kLanes + lane), piece.col, piece.count, rows[lane]);
      if (piece.count < padded) std::memset(rows[lane] + piece.count, 0, padded - piece.count);
    }
    for (int64_t quad = 0; quad < padded / kQuadCols; quad += 4) {
      U32 quads[4];
      load_transposed(rows[0] + quad * kQuadCols, sizeof rows[0], quads);
      for (int64_t i = 0; i < 4; ++i) {
        store(bytes + (quad + i) * kTileBytes + v * kVectorBytes, quads[i]);
      }
    }
  }
}

void stage_operands(const Matrix& matrix, const Piece& piece, uint8_t* bytes) {
  if (matrix.layout == Layout::kTiles) {
    return with_tile_reader(matrix.format, [&]<class Reader>(Reader /*tag*/) {
      unpack_tiles<Reader>(tiles_of(matrix, piece), piece.steps(), bytes);
    });
  }
  transpose_codes(matrix, piece, bytes);
  const Operands kind = operands_of(matrix.format);
  if (kind == Operands::kMx4) map_in_place<Operands::kMx4>(bytes, piece.steps() * kStepBytes);
  if (kind == Operands::kSigns) map_in_place<Operands::kSigns>(bytes, piece.steps() * kStepBytes);
}

void prefetch_params(const Matrix& tiled, const Piece& piece) {
  const int64_t group = group_at(tiled, piece.col);
  const int64_t groups = group_at(tiled, piece.col + piece.count - 1) + 1 - group;
  const auto [scales, offsets] = param_rows(tiled, piece.panel * kPanelRows);
  prefetch(scales.at(group), 0, groups * scales.step);
  prefetch(offsets.at(group), 0, groups * offsets.step);
}

void prefetch_piece(const Matrix& matrix, const Piece& piece, int64_t part, int64_t parts) {
  const int64_t row_bytes = piece.count * matrix.format.bits / 8;
  const int64_t first = uint32_t(part * kPanelRows) / uint32_t(parts);
  const int64_t last = uint32_t((part + 1) * kPanelRows) / uint32_t(parts);
  if (matrix.layout == Layout::kTiles) {
    prefetch(tiles_of(matrix, piece), first * row_bytes, (last - first) * row_bytes);
    if (part == 0) prefetch_params(matrix, piece);
    return;
  }
  const int64_t group = group_at(matrix, piece.col);
  const int64_t start =
      piece.col * matrix.format.bits / 8 + (matrix.layout == Layout::kMx4 ? group : 0);
  for (int64_t lane = first; lane < last; ++lane) {
    const int64_t row = row_of(matrix, piece, lane);
    prefetch(matrix.data.row(row), start, row_bytes + kCacheLine);
    const auto [scales, offsets] = param_rows(matrix, row);
    prefetch(scales.at(group), 0);
    prefetch(offsets.at(group), 0, offsets.size);
  }
}

PieceParams::PieceParams(const Matrix& matrix, const Piece& piece) {
  const int64_t steps = piece.steps();
  const int64_t first = group_at(matrix, piece.col);
  int64_t groups = steps;
  if (matrix.group_cols == kStepCols) {
    for (int64_t step = 0; step < kChunkSteps; ++step) starts_[step] = uint8_t(step * kPanelRows);
  } else {
    groups = 1;
    for (int64_t step = 0; step < steps; ++step) {
      if (piece.col + step * kStepCols >= (first + groups) * matrix.group_cols) ++groups;
      starts_[step] = uint8_t((groups - 1) * kPanelRows);
    }
  }
  if (matrix.layout == Layout::kTiles) {
    const ParamRows params = param_rows(matrix, piece.panel * kPanelRows);
    raw_ = {params.scales.at(first), params.offsets.at(first), groups * kPanelRows};
    return;
  }
  for (int64_t lane = 0; lane < kPanelRows; ++lane) {
    const auto [scales, offsets] = param_rows(matrix, row_of(matrix, piece, lane));
    gather_params(scales, groups, gathered_[0] + lane * scales.size, kPanelRows, first);
    gather_params(offsets, groups, gathered_[1] + lane * offsets.size, kPanelRows, first);
  }
  raw_ = {gathered_[0], offset_size(matrix.format) > 0 ? gathered_[1] : nullptr,
          groups * kPanelRows};
}

void to_centred(const Format& format, const RawParams& raw, float* scales, float* offsets) {
  const auto middle = float(middle_operand(format));
  const bool has_offsets = raw.offsets != nullptr;
  for_each_affine(format, raw, [=](int64_t i, F32 scale, F32 zero, F32 bias) {
    store(scales + i, scale);
    if (has_offsets) store(offsets + i, fma(middle - zero, scale, bias));
  });
}

}  // namespace lowbit::LOWBIT_ISA
