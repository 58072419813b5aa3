// Sums of rows that their codec first unpacks, a few at a time, into L1.
#include "kernels/cpu/codecs/chunk_codec.h"
#include "kernels/cpu/embedding/bags.h"

namespace lowbit::LOWBIT_ISA {
namespace {

static_assert(kStagedRowsAhead <= kRowsAhead);

constexpr int64_t kStagedBytes = 8 << 10;
constexpr int64_t kMostRows = 48;
constexpr int64_t kChunkSteps = kChunk / kStepCols;

template <StagedElements Elements>
constexpr int64_t kElementBytes = Elements == StagedElements::kHalves ? 2 : 1;

template <StagedElements Elements>
LOWBIT_INLINE F32 add_values(const uint8_t* from, const Params& params, F32 sum) {
  const F32 scale = splat(params.scale);
  switch (Elements) {
    case StagedElements::kBytesLessZero:
      return fma(to_float(widen_u8(from)) - params.offset, scale, sum);
    case StagedElements::kBytesPlusBias:
      return sum + fma(to_float(widen_u8(from)), scale, splat(params.offset));
    case StagedElements::kSignedBytes: return fma(to_float(widen_i8(from)), scale, sum);
    case StagedElements::kHalves: return fma(widen_f16(from), scale, sum);
  }
  LOWBIT_UNREACHABLE();
}

template <StagedElements Elements>
void sum_staged(const BagRun& run) {
  const Matrix& table = *run.table;
  const auto stage = chunk_codec(table).stager.stage;
  const int64_t cols = round_up(run.cols, kStepCols);
  const int64_t stride = cols * kElementBytes<Elements>;
  const int64_t most_rows = min(kStagedBytes / stride, kMostRows);
  const GroupRange groups(table, run.col, run.cols);
  int64_t group_of_step[kChunkSteps];
  for (int64_t step = 0; step * kStepCols < cols; ++step) {
    group_of_step[step] = group_at(table, run.col + step * kStepCols) - groups.first;
  }
  alignas(kVectorBytes) uint8_t elements[kStagedBytes + 2 * kSlack];
  Params params[kMostRows * kChunkSteps];
  if (cols != run.cols) std::memset(elements, 0, sizeof elements);  // a last step reads them all

  for (int64_t bag = 0; bag < run.count; ++bag) {
    uint8_t* const out = run.out + bag * run.out_stride;
    int64_t first = run.starts[bag];
    do {
      const int64_t count = min<int64_t>(run.starts[bag + 1] - first, most_rows);
      const float* weights = run.weights != nullptr ? run.weights + first : nullptr;
      stage({&table, run.col, run.cols, run.rows + first, weights, count},
            {elements, stride, params});
      for_each_pass(
          cols, [&](auto steps, int64_t at) __attribute__((always_inline)) {
            constexpr int64_t kVectors = steps * kStepVectors;
            int64_t own_groups[steps()];
            for (int64_t step = 0; step < steps; ++step)
              own_groups[step] = group_of_step[at / kStepCols + step];
            F32 sums[kVectors] = {};
            const uint8_t* row = elements + at * kElementBytes<Elements>;
            const Params* row_params = params;
#pragma GCC unroll 1
            for (int64_t i = 0; i < count; ++i, row += stride, row_params += groups.count) {
              LOWBIT_UNROLL
              for (int64_t v = 0; v < kVectors; ++v) {
                sums[v] = add_values<Elements>(row + v * kLanes * kElementBytes<Elements>,
                                               row_params[own_groups[v / kStepVectors]], sums[v]);
              }
            }
            const bool is_first = first == run.starts[bag];
            LOWBIT_UNROLL
            for (int64_t v = 0; v < kVectors; ++v) {
              uint8_t* place = out + at * sizeof(float) + v * kVectorBytes;
              store(place, is_first ? sums[v] : load<F32>(place) + sums[v]);
            }
          });
      first += count;
    } while (first < run.starts[bag + 1]);
  }
}

}  // namespace

Pooler staging_pooler(const Matrix& table, int64_t cols) {
  const RowStager& stager = chunk_codec(table).stager;
  Pooler pooler = {nullptr, 1, round_up(cols, kStepCols)};
  const bool has_whole_steps = table.groups == 1 || table.group_cols % kStepCols == 0;
  if (stager.stage == nullptr || !has_whole_steps || cols == 0) return pooler;
  using enum StagedElements;
  switch (stager.elements) {
    case kBytesLessZero: pooler.pool = sum_staged<kBytesLessZero>; break;
    case kBytesPlusBias: pooler.pool = sum_staged<kBytesPlusBias>; break;
    case kSignedBytes: pooler.pool = sum_staged<kSignedBytes>; break;
    case kHalves: pooler.pool = sum_staged<kHalves>; break;
  }
  return pooler;
}

}  // namespace lowbit::LOWBIT_ISA
