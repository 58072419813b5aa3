// Room for a few staged rows, and what their elements are worth.
#pragma once

#include "kernels/cpu/codecs/chunk_codec.h"
#include "kernels/cpu/embedding/bags.h"

namespace lowbit::LOWBIT_ISA {

// A stager prefetches codes, and the loop that uses staged rows prefetches parameters, so that
// memory is busy during both.
static_assert(kStagedRowsAhead <= kRowsAhead);

LOWBIT_INLINE bool can_stage(const Matrix& table, const RowStager& stager) {
  return stager.stage != nullptr && (table.groups == 1 || table.group_cols % kStepCols == 0);
}

template <StagedElements Elements>
using ElementsTag = std::integral_constant<StagedElements, Elements>;

// Gives visit(ElementsTag<...>).
template <class Visit>
LOWBIT_INLINE auto with_staged_elements(StagedElements elements, Visit visit) {
  using enum StagedElements;
  switch (elements) {
    case kBytesLessZero: return visit(ElementsTag<kBytesLessZero>{});
    case kBytesPlusBias: return visit(ElementsTag<kBytesPlusBias>{});
    case kSignedBytes: return visit(ElementsTag<kSignedBytes>{});
    case kHalves: return visit(ElementsTag<kHalves>{});
  }
  LOWBIT_UNREACHABLE();
}

// For at most kChunk columns of a table, from a multiple of kChunk.
template <StagedElements Elements>
class RowStaging {
 public:
  static constexpr int64_t kMostRows = 48;
  static constexpr int64_t kElementBytes = Elements == StagedElements::kHalves ? 2 : 1;

  LOWBIT_INLINE RowStaging(const Matrix& table, int64_t col, int64_t cols)
      : table_(table),
        stage_(chunk_codec(table).stager.stage),
        col_(col),
        cols_(cols),
        stride_(round_up(cols, kStepCols) * kElementBytes),
        groups_(table, col, cols) {
    for (int64_t step = 0; step * kStepCols < cols; ++step) {
      group_of_step_[step] = group_at(table, col + step * kStepCols) - groups_.first;
    }
    if (cols % kStepCols != 0)
      std::memset(elements_, 0, sizeof elements_);  // a last step reads all
  }

  LOWBIT_INLINE int64_t most_rows() const { return min(kBytes / stride_, kMostRows); }

  LOWBIT_INLINE void stage(const int64_t* rows, const float* weights, int64_t count) {
    stage_({&table_, col_, cols_, rows, weights, count}, {elements_, stride_, params_});
  }

  // Of the i-th staged row.
  LOWBIT_INLINE const uint8_t* elements_at(int64_t i, int64_t col) const {
    return elements_ + i * stride_ + col * kElementBytes;
  }

  // Of the first staged row. Each next row's are pitch() entries on.
  LOWBIT_INLINE const Params* params_at(int64_t col) const {
    return params_ + group_of_step_[uint64_t(col) / kStepCols];
  }
  LOWBIT_INLINE int64_t pitch() const { return groups_.count; }

  // Of the v-th vector from `elements` on.
  LOWBIT_INLINE static F32 values(const uint8_t* elements, int64_t v, const Params& params) {
    const F32 own = unscaled(elements, v, params);
    switch (Elements) {
      case StagedElements::kBytesPlusBias:
        return fma(own, splat(params.scale), splat(params.offset));
      // Halves have no offset, so that field has the power of two that they fall short by.
      case StagedElements::kHalves: return own * params.offset * params.scale;
      case StagedElements::kBytesLessZero:
      case StagedElements::kSignedBytes: break;
    }
    return own * params.scale;
  }

  LOWBIT_INLINE static F32 add_values(const uint8_t* elements, int64_t v, const Params& params,
                                      F32 sum) {
    if (Elements == StagedElements::kBytesPlusBias) return sum + values(elements, v, params);
    const F32 scale = Elements == StagedElements::kHalves ? splat(params.scale) * params.offset
                                                          : splat(params.scale);
    return fma(unscaled(elements, v, params), scale, sum);
  }

 private:
  static constexpr int64_t kBytes = 8 << 10;
  static constexpr int64_t kMostGroups = kChunk / kStepCols;

  LOWBIT_INLINE static F32 unscaled(const uint8_t* elements, int64_t v, const Params& params) {
    const uint8_t* from = elements + v * kLanes * kElementBytes;
    switch (Elements) {
      case StagedElements::kBytesLessZero: return to_float(widen_u8(from)) - params.offset;
      case StagedElements::kBytesPlusBias: return to_float(widen_u8(from));
      case StagedElements::kSignedBytes: return to_float(widen_i8(from));
      case StagedElements::kHalves: return widen_f16(from);
    }
    LOWBIT_UNREACHABLE();
  }

  const Matrix& table_;
  const decltype(RowStager::stage) stage_;
  const int64_t col_;
  const int64_t cols_;
  const int64_t stride_;
  const GroupRange groups_;
  int64_t group_of_step_[kMostGroups];
  alignas(kVectorBytes) uint8_t elements_[kBytes + 2 * kSlack];
  Params params_[kMostRows * kMostGroups];
};

}  // namespace lowbit::LOWBIT_ISA
