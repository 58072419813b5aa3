// The loop of the AMX kernels that stage their weights. A pairing is one sheet and one panel.
//
// The matrix unit sums a stretch: the columns for which both scales stay the same. Scaling those
// sums takes vector instructions, and at least as long. So the two work side by side, a pairing
// apart:
//
//   matrix unit    | sheet 0, panel 0 | sheet 0, panel 1 | sheet 1, panel 0 | ...
//   vector units   |                  | sheet 0, panel 0 | sheet 0, panel 1 | ...
#pragma once

#include "kernels/cpu/matmul/micro/amx/sheets.h"
#include "kernels/cpu/matmul/slices.h"

namespace lowbit::amx {

constexpr Blocking kBlocking = {.panels_in_item = 2,
                                .most_nc = 2 * kPanelRows,
                                .most_mc = 8 * kSheetRows,
                                .mr_multiple = kSheetRows,
                                .sums_in_row = 2 * kPanelRows,
                                .rows_at_least = kSheetRows};

// Sheet and StagedSlice are one slice wide. Products are a stretch's sums, as the matrix unit
// leaves them.
template <class Policy>
concept AmxPolicy = requires(const Policy policy, const typename Policy::Sheet& sheet,
                             typename Policy::StagedSlice& panel,
                             typename Policy::Products& products, const PanelSlice& slice,
                             const SliceShape& shape, const RawParams& params,
                             SlicePrefetcher& prefetcher, int64_t first_step,
                             F32 (&totals)[kSheetRows]) {
  { Policy::kStretchSteps } -> std::convertible_to<int64_t>;
  { Policy::kLeftRowBytes } -> std::convertible_to<int64_t>;
  // Memory is kept busy by asking for a little at a time: while staging, for this many shares.
  { Policy::kStagingShares } -> std::convertible_to<int64_t>;
  {policy.stage(slice, shape, params, prefetcher, panel)};
  // Stretches take turns, 0 and 1, so that one need not wait for the registers of the one before.
  {policy.template multiply</*Turn=*/0>(sheet, panel, shape, first_step)};
  {Policy::template save</*Turn=*/0>(products)};
  {policy.add_scaled(sheet, panel, shape, first_step, products, totals)};
};

// For a Policy whose stretch's sums fit one matrix register.
struct OneRegisterOfSums {
  using Products = I32[kRegisterRows];

  template <int Turn>
  LOWBIT_INLINE static void save(Products& products) {
    store_matrix<kSums0 + Turn>(products);
  }
};

template <AmxPolicy Policy>
class Pipeline {
 public:
  __attribute__((noinline)) static int64_t run(const MatmulProblem& p, const uint8_t* workspace,
                                               int64_t begin, int64_t end) {
    const Matrix& weights = p.weights;
    const RegisterShapes shapes(Policy::kLeftRowBytes);
    const PanelLayout layout(weights);
    const Policy policy(weights);
    SliceShape shape(weights, layout);
    StagedSlice panels[kPanels];
    return for_each_block<kBlocking>(p, begin, end, [&](const auto& block) {
      const int64_t pairings = ceil_div(block.rows, kSheetRows) * kPanels;
      for_each_slice<kPanels>(p, block, kSliceCols, [&](const PanelSlice& first, int64_t /*n*/) {
        shape.move_to(first.col, first.count);
        SlicePrefetcher prefetcher(
            p, first, kPanels, block.cols,
            kPanels * Policy::kStagingShares + (pairings + 1) * stretches_of(shape));
#pragma GCC unroll 1
        for (int64_t i = 0; i < kPanels; ++i) {
          const PanelSlice own = later_panel(p, first, i);
          policy.stage(own, shape, SliceParams(weights, layout, own.panel, shape).raw(), prefetcher,
                       panels[i]);
        }
        const auto* sheets = reinterpret_cast<const Sheet*>(
            workspace + place_of_sheet<Sheet>(p, block.top_m, first.col));
        multiply_slice(policy, shape, sheets, panels, pairings, prefetcher, block.sums[0]);
      });
      undo_row_scaling(block, workspace);
    });
  }

 private:
  using Sheet = typename Policy::Sheet;
  using StagedSlice = typename Policy::StagedSlice;
  using Products = typename Policy::Products;
  static constexpr int64_t kPanels = kBlocking.panels_in_item;

  static constexpr int64_t kStretches = kSliceSteps / Policy::kStretchSteps;

  LOWBIT_FLATTEN __attribute__((noinline)) static void multiply_slice(
      const Policy& policy, const SliceShape& shape, const Sheet* sheets, const StagedSlice* panels,
      uint64_t pairings, SlicePrefetcher& prefetcher, float* sums) {
    Products products[kStretches];
    const auto take = [&]<bool HasNext, bool HasDone>(std::bool_constant<HasNext>,
                                                      std::bool_constant<HasDone>, uint64_t next) {
      const uint64_t done = HasDone ? next - 1 : 0;
      const uint64_t own = HasNext ? next : done;
      microkernel<HasNext, HasDone>(
          policy, shape, {sheets[own / kPanels], panels[own % kPanels]},
          {sheets[done / kPanels], panels[done % kPanels]}, products, prefetcher,
          reinterpret_cast<const uint8_t*>(sheets) + own * sizeof(Sheet) / kPanels,
          sums_of(sums, done));
    };
    take(std::true_type{}, std::false_type{}, 0);
    for (uint64_t next = 1; next < pairings; ++next) {
      take(std::true_type{}, std::true_type{}, next);
    }
    take(std::false_type{}, std::true_type{}, pairings);
  }

  LOWBIT_INLINE static int64_t stretches_of(const SliceShape& shape) {
    return kStretches == 1 ? 1 : ceil_div(shape.steps, Policy::kStretchSteps);
  }

  LOWBIT_INLINE static float* sums_of(float* sums, uint64_t pairing) {
    return sums + pairing / kPanels * kSheetRows * kBlocking.sums_in_row +
           pairing % kPanels * kPanelRows;
  }

  struct Pairing {
    const Sheet& sheet;
    const StagedSlice& panel;
  };

  // Adds the products of `done` to its sums, and replaces them by those of `next`. Meanwhile it
  // brings part of the following sheet into L1: what lies one sheet after `x_share`.
  template <bool HasNext, bool HasDone>
  LOWBIT_INLINE static void microkernel(const Policy& policy, const SliceShape& shape, Pairing next,
                                        Pairing done, Products* products,
                                        SlicePrefetcher& prefetcher, const uint8_t* x_share,
                                        float* sums) {
    constexpr int64_t kShare = sizeof(Sheet) / kPanels / kStretches;
    const int64_t stretches = stretches_of(shape);
    F32 totals[kSheetRows];
    for_each_sheet_row([&](int64_t m) {
      totals[m] = HasDone ? in_register(load<F32>(sums + m * kBlocking.sums_in_row)) : F32{};
    });
    const auto take_stretch = [&]<int Turn>(std::integral_constant<int, Turn>, int64_t stretch) {
      const int64_t step = stretch * Policy::kStretchSteps;
      if constexpr (HasNext) {
        policy.template multiply<Turn>(next.sheet, next.panel, shape, step);
        if (stretch > 0) Policy::template save<1 - Turn>(products[stretch - 1]);

        prefetch(x_share, int64_t{sizeof(Sheet)} + stretch * kShare, kShare);
      }
      prefetcher.prefetch_share();
      if constexpr (HasDone)
        policy.add_scaled(done.sheet, done.panel, shape, step, products[stretch], totals);
      if (HasNext && stretch + 1 == stretches) Policy::template save<Turn>(products[stretch]);
    };
    for (int64_t stretch = 0; stretch < stretches; stretch += 2) {
      take_stretch(std::integral_constant<int, 0>{}, stretch);
      if (stretch + 1 < stretches) take_stretch(std::integral_constant<int, 1>{}, stretch + 1);
    }
    if constexpr (HasDone) {
      for_each_sheet_row([&](int64_t m) { store(sums + m * kBlocking.sums_in_row, totals[m]); });
    }
  }
};

template <AmxPolicy Policy>
LOWBIT_INLINE Schedule schedule_pipeline(const MatmulProblem& p, double for_staging,
                                         double for_each_sheet_row) {
  // A sheet costs the same however few of its rows there are.
  const double padding = double(round_up(p.m(), kSheetRows)) / double(max<int64_t>(p.m(), 1));
  return schedule_scaled_rows(
      p, {for_staging, kBlocking.most_mc, for_each_sheet_row * padding, kBlocking.panels_in_item},
      bytes_of_sheets<typename Policy::Sheet>(p));
}

}  // namespace lowbit::amx
