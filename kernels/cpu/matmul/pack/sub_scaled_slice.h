// A panel slice of a format with sub-scales, which stay integers.
#pragma once

#include "kernels/cpu/matmul/int8_microkernel.h"

namespace lowbit::LOWBIT_DOT {

using namespace LOWBIT_ISA;

// One block's parameters. Each array has the panel's vectors last. Factors::factor_of() puts a
// vector of sub-scales in the form that its microkernel takes.
template <class Factors, int Groups, Offsets Minimums>
struct SubScaledBlock {
  static constexpr bool kHasMinimums = Minimums != Offsets::kNone;

  I32 factors[Groups][kPanelVectors];
  // A lane has those of two neighbouring groups.
  I16 minimums[kHasMinimums ? Groups / 2 : 1][kPanelVectors];
  F32 outer_scale[kPanelVectors];
  F32 outer_minimum[kPanelVectors];

  // From the header that lies that many bytes after the first.
  LOWBIT_INLINE void read(const RawParams raw, int64_t header) {
    assert(raw.count == Groups * kPanelRows);
    for (int64_t v = 0; v < kPanelVectors; ++v) read_vector(raw, header, v);
  }

 private:
  LOWBIT_INLINE void read_vector(const RawParams& raw, int64_t header, int64_t v) {
    const uint8_t* outer = raw.outer + header + v * kLanes * sizeof(uint16_t);
    const uint8_t* scales = raw.scales + header + v * kLanes;
    const uint8_t* offsets = raw.offsets + header + v * kLanes;
    const auto two_groups = [](const uint8_t* bytes) {
      return U32(widen_u8(bytes) | widen_u8(bytes + kPanelRows) << 16);
    };
    outer_scale[v] = widen_f16(outer);
    if constexpr (kHasMinimums) outer_minimum[v] = widen_f16(outer + kPanelF16Bytes);
    LOWBIT_UNROLL
    for (int j = 0; j < Groups; j += 2) {
      const uint8_t* own = scales + j * kPanelRows;
      if constexpr (Minimums == Offsets::kNibbleMinimum) {
        const U32 both = two_groups(own);
        factors[j][v] = Factors::factor_of(I32(both & 15));
        factors[j + 1][v] = Factors::factor_of(I32(both >> 16 & 15));
        minimums[j / 2][v] = I16(U16(both) >> 4);
      } else {
        factors[j][v] = Factors::factor_of(widen_i8(own));
        factors[j + 1][v] = Factors::factor_of(widen_i8(own + kPanelRows));
      }
      if constexpr (Minimums == Offsets::kSubMinimum)
        minimums[j / 2][v] = I16(two_groups(offsets + j * kPanelRows));
    }
  }
};

template <class Factors, int Groups, Offsets Minimums>
struct SubScaledSlice {
  using Block = SubScaledBlock<Factors, Groups, Minimums>;
  static constexpr int kGroups = Groups;
  static constexpr bool kHasMinimums = Block::kHasMinimums;
  static constexpr int64_t kBlocks = kChunk / kSubScaledBlockCols;

  const uint8_t* tiles;
  Block blocks[kBlocks];

  LOWBIT_INLINE static int64_t most_cols(const Format& /*format*/) { return kChunk; }

  struct Reader {
    LOWBIT_INLINE explicit Reader(const Format& /*format*/) {}

    __attribute__((noinline)) static void read(const RawParams& raw, SubScaledSlice& slice) {
      assert(raw.blocks <= kBlocks);
#pragma GCC unroll 1
      for (int64_t i = 0; i < raw.blocks; ++i) slice.blocks[i].read(raw, i * raw.stride);
    }
  };
};

}  // namespace lowbit::LOWBIT_DOT
