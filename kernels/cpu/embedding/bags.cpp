// Embedding bags: sharing the features' bags among threads.
#include "kernels/cpu/embedding/bag_windows.h"
#include "kernels/interface/cpu_records.h"

namespace lowbit::LOWBIT_ISA {
namespace {

// Items are equal shares of the work, not bags, so skewed bags and unequal tables still balance.
// Work is counted in rows read and written, each at its table's cost. A bag belongs to the share
// that holds its start.
constexpr int64_t kShares = 1 << 12;

struct FeatureWork {
  const Lookup& lookup;
  int64_t first_bag;
  int64_t row_cost;

  FeatureWork(const Lookup& lookup, int64_t f, const TableBinding& feature)
      : lookup(lookup),
        first_bag(f * lookup.batch),
        row_cost(1 + min<int64_t>(feature.table->cols / 32, 62)) {}

  int64_t before(int64_t sample) const {
    return (lookup.start(first_bag + sample) - lookup.start(first_bag) + sample) * row_cost;
  }
  int64_t total() const { return before(lookup.batch); }

  // The first sample whose bag starts at or after this much of the feature's work.
  int64_t sample_at(int64_t work) const {
    if (work <= 0) return 0;
    int64_t low = 0;
    for (int64_t high = lookup.batch; low < high;) {
      const int64_t middle = (low + high) / 2;
      if (before(middle) < work) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return low;
  }
};

// A small request has too few rows in each table to keep memory busy, so all are asked for at once.
void prefetch_all_rows(const Lookup& lookup) {
  for (int64_t f = 0, place = 0; f < lookup.feature_count; ++f) {
    const TableBinding feature = lookup.feature(f);
    const RowPrefetcher prefetcher(*feature.table);
    for (const int64_t end = lookup.start((f + 1) * lookup.batch); place < end; ++place) {
      const int64_t row = feature.row_of(lookup.indices.integer(place));
      if (row >= 0) prefetcher.fetch(row);
    }
  }
}

__attribute__((noinline)) int64_t pool_shares(const EmbeddingBagProblem& p, int64_t begin,
                                              int64_t end, bool as_subnormals) {
  const Lookup& lookup = p.lookup;
  if (end - begin == kShares && lookup.feature_count > 1 &&
      lookup.indices.cols <= 8 * lookup.feature_count) {
    prefetch_all_rows(lookup);
  }
  int64_t total = 0;
  for (int64_t f = 0; f < lookup.feature_count; ++f) {
    total += FeatureWork(lookup, f, lookup.feature(f)).total();
  }
  int64_t from = part_start(total, kShares, begin);  // both counted from the feature at hand
  int64_t to = part_start(total, kShares, end);

  for (int64_t f = 0, out_col = 0; to > 0; ++f) {
    const TableBinding feature = lookup.feature(f);
    const FeatureWork work(lookup, f, feature);
    const int64_t first = from < work.total() ? work.sample_at(from) : lookup.batch;
    const int64_t last = to < work.total() ? work.sample_at(to) : lookup.batch;
    // A table with no columns still has its indices checked.
    for (int64_t col = 0; first < last && (col == 0 || col < feature.table->cols); col += kChunk) {
      BagWindows windows(p, feature, col, as_subnormals);
      const int64_t fault = windows.pool(work.first_bag + first, work.first_bag + last,
                                         p.out.at(first, out_col + col));
      if (fault != kNoFault) return fault;
    }
    from -= work.total();
    to -= work.total();
    out_col += feature.table->cols;
  }
  return kNoFault;
}

template <bool AsSubnormals>
int64_t run(const EmbeddingBagProblem& p, const uint8_t* /*workspace*/, int64_t begin,
            int64_t end) {
  return pool_shares(p, begin, end, AsSubnormals);
}

Schedule schedule(const EmbeddingBagProblem& p) {
  return {{kShares, 0.1 * kRelativeTime * p.values_touched()}};
}

}  // namespace

constinit const Kernel<EmbeddingBagProblem> kEmbeddingBag = {
    .name = "embedding_bag." LOWBIT_ISA_NAME,
    .needs = kIsaMask,
    .schedule = schedule,
    .run = run<false>};

// Its results are the same, and come sooner. fused_codes.h says how.
constinit const Kernel<EmbeddingBagProblem> kEmbeddingBagSubnormal = {
    .name = "embedding_bag.subnormal." LOWBIT_ISA_NAME,
    .needs = kIsaMask | kFastSubnormals,
    .schedule = schedule,
    .run = run<true>};

#if LOWBIT_VECTOR_BYTES == 64
// A name that a caller may be forcing. Bags have no use for VNNI.
constinit const Kernel<EmbeddingBagProblem> kEmbeddingBagByVnnisName = {
    .name = "embedding_bag.avx512_vnni",
    .needs = kIsaMask | kAvx512Vnni,
    .schedule = schedule,
    .run = run<false>};
#endif

}  // namespace lowbit::LOWBIT_ISA
