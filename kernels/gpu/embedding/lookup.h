// A lookup's features and indices, as the device sees them.
#pragma once

#include "kernels/gpu/readers/source.h"

namespace lowbit::gpu {

struct DeviceBinding {
  StepSource table;
  Dense remap;
  int64_t padding_idx;
  int64_t first_bag;
  int64_t out_col;
  int64_t first_block;  // of its launch
  int64_t blocks;
  uint32_t plain_rows;  // an index under this is its own row, unless it is the padding
};

// The features travel as launch arguments, which a captured graph keeps. More than this are first
// put in the workspace, by launches that do nothing else.
constexpr int64_t kFeaturesInLaunch = 6;

// The features of one launch, in their order. They need not be all of the lookup's.
struct DeviceLookup {
  Lookup lookup;  // but for its features
  FaultRecord* faults;
  int64_t count;
  const DeviceBinding* uploaded;  // null if they are all here
  DeviceBinding features[kFeaturesInLaunch];

  LOWBIT_DEVICE const DeviceBinding& feature(int64_t f) const {
    return uploaded != nullptr ? uploaded[f] : features[f];
  }

  // The last feature for which starts_by(feature) holds.
  template <class StartsBy>
  LOWBIT_DEVICE const DeviceBinding& find_feature(StartsBy starts_by) const {
    int64_t low = 0;
    for (int64_t high = count; high - low > 1;) {
      const int64_t middle = (low + high) >> 1;
      (starts_by(feature(middle)) ? low : high) = middle;
    }
    return feature(low);
  }

  LOWBIT_DEVICE const DeviceBinding& feature_of_place(int64_t place) const {
    return find_feature([&](const DeviceBinding& f) { return start(f.first_bag) <= place; });
  }

  // The whole block calls this, and gets its feature in shared memory.
  LOWBIT_DEVICE const DeviceBinding& share_feature(int64_t block) const {
    constexpr int kWords = sizeof(DeviceBinding) / sizeof(uint64_t);
    static_assert(kWords <= kThreads);
    LOWBIT_SHARED uint64_t words[kWords];
    if (const int word = thread_index(); word < kWords) {
      const DeviceBinding& own =
          find_feature([&](const DeviceBinding& f) { return f.first_block <= block; });
      words[word] = load_aligned<uint64_t>(reinterpret_cast<const uint8_t*>(&own) + 8 * word);
    }
    barrier();
    return *reinterpret_cast<const DeviceBinding*>(words);
  }

  // Bad offsets are reported by check_offset(), and here only made harmless.
  LOWBIT_DEVICE int64_t start(int64_t bag) const {
    return clamp<int64_t>(lookup.start(bag), 0, lookup.indices.cols);
  }

  // A launch has at least a thread for each offset, and each calls this with its number.
  LOWBIT_DEVICE void check_offset(int64_t i) const {
    if (i >= lookup.offsets.cols) return;
    const int64_t offset = lookup.start(i);
    const bool is_last = i == lookup.feature_count * lookup.batch;
    if ((i == 0 ? offset != 0 : offset < lookup.start(i - 1)) || offset > lookup.indices.cols ||
        (is_last && offset != lookup.indices.cols)) {
      report(faults, FaultKind::kOffset, i, offset);
    }
  }

  // A row, kPrunedRow or kLeftOut. Of the threads that read one index, one `counts` it.
  LOWBIT_DEVICE int64_t row_at(const DeviceBinding& feature, int64_t place, bool counts) const {
    const int64_t index = lookup.indices.integer(place);
    const int64_t row =
        TableBinding{&feature.table.matrix, feature.remap, feature.padding_idx}.row_of(index);
    if (row != kBadIndex) return row;
    if (counts && !lookup.skips_bad_indices) report(faults, FaultKind::kIndex, place, index);
    if (counts && lookup.skips_bad_indices && lookup.skipped != nullptr) {
      atomic_add(reinterpret_cast<Atomic*>(lookup.skipped), 1);
    }
    return kLeftOut;
  }

  // The rows of `Count` places from `first`, if all exist and each index is simply a row.
  template <int Count>
  LOWBIT_DEVICE bool read_plain_rows(const DeviceBinding& feature, int64_t first, int64_t end,
                                     int64_t (&rows)[Count]) const {
    const Dense& indices = lookup.indices;
    if (first + Count > end || feature.plain_rows == 0) return false;
    if (indices.dtype == DType::kI64) {
      LOWBIT_UNROLL
      for (int i = 0; i < Count; ++i)
        rows[i] = load_input<long long>(indices.data + 8 * (first + i));
    } else {
      LOWBIT_UNROLL
      for (int i = 0; i < Count; ++i) rows[i] = load_input<int>(indices.data + 4 * (first + i));
    }
    bool are_plain = true;
    LOWBIT_UNROLL
    for (const int64_t row : rows) {
      are_plain &= uint64_t(row) < uint64_t{feature.plain_rows};
      are_plain &= uint32_t(row) != uint32_t(feature.padding_idx);
    }
    return are_plain;
  }

  // row_at() for each, and kLeftOut from `end` on.
  template <int Count>
  LOWBIT_DEVICE void read_any_rows(const DeviceBinding& feature, int64_t first, int64_t end,
                                   bool counts, int64_t (&rows)[Count]) const {
    LOWBIT_UNROLL
    for (int64_t& row : rows) row = kLeftOut;
    LOWBIT_NO_UNROLL
    for (int64_t place = first; place < first + Count; ++place) {
      shift_in(rows, place < end ? row_at(feature, place, counts) : kLeftOut);
    }
  }
};

// Gives a bit for each of the rows that is negative, and makes it row 0, so that reading them needs
// no branch among its loads. A table with no rows has AnyReader, which allows that.
template <int Count>
LOWBIT_DEVICE uint32_t stand_in_for_absent(int64_t (&rows)[Count]) {
  uint32_t absent = 0;
  LOWBIT_UNROLL
  for (int i = 0; i < Count; ++i) {
    if (rows[i] < 0) absent |= 1U << i;
    rows[i] = max<int64_t>(rows[i], 0);
  }
  return absent;
}

int64_t feature_workspace_bytes(const Lookup& lookup);
const char* why_not_lookup(const Lookup& lookup);

// Sends a lookup's features to the device, for one launch after another.
class LookupLaunches {
 public:
  enum Kind { kOneForAll, kOneForEachReader };

  // A feature has `items` for each step of its table's rows, and a block has `block_items` of them.
  // This also clears the count of skipped indices.
  LookupLaunches(Queue& queue, const Lookup& lookup, Kind kind, int64_t items, int64_t block_items);

  // Prepares the next launch. False if there is none.
  bool next();

  const DeviceLookup& features() const { return sent_; }
  int reader() const { return reader_; }
  // Always enough for check_offset().
  int64_t blocks() const { return max(blocks_, ceil_div(sent_.lookup.offsets.cols, kThreads)); }

 private:
  int launch_of(const StepSource& table) const { return kind_ == kOneForAll ? 0 : table.reader; }

  Queue& queue_;
  Kind kind_;
  int64_t items_;
  int64_t block_items_;
  uint64_t wanted_;  // a bit for each launch; the first finds them all
  uint64_t done_ = 0;
  DeviceLookup sent_;
  int reader_ = 0;
  int64_t blocks_ = 0;
};

}  // namespace lowbit::gpu
