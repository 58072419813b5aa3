// From a family of int8 microkernels to its two kernels: one that reads prepacked tiles where they
// lie, and one that stages them. This is compiled for each dot product.
#pragma once

#include "kernels/cpu/matmul/int8_slices.h"
#include "kernels/cpu/matmul/pack/int8_steps.h"

namespace lowbit::LOWBIT_DOT {

// How a microkernel reads operands: from tiles through a TileReader, or else from staged bytes.
template <class Reader, bool Flips, Cache Level>
struct FromTiles {
  static constexpr bool kIsStaged = false;

  LOWBIT_INLINE static int64_t step_offset(const SliceShape& shape, int64_t step) {
    return shape.step_offsets[step];
  }
  // At most one line more than a step has, for its share of the headers.
  LOWBIT_INLINE static void prefetch_for(const uint8_t* tiles, const Ahead& ahead, int64_t step) {
    constexpr int64_t kMost = Reader::kBytes + kCacheLine;
    constexpr int64_t kAlways = round_up(kMost / 4, kCacheLine);
    const int64_t first = ahead.distance + step * ahead.stride;
    if (is_across_pages(ahead.order)) return prefetch_across_pages(tiles, first, ahead.stride);
    if constexpr (Level == Cache::kL1) {
      if (ahead.order != Prefetching::kByItself) prefetch(tiles, first, kMost);
    } else {
      prefetch<Level>(tiles, first, kAlways);
      if (ahead.stride > kAlways) prefetch<Level>(tiles, first + kAlways, kMost - kAlways);
    }
  }
  LOWBIT_INLINE static U8 read(const uint8_t* step, int quad, int64_t vector) {
    return Reader::read(step, quad, vector) ^ (Flips ? 128 : 0);
  }
};

struct FromStaged {
  static constexpr bool kIsStaged = true;

  LOWBIT_INLINE static int64_t step_offset(const SliceShape& /*shape*/, int64_t step) {
    return step * kStagedStepBytes;
  }
  LOWBIT_INLINE static void prefetch_for(const uint8_t* /*tiles*/, const Ahead& /*ahead*/,
                                         int64_t /*step*/) {}
  LOWBIT_INLINE static U8 read(const uint8_t* step, int quad, int64_t vector) {
    return TileReader<8>::read(step, quad, vector);
  }
};

// One step of some panels, as a dot product reads it. Making one does that step's prefetching.
template <class Source, int64_t Panels>
struct StepOperands {
  const uint8_t* tiles[Panels];
  int first_quad = 0;

  template <Int8Slice Slice>
  LOWBIT_INLINE StepOperands(const Slice* slices, const SliceShape& shape, Ahead ahead,
                             int64_t step) {
    LOWBIT_UNROLL
    for (int64_t i = 0; i < Panels; ++i) {
      Source::prefetch_for(slices[i].tiles, ahead, step);
      tiles[i] = slices[i].tiles + Source::step_offset(shape, step);
    }
  }

  // The step lies `offset` bytes into each panel.
  LOWBIT_INLINE StepOperands(const uint8_t* const* panels, int64_t offset, Ahead ahead,
                             int64_t step) {
    LOWBIT_UNROLL
    for (int64_t i = 0; i < Panels; ++i) {
      Source::prefetch_for(panels[i], ahead, step);
      tiles[i] = panels[i] + offset;
    }
  }

  LOWBIT_INLINE StepOperands from_quad(int quad) const {
    StepOperands part = *this;
    part.first_quad = quad;
    return part;
  }

  LOWBIT_INLINE U8 operator()(int quad, int64_t v) const {
    return Source::read(tiles[v / kPanelVectors], first_quad + quad, v % kPanelVectors);
  }
};

// The same member of the object that is `count` on, in an array whose entries are `Bytes` apart.
// One pointer then serves every bundle of x, or every panel.
template <int64_t Bytes, class Member>
LOWBIT_INLINE const Member& later(const Member* first, int64_t count) {
  return *reinterpret_cast<const Member*>(reinterpret_cast<const uint8_t*>(first) + count * Bytes);
}

// For a Policy that takes staged operands as they are, or less 128.
template <bool Flips>
struct PlainOperands {
  static constexpr bool kFlipsOperands = Flips;

  template <Int8Slice Slice>
  static void arrange(Slice& /*slice*/, const SliceShape& shape, uint8_t* bytes) {
    if (Flips)
      map_codes(bytes, shape.steps * kStagedStepBytes, [](U8 codes) { return codes ^ 128; });
  }
};

// A way to pack x and multiply it, for some formats.
template <class Policy>
concept Int8Policy = Int8Slice<typename Policy::Slice> &&
    requires(const Int8Step* steps, int64_t count, int middle, int64_t row, uint8_t* packed,
             typename Policy::Slice& slice, const SliceShape& shape) {
  { Policy::kFlipsOperands } -> std::convertible_to<bool>;  // whether it wants them less 128
  { Policy::kChunkBytes } -> std::convertible_to<int64_t>;  // of one bundle of x, once packed
  {Policy::pack(steps, count, middle, row, packed)};        // as that row of its bundle
  {Policy::arrange(slice, shape, packed)};  // changes a slice's staged bytes, once for all of x
  {
    &Policy::template microkernel<FromStaged, /*Rows=*/1, /*Panels=*/1>
    } -> std::convertible_to<Microkernel<typename Policy::Slice>>;
};

template <Int8Policy Policy>
LOWBIT_INLINE PackedX packed_x(const MatmulProblem& p) {
  return {p, Policy::kChunkBytes};
}

template <Int8Policy Policy>
__attribute__((noinline)) void pack_row(const MatmulProblem& p, uint8_t* workspace, int64_t m) {
  const int middle = middle_operand(p.weights.format);
  for_each_int8_chunk(p, m, workspace, [&](int64_t col, int64_t count, const Int8Step* steps) {
    Policy::pack(steps, ceil_div(count, kStepCols), middle, m % kBundleRows,
                 workspace + packed_x<Policy>(p).at(m, col));
  });
}

// To use Int8Kernels::run_tiles(), it also says which pairs that may get: kReadsTiles<Reader,
// Policy>.
template <class Family>
concept Int8Family = requires(const Format& format) {
  // Calls visit(the format's TileReader, its Int8Policy).
  {Family::with_policy(format, [](auto /*reader*/, auto /*policy*/) {})};
  { Family::kRelativeCost } -> std::convertible_to<double>;   // against dot_cost()
  { Family::kArrangingCost } -> std::convertible_to<double>;  // for each staged weight
};

template <Int8Family Family>
struct Int8Kernels {
  static int64_t prepare(const MatmulProblem& p, uint8_t* workspace, int64_t begin, int64_t end) {
    Family::with_policy(p.weights.format, [&]<Int8Policy Policy>(auto /*reader*/, Policy) {
      for (int64_t m = begin; m < end; ++m) pack_row<Policy>(p, workspace, m);
    });
    return kNoFault;
  }

  static int64_t run_tiles(const MatmulProblem& p, const uint8_t* workspace, int64_t begin,
                           int64_t end) {
    Family::with_policy(p.weights.format, [&]<class Reader, Int8Policy Policy>(Reader, Policy) {
      assert((Family::template kReadsTiles<Reader, Policy>));
      if constexpr (Family::template kReadsTiles<Reader, Policy>)
        read_tiles<Reader, Policy>(p, workspace, begin, end);
    });
    return kNoFault;
  }

  static int64_t run_staged(const MatmulProblem& p, const uint8_t* workspace, int64_t begin,
                            int64_t end) {
    Family::with_policy(p.weights.format, [&]<Int8Policy Policy>(auto /*reader*/, Policy) {
      Microkernels<typename Policy::Slice> kernels;
      kernels.template fill<kStagedMr>([](auto rows) {
        return &Policy::template microkernel<FromStaged, decltype(rows)::value, kStagedPanels>;
      });
      stage_and_multiply(p, workspace, begin, end, packed_x<Policy>(p), kernels, Policy::arrange);
    });
    return kNoFault;
  }

  static Schedule schedule_tiles(const MatmulProblem& p) {
    const int bits = p.weights.format.bits;
    const double unpacking = (bits == 8 ? 0 : dot_cost(bits).for_unpacking) +
                             (bits % 2 == 0 ? 0 : costs::kI8TilesOddWidth);
    // A microkernel of two bundles shares no load of x. Past one pass, memory no longer hides that.
    const bool waits_for_x = p.is_intel_avx512 && kTilesMr > kBundleRows && p.m() > kTilesMr;
    const double row =
        cost_of_row(p.weights.format) * (waits_for_x ? costs::kSlowBroadcastsFactor : 1);
    return schedule(p, {unpacking, kTilesMr, row, p.m() == 1 ? kStreams : 1});
  }

  static Schedule schedule_staged(const MatmulProblem& p) {
    return schedule(p, {costs::kI8Staging.of(p.weights) + Family::kArrangingCost, kMc,
                        cost_of_row(p.weights.format), kStagedPanels});
  }

 private:
  template <class Reader, Int8Policy Policy>
  LOWBIT_INLINE static int64_t read_tiles(const MatmulProblem& p, const uint8_t* workspace,
                                          int64_t begin, int64_t end) {
    Microkernels<typename Policy::Slice> kernels;
    if (p.m() == 1) {
      using Source = FromTiles<Reader, Policy::kFlipsOperands, Cache::kL1>;
      kernels.for_streams = Policy::template microkernel<Source, 1, kStreams>;
      if constexpr (requires { &Policy::template all_steps<Source, kStreams>; }) {
        if (has_bare_f16_scales(p.weights))
          kernels.for_all_steps = Policy::template all_steps<Source, kStreams>;
      }
      return multiply_streams<kStreams>(p, workspace, begin, end, packed_x<Policy>(p), kernels);
    }
    using Source = FromTiles<Reader, Policy::kFlipsOperands, Cache::kL2>;
    kernels.template fill<kTilesMr>(
        [](auto rows) { return &Policy::template microkernel<Source, decltype(rows)::value, 1>; });
    return multiply_tiles(p, workspace, begin, end, packed_x<Policy>(p), kernels);
  }

  static double cost_of_row(const Format& format) {
    const int bits = operand_range(format).bits;
    return Family::kRelativeCost *
           (has_half_steps(format) ? costs::kI8HalfStepFactor * dot_cost(min(bits, 5)).for_each_row
                                   : dot_cost(bits).for_each_row);
  }

  static Schedule schedule(const MatmulProblem& p, const Cost& cost) {
    int64_t x_bytes = 0;
    Family::with_policy(p.weights.format, [&]<Int8Policy Policy>(auto /*reader*/, Policy) {
      x_bytes = packed_x<Policy>(p).bytes(p);
    });
    return schedule_scaled_rows(p, cost, x_bytes);
  }

  template <Int8Slice Slice>
  __attribute__((noinline)) static void stage_and_multiply(
      const MatmulProblem& p, const uint8_t* workspace, int64_t begin, int64_t end,
      const PackedX& x, const Microkernels<Slice>& kernels,
      void (*arrange)(Slice&, const SliceShape&, uint8_t*)) {
    multiply_staged<kStagedPanels>(p, workspace, begin, end, x, kernels, arrange);
  }
};

}  // namespace lowbit::LOWBIT_DOT
