// Decoding and encoding for every format whose groups run along a row.
//
// A format supplies a `Vectors` type: its scalar codec, with these added.
//
//   unpack(col, count, codes)    a chunk's codes, a byte each; it may write kSlack more
//   values(codes, params)        kLanes values
//   codes_of(x, encoder)         kLanes codes; they are saturated to a byte afterwards
//   pack(col, count, codes)      stores a chunk's codes
//
// Chunks are cut where packing needs it, and groups fall where they may. A "piece" is the part of
// one group that lies in one chunk.
#pragma once

#include "kernels/cpu/codecs/chunk_codec.h"
#include "kernels/cpu/stats.h"

namespace lowbit::LOWBIT_ISA {

// Calls visit(group, begin, end) for each piece of a chunk, counting columns from the chunk's
// start.
template <class Visit>
LOWBIT_INLINE void for_each_piece(int64_t group_cols, int64_t col, int64_t count, Visit visit) {
  int64_t group = col < group_cols ? 0 : col / group_cols;
  int64_t end = (group + 1) * group_cols - col;
  for (int64_t begin = 0; begin < count; begin = end, end += group_cols, ++group) {
    visit(group, begin, min(end, count));
  }
}

template <class Vectors>
void decode_groups(const Matrix& matrix, int64_t row, int64_t col, int64_t count, float* out) {
  const Vectors codec(matrix, row);
  alignas(kVectorBytes) uint8_t codes[kChunk + kSlack];
  codec.unpack(col, count, codes);
  for_each_piece(matrix.group_cols, col, count, [&](int64_t group, int64_t begin, int64_t end) {
    const Params params = codec.params(group);
    fill_floats(out, begin, end, count, [&](int64_t i) { return codec.values(codes + i, params); });
  });
}

LOWBIT_INLINE F32 zero_point_values(const uint8_t* codes, const Params& params) {
  return (to_float(widen_u8(codes)) - params.offset) * params.scale;
}

// Sets codes[i...] = codes_at(i) over [begin, end), and up to a vector further.
template <class CodesAt>
LOWBIT_INLINE void fill_codes(uint8_t* codes, int64_t begin, int64_t end, CodesAt codes_at) {
  int64_t i = begin;
  for (; i + 4 * kLanes <= end; i += 4 * kLanes) {
    narrow_to_u8(codes + i, codes_at(i), codes_at(i + kLanes), codes_at(i + 2 * kLanes),
                 codes_at(i + 3 * kLanes));
  }
  for (; i < end; i += kLanes) narrow_to_u8(codes + i, codes_at(i));
}

// encode_affine for a vector. Saturating to a byte does the clamp from below.
LOWBIT_INLINE I32 affine_codes(F32 x, const Encoder& encoder, int bits) {
  const F32 steps = (x - encoder.offset) * encoder.multiplier;
  return round_to_int(lesser(steps, splat(largest_code(bits) - encoder.zero))) +
         int32_t(encoder.zero);
}

// All of a chunk's groups are fitted before any is encoded. Fitting is a long chain of scalar
// steps, and this lets the chains of neighbouring groups overlap.
template <class Vectors>
bool encode_groups(const QuantizeProblem& p, int64_t row) {
  const Vectors codec(p.out, row);
  const int64_t cols = p.out.cols;
  const int64_t group_cols = p.out.group_cols;
  // A piece's last vector may start anywhere, and must not run past the caller's row.
  const bool pieces_are_aligned = group_cols % kLanes == 0 || p.out.groups == 1;
  // A long group is read twice, and the second time from cache: that is when to fetch the next.
  const int64_t lookahead = clamp(group_cols, kChunk, 32 * kChunk) * size_of(p.x.dtype);

  alignas(kVectorBytes) float buffer[kChunk + kSlack];
  alignas(kVectorBytes) uint8_t codes[kChunk + 2 * kSlack];
  Encoder encoders[kChunk];
  Encoder latest = {};
  codec.clear_padding();
  for (int64_t col = 0; col < cols; col += kChunk) {
    const int64_t count = min(kChunk, cols - col);
    const float* x = buffer;
    if (pieces_are_aligned) {
      x = floats_of(p.x, row, col, count, buffer);
    } else {
      store(buffer + count, F32{});
      widen_floats(p.x.dtype, p.x.at(row, col), count, buffer);
    }

    bool valid = true;
    Encoder* encoder = encoders;
    for_each_piece(group_cols, col, count, [&](int64_t group, int64_t begin, int64_t end) {
      const int64_t left = group * group_cols;
      if (left >= col) {
        const int64_t right = min(left + group_cols, cols);
        GroupStats stats = right <= col + count ? stats_of(x + begin, end - begin)
                                                : stats_of(p.x, row, left, right);
        if (needs_mean_magnitude(p.out.format, stats)) {
          stats.mean_magnitude = mean_magnitude_of(p.x, row, left, right, stats.peak());
        }
        latest = codec.fit(group, stats, p.options);
        valid = valid && latest.valid;
      }
      *encoder++ = latest;
    });
    if (!valid) return false;

    prefetch(p.x.at(row, col), lookahead, count * size_of(p.x.dtype));
    encoder = encoders;
    for_each_piece(group_cols, col, count, [&](int64_t /*group*/, int64_t begin, int64_t end) {
      const Encoder piece = *encoder++;
      fill_codes(codes, begin, end,
                 [&](int64_t i) { return codec.codes_of(load<F32>(x + i), piece); });
    });
    store(codes + count, U8{});
    codec.pack(col, count, codes);
  }
  return true;
}

template <class Vectors>
constexpr ChunkCodec kGroupChunks = {decode_groups<Vectors>, encode_groups<Vectors>};

}  // namespace lowbit::LOWBIT_ISA
