// Sums of rows that are read where they lie, though their parameters are not fused with them.
// codecs/summed_groups.h says which formats can be.
#include "kernels/cpu/codecs/staged_rows.h"
#include "kernels/cpu/codecs/summed_groups.h"
#include "kernels/cpu/embedding/bags.h"
#include "kernels/formats/code_places.h"
#include "kernels/formats/panel_layout.h"

namespace lowbit::LOWBIT_ISA {
namespace {

// The columns of a pass then lie in one group of the usual 128.
constexpr int64_t kPassSteps = 4;

constexpr int64_t kRowsAtOnce = 64;  // see bags_at_once()

struct Pass;
using SumPass = void (*)(const BagRun& run, const Pass& pass, int64_t first_bag, int64_t end_bag);
using ChooseSum = SumPass (*)(int64_t steps, bool is_one_group);

// What is the same for every row, over some steps from a column of a run.
struct Pass {
  SumPass sum;
  int64_t col;
  int64_t groups[kPassSteps];
  int64_t places[kPassSteps];       // of each step's codes, in a row
  const FarPrefetcher* prefetcher;  // or null
};

__attribute__((noinline)) Pass plan_pass(const BagRun& run, int64_t col, int64_t steps,
                                         ChooseSum choose) {
  Pass pass = {};
  pass.col = col;
  for (int64_t step = 0; step < steps; ++step) {
    const int64_t own = run.col + col + step * kStepCols;
    pass.groups[step] = group_at(*run.table, own);
    pass.places[step] = bytes_before(*run.table, own);
  }
  pass.sum = choose(steps, pass.groups[0] == pass.groups[steps - 1]);
  return pass;
}

template <class Group, int64_t Steps, bool OneGroup>
LOWBIT_FLATTEN __attribute__((noinline)) void sum_pass(const BagRun& run, const Pass& pass,
                                                       int64_t first_bag, int64_t end_bag) {
  for (int64_t bag = first_bag; bag < end_bag; ++bag) {
    uint8_t* const out = run.out + bag * run.out_stride + pass.col * sizeof(float);
    prefetch_coming_output(out, run.out_stride, Steps * kStepVectors);
    TwoVectors sums[Steps] = {};
    const int64_t end = run.starts[bag + 1];
#pragma GCC unroll 1
    for (int64_t i = run.starts[bag]; i < end; ++i) {
      if (pass.prefetcher != nullptr) pass.prefetcher->fetch(run.rows[i + kRowsAhead]);
      const typename Group::Codec codec(*run.table, run.rows[i]);
      const float weight = run.weights != nullptr ? run.weights[i] : 1;
      Group group(codec.params(pass.groups[0]), weight);
      LOWBIT_UNROLL
      for (int64_t step = 0; step < Steps; ++step) {
        if (!OneGroup && step > 0) group = Group(codec.params(pass.groups[step]), weight);
        group.add(codec.data + pass.places[step], sums[step]);
      }
    }
    LOWBIT_UNROLL
    for (int64_t step = 0; step < Steps; ++step) {
      const TwoVectors ordered = Group::in_order(sums[step]);
      store(out + 2 * step * kVectorBytes, ordered.first);
      store(out + (2 * step + 1) * kVectorBytes, ordered.second);
    }
  }
}

template <class Group>
SumPass sum_pass_for(int64_t steps, bool is_one_group) {
  if (steps == 1) return sum_pass<Group, 1, true>;
  if (steps == 2) return is_one_group ? sum_pass<Group, 2, true> : sum_pass<Group, 2, false>;
  return is_one_group ? sum_pass<Group, kPassSteps, true> : sum_pass<Group, kPassSteps, false>;
}

// It is unused where no format has a Group.
[[maybe_unused]] __attribute__((noinline)) void sum_passes(const BagRun& run, ChooseSum choose) {
  Pass passes[kChunk / kStepCols];
  int64_t count = 0;
  for_each_pass<kPassSteps>(run.cols, [&](auto steps, int64_t col) {
    passes[count++] = plan_pass(run, col, steps, choose);
  });
  const FarPrefetcher prefetcher(*run.table);
  if (is_large_table(*run.table)) passes[0].prefetcher = &prefetcher;

  const int64_t at_once = bags_at_once(run, count, kRowsAtOnce);
  for (int64_t first = 0; first < run.count; first += at_once) {
    for (int64_t i = 0; i < count; ++i)
      passes[i].sum(run, passes[i], first, min(first + at_once, run.count));
  }
}

template <class Group>
void sum_in_place(const BagRun& run) {
  sum_passes(run, sum_pass_for<Group>);
}

}  // namespace

Pooler in_place_pooler(const Matrix& table, int64_t cols) {
  const bool has_steps = cols > 0 && table.cols % kStepCols == 0 && has_whole_steps(table);
  if (is_tiled(table) || !has_steps) return {};
  Pooler pooler = {nullptr, 1, cols};
  with_summed_group(table.format, [&]<class Group>(std::type_identity<Group>) {
    pooler.pool = sum_in_place<Group>;
  });
  return pooler;
}

}  // namespace lowbit::LOWBIT_ISA
