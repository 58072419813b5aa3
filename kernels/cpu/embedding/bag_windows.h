// Turning a feature's indices into rows, a window of bags at a time, and pooling those.
//
// The poolers then see no special case, and can prefetch far ahead however short the bags are. A
// bag that is long is cut into parts from its own start, so its bits do not depend
// on where a window or a thread's share begins.
#pragma once

#include "kernels/cpu/embedding/bags.h"
#include "kernels/cpu/simd/floats.h"

namespace lowbit::LOWBIT_ISA {

// For one chunk of a feature's columns.
class BagWindows {
 public:
  LOWBIT_INLINE BagWindows(const EmbeddingBagProblem& p, const TableBinding& feature, int64_t col,
                           bool as_subnormals)
      : p_(p), feature_(feature), col_(col), cols_(min(kChunk, feature.table->cols - col)) {
    const Matrix& table = *feature.table;
    pooler_ =
        is_max() ? Pooler{} : fused_row_pooler(table, cols_, p.weights.present(), as_subnormals);
    if (pooler_.pool == nullptr && !is_max()) pooler_ = in_place_pooler(table, cols_);
    if (pooler_.pool == nullptr && !is_max()) pooler_ = staging_pooler(table, cols_);
    if (pooler_.pool == nullptr) pooler_ = decoding_pooler(cols_, is_max());
  }

  // `out` is where these columns of the first bag go. Gives a bad index's place, or kNoFault.
  LOWBIT_INLINE int64_t pool(int64_t first_bag, int64_t end_bag, uint8_t* out) {
    const bool is_direct =
        p_.out.dtype == DType::kF32 && p_.pooling == Pooling::kSum && pooler_.written_cols == cols_;
    const int64_t most_bags =
        is_direct ? kMostBags : min(kMostBags, kPooledValues / max<int64_t>(pitch(), 1));
    for (int64_t bag = first_bag; bag < end_bag && fault_ == kNoFault;) {
      const int64_t begin = p_.lookup.start(bag);
      const int64_t count = take_bags(bag, min(end_bag - bag, most_bags), begin);
      if (count == 0) {
        pool_long_bag(begin, p_.lookup.start(bag + 1), out);
      } else if (take_rows(begin, count, /*follows_another=*/bag > first_bag)) {
        pool_window(count, is_direct ? out : pooled_bytes(),
                    is_direct ? p_.out.stride : 4 * pitch());
        for (int64_t i = 0; i < count && !is_direct; ++i) {
          finish(pooled_ + i * pitch(), starts_[i + 1] - starts_[i], pruned_in(i),
                 out + i * p_.out.stride);
        }
      }
      bag += max<int64_t>(count, 1);
      out += max<int64_t>(count, 1) * p_.out.stride;
    }
    return fault_;
  }

 private:
  static constexpr int64_t kMostRows = 1024;
  static constexpr int64_t kMostBags = 256;
  static constexpr int64_t kPooledValues = 4 * kChunk;
  static constexpr int64_t kPartRows = 64;  // a longer sum would round more coarsely

  LOWBIT_INLINE bool is_max() const { return p_.pooling == Pooling::kMax; }
  LOWBIT_INLINE int64_t pitch() const { return round_up(cols_, kStepCols); }
  LOWBIT_INLINE uint8_t* pooled_bytes() { return reinterpret_cast<uint8_t*>(pooled_); }
  LOWBIT_INLINE int64_t pruned_in(int64_t bag) const { return are_plain_ ? 0 : pruned_[bag]; }

  // Sets starts_ for as many bags as fit, and gives how many.
  LOWBIT_INLINE int64_t take_bags(int64_t first, int64_t most, int64_t begin) {
    starts_[0] = 0;
    const int64_t listed = min(most, p_.lookup.offsets.cols - first - 1);
    int64_t count = p_.lookup.offsets.dtype == DType::kI64
                        ? take_runs_of_bags<int64_t>(first, listed, begin)
                        : take_runs_of_bags<int32_t>(first, listed, begin);
    for (; count < most; ++count) {
      const int64_t end = p_.lookup.start(first + count + 1) - begin;
      if (end > min(starts_[count] + kPartRows, kMostRows)) break;
      starts_[count + 1] = int32_t(end);
    }
    return count;
  }

  // The same for 16 bags at a time, which compiles to vectors.
  template <class Offset>
  LOWBIT_INLINE int64_t take_runs_of_bags(int64_t first, int64_t most, int64_t begin) {
    constexpr int64_t kRun = 16;
    int64_t count = 0;
    for (; count + kRun <= most; count += kRun) {
      Offset offsets[kRun + 1];
      std::memcpy(offsets, p_.lookup.offsets.at(0, first + count), sizeof offsets);
      if (offsets[kRun] - begin > kMostRows) break;
      int32_t* starts = starts_ + count;
#pragma GCC unroll 1
      for (int64_t i = 1; i <= kRun; ++i) starts[i] = int32_t(offsets[i] - begin);
      if (starts[kRun] - starts[0] <= kPartRows) continue;
      int32_t longest = 0;
      for (int64_t i = 0; i < kRun; ++i) longest = max(starts[i + 1] - starts[i], longest);
      if (longest > kPartRows) break;
    }
    return count;
  }

  // The common case, which compiles to vectors. False if an index is not simply a row.
  template <class Index>
  LOWBIT_INLINE bool take_plain_rows(int64_t begin, int64_t count, int64_t* __restrict rows) const {
    const uint8_t* indices = p_.lookup.indices.at(0, begin);
    const auto last = uint64_t(feature_.table->rows - 1);
    const auto unit = uint32_t(pooler_.row_unit);
    uint64_t signs = 0;
    for (int64_t i = 0; i < count; ++i) {
      const auto row = uint64_t(int64_t{load<Index>(indices + i * sizeof(Index))});
      rows[i] = int64_t(uint64_t{uint32_t(row)} * unit);
      signs |= row | (last - row);
    }
    return int64_t(signs) >= 0;
  }

  LOWBIT_INLINE bool take_plain_rows(int64_t begin, int64_t count, int64_t* rows) const {
    if (feature_.remap.present() || feature_.padding_idx != kNoPadding ||
        (feature_.table->rows | pooler_.row_unit) > UINT32_MAX)
      return false;
    return p_.lookup.indices.dtype == DType::kI64 ? take_plain_rows<int64_t>(begin, count, rows)
                                                  : take_plain_rows<int32_t>(begin, count, rows);
  }

  // Leaves out what is no row, and moves starts_ to match.
  LOWBIT_INLINE void take_any_rows(int64_t begin, int64_t bags) {
    int32_t kept = 0;
    int64_t place = begin;
    for (int64_t bag = 0; bag < bags; ++bag) {
      pruned_[bag] = 0;
      for (; place < begin + starts_[bag + 1]; ++place) {
        const int64_t row = p_.lookup.row_at(feature_, place, col_ == 0);
        if (row == kBadIndex) {
          fault_ = place;
          return;
        }
        rows_[kept] = row * pooler_.row_unit;
        if (p_.weights.present()) weights_[kept] = p_.weights.get(0, place);
        kept += row >= 0 ? 1 : 0;
        pruned_[bag] += row == kPrunedRow ? 1 : 0;
      }
      starts_[bag + 1] = kept;
    }
  }

  // False if it meets a bad index. The rows that follow are the next window's, where that is simple
  // to know, so that memory is busy from one window to the next.
  __attribute__((noinline)) bool take_rows(int64_t begin, int64_t bags, bool follows_another) {
    const int64_t count = starts_[bags];
    coming_indices_ = p_.lookup.indices.at(0, begin + count);
    are_plain_ = take_plain_rows(begin, count, rows_);
    if (!are_plain_) take_any_rows(begin, bags);
    if (fault_ != kNoFault) return false;
    const Dense& weights = p_.weights;
    if (are_plain_ && weights.present())
      widen_floats(weights.dtype, weights.at(0, begin), count, weights_);

    const bool was_prefetched = follows_another && knows_next_rows_;
    int64_t* next = rows_ + starts_[bags];
    knows_next_rows_ = count >= kRowsAhead &&
                       begin + count + kRowsAhead <= p_.lookup.indices.cols &&
                       take_plain_rows(begin + count, kRowsAhead, next);
    if (!knows_next_rows_) std::memset(next, 0, kRowsAhead * sizeof(int64_t));
    if (!was_prefetched) prefetch_first_rows(min<int64_t>(starts_[bags], kRowsAhead));
    return true;
  }

  LOWBIT_INLINE void prefetch_first_rows(int64_t count) const {
    const RowPrefetcher prefetcher(*feature_.table);
    for (int64_t i = 0; i < count; ++i) {
      if (pooler_.row_unit == 1) {
        prefetcher.fetch(rows_[i]);
      } else {
        prefetcher.fetch_data(rows_[i]);
      }
    }
  }

  LOWBIT_INLINE void pool_window(int64_t bags, uint8_t* out, int64_t stride) const {
    pooler_.pool({feature_.table, col_, cols_, rows_, p_.weights.present() ? weights_ : nullptr,
                  starts_, bags, out, stride, coming_indices_});
  }

  __attribute__((noinline)) void pool_long_bag(int64_t begin, int64_t end, uint8_t* out) {
    float* total = pooled_;
    float* part = pooled_ + pitch();
    std::memset(pooled_, 0, 2 * pitch() * sizeof(float));
    int64_t rows = 0;
    int64_t pruned = 0;
    for (int64_t place = begin; place < end; place += kPartRows) {
      starts_[1] = int32_t(min(kPartRows, end - place));
      if (!take_rows(place, 1, /*follows_another=*/place > begin)) return;
      pool_window(1, reinterpret_cast<uint8_t*>(place == begin ? total : part), 0);
      for (int64_t i = 0; i < cols_ && place > begin; i += kLanes) {
        const auto value = load<F32>(part + i);
        const auto so_far = load<F32>(total + i);
        store(total + i, is_max() ? greater_or_nan(value, so_far) : value + so_far);
      }
      rows += starts_[1];
      pruned += pruned_in(0);
    }
    finish(total, rows, pruned, out);
  }

  LOWBIT_INLINE void finish(float* pooled, int64_t rows, int64_t pruned, uint8_t* out) const {
    const auto change = [&](auto changed) {
      for (int64_t i = 0; i < cols_; i += kLanes) store(pooled + i, changed(load<F32>(pooled + i)));
    };
    if (rows == 0) {
      change([](F32 /*nothing*/) { return F32{}; });
    } else if (p_.pooling == Pooling::kMean) {
      change([share = 1 / float(rows + pruned)](F32 sum) { return sum * share; });
    } else if (is_max() && pruned > 0) {
      change([](F32 most) { return greater(F32{}, most); });
    }
    narrow_floats(pooled, cols_, p_.out.dtype, out);
  }

  const EmbeddingBagProblem& p_;
  const TableBinding feature_;
  const int64_t col_;
  const int64_t cols_;
  Pooler pooler_;
  int64_t fault_ = kNoFault;
  bool are_plain_ = false;  // the window's indices were all rows
  bool knows_next_rows_ = false;
  const uint8_t* coming_indices_ = nullptr;

  int32_t starts_[kMostBags + 1];
  int32_t pruned_[kMostBags];
  int64_t rows_[kMostRows + kRowsAhead];
  float weights_[kMostRows + kLanes];
  alignas(kVectorBytes) float pooled_[kPooledValues];
};

}  // namespace lowbit::LOWBIT_ISA
