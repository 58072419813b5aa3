// A ChunkCodec for any format whose groups run along a row, made from its vector codec.
//
// Chunks start at multiples of kChunk, and groups need not. A segment is the part of one group that
// lies in one chunk.
#pragma once

#include "kernels/cpu/codecs/chunk_codec.h"
#include "kernels/cpu/codecs/tiles.h"
#include "kernels/cpu/codecs/vector_codec.h"
#include "kernels/cpu/quantize/search.h"
#include "kernels/cpu/quantize/stats.h"
#include "kernels/formats/fit/quantize_group.h"
#include "kernels/formats/scheme_row.h"

namespace lowbit::LOWBIT_ISA {

// Calls visit(group, begin, end) for each segment of a chunk, counting columns from the chunk's
// start.
template <class Visit>
LOWBIT_INLINE void for_each_segment(int64_t group_cols, int64_t col, int64_t count, Visit visit) {
  int64_t group = 0;
  int64_t begin = 0;
  // Groups of 32 are common and short. With their length a constant, the visitor's loops unroll.
  if (group_cols == 32) {
    for (group = col >> 5; begin + 32 <= count; begin += 32) visit(group++, begin, begin + 32);
  } else if (col >= group_cols) {
    group = col / group_cols;
  }
  for (int64_t end = (group + 1) * group_cols - col; begin < count; end += group_cols) {
    visit(group++, begin, min(end, count));
    begin = end;
  }
}

// Most of GGUF's types. No chunk cuts one of their groups.
template <class Vectors>
concept HasShortKnownGroups = (Vectors::kFormat.group <= 32);

// The same, in less code where the codec knows its groups' length.
template <class Vectors, class Visit>
LOWBIT_INLINE void for_each_segment_of(const Matrix& matrix, int64_t col, int64_t count,
                                       Visit visit) {
  if constexpr (HasShortKnownGroups<Vectors>) {
    constexpr int64_t kCols = Vectors::kFormat.group;
    assert(col % kCols == 0 && count % kCols == 0);
    for (int64_t begin = 0, group = col / kCols; begin + kCols <= count; begin += kCols)
      visit(group++, begin, begin + kCols);
  } else {
    for_each_segment(matrix.group_cols, col, count, visit);
  }
}

template <class Vectors>
LOWBIT_FLATTEN __attribute__((noinline)) void unpack_codes(const Matrix& matrix, int64_t row,
                                                           int64_t col, int64_t count,
                                                           uint8_t* codes) {
  Vectors(matrix, row).unpack(col, count, codes);
}

template <VectorDecoder Vectors, Stores Mode>
LOWBIT_FLATTEN void decode_groups(const Matrix& matrix, int64_t row, int64_t col, int64_t count,
                                  float* out) {
  assert(col % 128 == 0 && count <= kChunk && col + count <= matrix.cols);
  const Vectors codec(matrix, row);
  alignas(kVectorBytes) uint8_t codes[kChunk + kSlack];
  if constexpr (std::is_same_v<typename Vectors::CodeMap, Unchanged>) {
    unpack_codes<Vectors>(matrix, row, col, count, codes);
  } else {
    codec.unpack(col, count, codes, typename Vectors::CodeMap());
  }
  for_each_segment_of<Vectors>(matrix, col, count, [&](int64_t group, int64_t begin, int64_t end) {
    const auto params = codec.params(group);
    fill_floats<Mode>(out, begin, end, count,
                      [&](int64_t i) { return codec.values(codes + i, params); });
  });
}

LOWBIT_INLINE F32 zero_point_values(const uint8_t* codes, const Params& params) {
  return (to_float(widen_u8(codes)) - params.offset) * params.scale;
}

template <class Vectors>
LOWBIT_FLATTEN __attribute__((noinline)) void pack_codes(const Matrix& matrix, int64_t row,
                                                         int64_t col, int64_t count,
                                                         const uint8_t* codes) {
  Vectors(matrix, row).pack(col, count, codes);
}

// Encoding takes longer chunks if need be, so that each lane can fit a group of 64 columns.
constexpr int64_t kEncodedChunk = max(kChunk, 64 * kLanes);

// The encoders of a chunk's segments.
struct Encoders {
  float multiplier[kEncodedChunk];
  float offset[kEncodedChunk];
  float zero[kEncodedChunk];

  LOWBIT_INLINE Encoder get(int64_t segment) const {
    return {true, multiplier[segment], offset[segment], zero[segment]};
  }
  LOWBIT_INLINE bool set(int64_t segment, const Encoder& encoder) {
    multiplier[segment] = encoder.multiplier;
    offset[segment] = encoder.offset;
    zero[segment] = encoder.zero;
    return encoder.valid;
  }
};

// All of a chunk's groups are fitted before any is encoded. Fitting is a long chain of dependent
// instructions, and this lets the chains of neighbouring groups overlap.
template <VectorEncoder Vectors>
class RowEncoder {
 public:
  LOWBIT_INLINE RowEncoder(const QuantizeProblem& p, int64_t row)
      : p_(p), row_(row), codec_(p.out, row) {}

  LOWBIT_INLINE bool encode() {
    const Vectors codec = codec_;
    const int64_t group_cols = p_.out.group_cols;
    const int64_t size = size_of(p_.x.dtype);
    // A group is read twice: to fit it, and then from cache to encode it. Memory is idle the second
    // time, so the next group is prefetched then.
    const int64_t lookahead = clamp(group_cols, 2 * kChunk, 32 * kChunk) * size;
    alignas(kVectorBytes) uint8_t codes[kEncodedChunk + 2 * kSlack];
    codec.clear_padding();
    for (int64_t col = 0, count = 0; col < p_.out.cols; col += count) {
      count = min(kEncodedChunk, p_.out.cols - col);
      // A short last group is a chunk of its own, so that the others can be read where they lie.
      if (fits_by_lanes() && count > group_cols) count &= ~(group_cols - 1);
      const float* x = load_chunk(col, count);
      if (!fit_chunk(x, col, count)) return false;
      const Lookahead ahead = {p_.x.at(row_, col), lookahead, size};
      if (!encode_sixteens(x, count, ahead, codes)) {
        int64_t segment = 0;
        for_each_segment_of<Vectors>(
            p_.out, col, count, [&](int64_t /*group*/, int64_t begin, int64_t end) {
              const Encoder encoder = encoders_.get(segment++);
              fill_codes(codes, begin, end, ahead, [&](int64_t i, int64_t distinct) {
                return codec.codes_of(FourVectors(x + i, distinct), encoder);
              });
            });
      }
      store(codes + count, U8{});
      pack_codes<Vectors>(p_.out, row_, col, count, codes);
    }
    return true;
  }

 private:
  static constexpr bool kAlwaysSearches = Vectors::kFitting == Fitting::kBySearch;
  // Its groups may be 16 columns, and it can give each vector a multiplier of its own.
  static constexpr bool kHasSixteens = requires(const FourVectors& x) {
    Vectors::codes_of_scaled(x);
  };

  LOWBIT_INLINE bool fits_by_lanes() const {
    const int64_t cols = p_.out.group_cols;
    return (cols == 32 || cols == 64 || (kHasSixteens && cols == 16)) &&
           !has_sign_bits(p_.out.format) && !is_searched(p_.out.format, p_.options);
  }

  // Several groups at a time, since one would not fill four vectors. False if it does not apply.
  LOWBIT_INLINE bool encode_sixteens(const float* x, int64_t count, const Lookahead& ahead,
                                     uint8_t* codes) const {
    if constexpr (kHasSixteens) {
      if (p_.out.group_cols != 16) return false;
      int lost = 0;
      for (int64_t segment = 0; segment < count / 16; ++segment)
        lost |= int(encoders_.multiplier[segment] == 0);
      if (lost != 0) return false;
      fill_codes(codes, 0, count, ahead, [&](int64_t i, int64_t distinct) {
        FourVectors scaled(x + i, distinct);
        for (int64_t v = 0; v < 4; ++v)
          scaled.vectors[v] *= encoders_.multiplier[(i + v % distinct * kLanes) >> 4];
        return Vectors::codes_of_scaled(scaled);
      });
    }
    return kHasSixteens;
  }

  // A segment's last vector may start anywhere, and must not run past the caller's row.
  LOWBIT_INLINE const float* load_chunk(int64_t col, int64_t count) {
    if (p_.out.group_cols % kLanes == 0 || p_.out.groups == 1) {
      return floats_of(p_.x, row_, col, count, buffer_);
    }
    store(buffer_ + count, F32{});
    widen_floats(p_.x.dtype, p_.x.at(row_, col), count, buffer_);
    return buffer_;
  }

  LOWBIT_INLINE bool fit_chunk(const float* x, int64_t col, int64_t count) {
    const int64_t group_cols = p_.out.group_cols;
    bool valid = true;
    int64_t segment = 0;
    if constexpr (!kAlwaysSearches) {
      if (fits_by_lanes()) segment = fit_by_lanes(x, col, count, valid);
    }
    int64_t group = group_at(p_.out, col) + segment;
    for (; group * group_cols < col + count; ++group) {
      if (group * group_cols >= col) latest_ = fit(group, x, col, count);
      if (!encoders_.set(segment++, latest_)) return false;
    }
    return valid;
  }

  LOWBIT_INLINE Encoder fit(int64_t group, const float* x, int64_t col, int64_t count) const {
    if constexpr (!kAlwaysSearches) {
      if (!p_.options.searches) return fit(group, stats_of_group(group, x, col, count));
    }
    return fit_by_vector_search(p_, row_, group);
  }

  LOWBIT_INLINE Encoder fit(int64_t group, GroupStats stats) const {
    if (needs_first_peak(p_.out.format, stats)) {
      stats.negative_peak_comes_first =
          starts_with_negative_peak(p_.x, row_, group * p_.out.group_cols, stats.peak());
    }
    return codec_.fit(group, stats, p_.options);
  }

  LOWBIT_INLINE GroupStats stats_of_group(int64_t group, const float* x, int64_t col,
                                          int64_t count) const {
    const int64_t left = group * p_.out.group_cols;
    const int64_t right = min(left + p_.out.group_cols, p_.out.cols);
    GroupStats stats = right <= col + count ? stats_of(x + (left - col), right - left)
                                            : stats_of(p_.x, row_, left, right);
    if (needs_mean_magnitude(p_.out.format, stats)) {
      stats.mean_magnitude = mean_magnitude_of(p_.x, row_, left, right, stats.peak());
    }
    return stats;
  }

  // Fits the chunk's groups a vector at a time, if they fill one, and gives how many. The last
  // vector may overlap the one before.
  LOWBIT_INLINE int64_t fit_by_lanes(const float* x, int64_t col, int64_t count, bool& valid) {
    const Vectors codec = codec_;
    const int shift = p_.out.group_shift;
    int64_t segment = 0;
    const int64_t whole = count >> shift;
    for (; segment < whole && whole >= kLanes; segment += kLanes) {
      segment = min(segment, whole - kLanes);
      const LaneStats stats = lane_stats_of(x + (segment << shift), p_.out.group_cols);
      if (!stats.finite) break;
      const int64_t group = (col >> shift) + segment;
      if constexpr (Vectors::kFitting == Fitting::kByLanes) {
        if (p_.out.format.fit != Fit::kSignedPeak || !any(-stats.low == stats.high)) {
          const LaneEncoders lanes = codec.fit_lanes(group, stats, p_.options);
          store(encoders_.multiplier + segment, lanes.multiplier);
          store(encoders_.offset + segment, lanes.offset);
          store(encoders_.zero + segment, lanes.zero);
          valid = valid && lanes.valid;
          continue;
        }
      }
#pragma GCC unroll 1
      for (int64_t i = 0; i < kLanes; ++i) {
        valid = encoders_.set(segment + i, fit(group + i, stats.of(i))) && valid;
      }
    }
    return segment;
  }

  const QuantizeProblem& p_;
  const int64_t row_;
  const Vectors codec_;
  Encoder latest_ = {};  // of the group that may go on into the next chunk
  Encoders encoders_;
  alignas(kVectorBytes) float buffer_[kEncodedChunk + kSlack];
};

template <class Vectors>
LOWBIT_FLATTEN bool encode_groups(const QuantizeProblem& p, int64_t row) {
  return RowEncoder<Vectors>(p, row).encode();
}

// ExecuTorch's values are less a middle code, and then less a float. Staged, those are one number.
template <class Vectors>
constexpr bool kSubtractsTwice = requires(const Vectors& codec) {
  codec.middle;
};

// A codec has a stager if it names its kStaged elements, which are the bytes that values() takes,
// and the kStagedWidths that its codes may have.
template <class Vectors>
LOWBIT_FLATTEN void stage_rows(const RowsToStage& rows, const StagedRows& staged) {
  const auto unpack = [col = rows.col, cols = rows.cols](const Vectors& codec, uint8_t* to) {
    if constexpr (std::is_same_v<typename Vectors::CodeMap, Unchanged>) {
      codec.unpack(col, cols, to);
    } else {
      codec.unpack(col, cols, to, typename Vectors::CodeMap());
    }
  };
  with_bits(rows.table->format.bits, [&]<int Bits>(BitsTag<Bits>) {
    if constexpr (Vectors::kStagedWidths.has(Bits))
      stage_elements<Vectors>(rows, staged, Bits, unpack);
  });
  stage_params<Vectors>(rows, staged.params, [](const Vectors& codec, int64_t group, float weight) {
    Params params = codec.params(group);
    params.scale *= weight;
    if constexpr (Vectors::kStaged == StagedElements::kBytesPlusBias) params.offset *= weight;
    if constexpr (kSubtractsTwice<Vectors>) params.offset += float(codec.middle);
    return params;
  });
}

template <class Vectors>
constexpr RowStager stager_of() {
  if constexpr (requires { Vectors::kStaged; })
    return {stage_rows<Vectors>, Vectors::kStaged, !kSubtractsTwice<Vectors>};
  return {};
}

template <class Vectors>
constexpr ChunkCodec kRowChunks = {decode_groups<Vectors, Stores::kCached>,
                                   decode_groups<Vectors, Stores::kStreamed>,
                                   encode_groups<Vectors>,
                                   unpack_codes<Vectors>,
                                   pack_codes<Vectors>,
                                   stager_of<Vectors>()};

// Tiles are never written. Gathering a row from them is too slow for streamed stores to help.
template <class Vectors>
constexpr ChunkCodec kTileChunks = {decode_groups<TiledVectors<Vectors>, Stores::kCached>,
                                    decode_groups<TiledVectors<Vectors>, Stores::kCached>, nullptr,
                                    unpack_codes<TiledVectors<Vectors>>};

template <class Vectors>
LOWBIT_INLINE const ChunkCodec& group_chunks(const Matrix& matrix) {
  return is_tiled(matrix) ? kTileChunks<Vectors> : kRowChunks<Vectors>;
}

}  // namespace lowbit::LOWBIT_ISA
