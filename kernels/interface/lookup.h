// The indices of a lookup, and the one place that says which row an index means.
#pragma once

#include "kernels/interface/fault.h"
#include "kernels/interface/prefetch.h"

namespace lowbit {

// What an index may mean, other than a row.
constexpr int64_t kPrunedRow = -1;  // a row of zeros
constexpr int64_t kLeftOut = -2;    // as if the index were not there
constexpr int64_t kBadIndex = -3;

constexpr int64_t kNoPadding = -1;

struct TableBinding {
  const Matrix* table;
  Dense remap;
  int64_t padding_idx;

  LOWBIT_INLINE int64_t row_of(int64_t index) const {
    if (index == kPrunedRow) return kPrunedRow;
    if (index == padding_idx) return kLeftOut;
    if (remap.present()) {
      if (uint64_t(index) >= uint64_t(remap.cols)) return kBadIndex;
      index = remap.integer(index);
    }
    return index >= kPrunedRow && index < table->rows ? index : kBadIndex;
  }
};

// Bags are numbered feature by feature. The offsets have been checked.
struct Lookup {
  // Bindings are read one at a time from the caller's array, so there is none to allocate.
  const void* features;
  TableBinding (*read_feature)(const void* features, int64_t index);
  int64_t feature_count;
  int64_t batch;
  Dense indices;
  Dense offsets;           // may lack the last; absent for a single bag
  bool skips_bad_indices;  // if not, one is a fault
  int64_t* skipped;        // counts them; on a GPU it may be null

  LOWBIT_HOST_INLINE TableBinding feature(int64_t index) const {
    return read_feature(features, index);
  }

  // The place of a bag's first index, which is also the end of the bag before.
  LOWBIT_INLINE int64_t start(int64_t bag) const {
    if (bag < offsets.cols) return offsets.integer(bag);
    return bag == 0 ? 0 : indices.cols;
  }

  // TableBinding::row_of, after the policy for bad indices. A kernel that reads an index more than
  // once lets it count only the first time.
  LOWBIT_HOST_INLINE int64_t row_at(const TableBinding& feature, int64_t place,
                                    bool counts = true) const {
    const int64_t row = feature.row_of(indices.integer(place));
    if (row != kBadIndex || !skips_bad_indices) return row;
    if (counts) __atomic_fetch_add(skipped, 1, __ATOMIC_RELAXED);
    return kLeftOut;
  }
};

// Calls visit(place, table, row) for places [begin, end), with a negative row where zeros are due.
template <class Visit>
LOWBIT_HOST_INLINE int64_t for_each_row(const Lookup& lookup, int64_t begin, int64_t end,
                                        Visit visit) {
  constexpr int64_t kRowsAhead = 16;
  for (int64_t f = 0, place = begin; place < end; ++f) {
    const int64_t last = min(lookup.start((f + 1) * lookup.batch), end);
    if (last <= place) continue;
    const TableBinding feature = lookup.feature(f);
    const RowPrefetcher prefetcher(*feature.table);
    for (; place < last; ++place) {
      if (place + kRowsAhead < last) {
        const int64_t coming = feature.row_of(lookup.indices.integer(place + kRowsAhead));
        if (coming >= 0) prefetcher.fetch(coming);
      }
      const int64_t row = lookup.row_at(feature, place);
      if (row == kBadIndex) return place;
      visit(place, *feature.table, row);
    }
  }
  return kNoFault;
}

}  // namespace lowbit
