// What the int8 microkernels that have a lane for each weight row are given, and how they are
// listed.
#pragma once

#include "kernels/cpu/matmul/pack/int8_activations.h"

namespace lowbit::LOWBIT_ISA {

// With 16 lanes, three panels are staged at once, and they must still leave room on a small stack.
constexpr int64_t kStagedCols = kLanes == 16 ? kChunk / 2 : kChunk;
constexpr int64_t kMostInt8Mr = 8;

// A panel slice that is ready to multiply: its tiles, and its parameters as its microkernel wants
// them. A Reader is made once for a call, and converts those.
template <class Slice>
concept Int8Slice = requires(Slice slice, const Format& format, const RawParams& raw) {
  { slice.tiles } -> std::convertible_to<const uint8_t*>;
  { Slice::most_cols(format) } -> std::same_as<int64_t>;
  {typename Slice::Reader(format).read(raw, slice)};
};

// For kernels that scale every step, or every wide group, by a float.
struct GroupSlice {
  const uint8_t* tiles;
  bool has_offsets;
  // SliceShape::param_indices says where a step's are.
  alignas(kVectorBytes) float scales[kChunkSteps * kPanelRows];
  alignas(kVectorBytes) float offsets[kChunkSteps * kPanelRows];

  LOWBIT_INLINE static int64_t most_cols(const Format& format) {
    return has_half_steps(format) ? kChunk / 2 : kChunk;
  }

  struct Reader : Centring {
    LOWBIT_INLINE explicit Reader(const Format& format) : Centring(format) {}

    LOWBIT_INLINE void read(const RawParams& raw, GroupSlice& slice) const {
      convert(raw, slice.scales, slice.offsets);
      slice.has_offsets = has_offsets();
    }
  };
};

// During step i, a microkernel prefetches `stride` bytes, from `distance + i * stride` after its
// slice's first tile. One whose tiles are staged does not.
struct Ahead {
  int64_t distance;
  int32_t stride;
  Prefetching order;
};

// Adds the product of some rows of x and one or more slices to sums that are kNc apart. `x` is the
// first bundle of those rows, from the slices' first column.
template <Int8Slice Slice>
using Microkernel = void (*)(const Slice* slices, const SliceShape& shape, const uint8_t* x,
                             Ahead ahead, float* out);

// For one row of x, and kStreams panels that has_bare_f16_scales(): gives their sums over all
// steps.
using AllStepsKernel = void (*)(const uint8_t* const* panels, const PanelLayout& layout,
                                int64_t steps, const uint8_t* x, Ahead ahead, float* out);

// Whether each step has an f16 scale and no other parameter, as most GGUF types and intN do.
LOWBIT_INLINE bool has_bare_f16_scales(const Matrix& weights) {
  const Format& format = weights.format;
  return weights.group_cols == kStepCols && format.scales == Scales::kFloat &&
         format.scale_dtype == DType::kF16 && format.offsets == Offsets::kNone;
}

// The rows of x whose steps are interleaved.
constexpr int64_t kBundleRows = 4;
static_assert(kMrMultiple % kBundleRows == 0);

// The workspace has x in the order that the microkernels read it, which makes it one stream:
//
//   chunk 0: | bundle 0: step 0 of rows 0 to 3, step 1 of rows 0 to 3, ... | bundle 1 | ...
//   chunk 1: | bundle 0 | ...
struct PackedX {
  int64_t start;  // in the workspace
  int64_t bundles;
  int64_t chunk_bytes;  // of one bundle

  LOWBIT_INLINE PackedX(const MatmulProblem& p, int64_t chunk_bytes)
      : start(row_factor_bytes(p)),
        bundles(ceil_div(p.m(), kBundleRows)),
        chunk_bytes(chunk_bytes) {}

  // Of the bundle that has row m.
  LOWBIT_INLINE int64_t at(uint64_t m, uint64_t col) const {
    return int64_t(start + (col / kChunk * bundles + m / kBundleRows) * chunk_bytes +
                   col % kChunk * chunk_bytes / kChunk);
  }
  LOWBIT_INLINE int64_t bytes(const MatmulProblem& p) const {
    return ceil_div(p.k(), kChunk) * bundles * chunk_bytes;
  }
};

// One format's microkernels.
template <Int8Slice Slice>
struct Microkernels {
  int64_t mr = 0;
  Microkernel<Slice> for_rows[kMostInt8Mr + 1] = {};  // null between a bundle and mr
  Microkernel<Slice> for_streams = nullptr;           // one row of x, and kStreams slices
  AllStepsKernel for_all_steps = nullptr;             // in place of that, if it is not null

  // make(std::integral_constant of the rows) gives each.
  template <int64_t Mr, class Make>
  LOWBIT_INLINE void fill(Make make) {
    static_assert(Mr <= kMostInt8Mr && (Mr < kBundleRows || Mr % kBundleRows == 0));
    if constexpr (Mr > 1) fill<min(Mr - 1, kBundleRows)>(make);
    for_rows[Mr] = make(std::integral_constant<int64_t, Mr>{});
    mr = Mr;
  }

  // How many of the rows that are left the next call takes.
  LOWBIT_INLINE int64_t next_rows(int64_t left) const {
    return left >= mr ? mr : min(left, kBundleRows);
  }
  LOWBIT_INLINE int64_t calls_for(int64_t rows) const {
    return rows / mr + ceil_div(rows % mr, kBundleRows);
  }
};

}  // namespace lowbit::LOWBIT_ISA
