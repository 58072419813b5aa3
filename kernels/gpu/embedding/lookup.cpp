#include "kernels/gpu/embedding/lookup.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace lowbit::gpu {
namespace {

struct UploadFeatures : PlainBlocks {
  static constexpr int64_t kMost = kMostArgumentBytes / sizeof(DeviceBinding) - 1;
  static_assert(kMost >= kFeaturesInLaunch);

  DeviceBinding* to;
  int64_t count;
  DeviceBinding features[kMost];

  // A block for each.
  LOWBIT_DEVICE void operator()(int64_t f) const {
    const auto* from = reinterpret_cast<const uint8_t*>(features + f);
    for (size_t at = 8 * thread_index(); at < sizeof *to; at += 8 * kThreads) {
      store_aligned(reinterpret_cast<uint8_t*>(to + f) + at, load_aligned<uint64_t>(from + at));
    }
  }
};

uint32_t plain_rows(const Lookup& lookup, const TableBinding& feature) {
  const bool is_plain = !feature.remap.present() &&
                        is_aligned(lookup.indices.data, int(size_of(lookup.indices.dtype)));
  return is_plain ? uint32_t(min<int64_t>(feature.table->rows, UINT32_MAX)) : 0;
}

}  // namespace

int64_t feature_workspace_bytes(const Lookup& lookup) {
  if (lookup.feature_count <= kFeaturesInLaunch) return 0;
  return lookup.feature_count * int64_t{sizeof(DeviceBinding)};
}

const char* why_not_lookup(const Lookup& lookup) {
  for (int64_t f = 0; f < lookup.feature_count; ++f) {
    if (const char* reason = why_not_row_of(lookup.feature(f).table->cols)) return reason;
  }
  return nullptr;
}

LookupLaunches::LookupLaunches(Queue& queue, const Lookup& lookup, Kind kind, int64_t items,
                               int64_t block_items)
    : queue_(queue),
      kind_(kind),
      items_(items),
      block_items_(block_items),
      wanted_(uint64_t{1} << launch_of(source_of(*lookup.feature(0).table))),
      sent_{lookup, queue.launch().faults, 0, nullptr, {}} {
  if (lookup.skipped != nullptr) queue.fill(lookup.skipped, 0, sizeof *lookup.skipped);
}

bool LookupLaunches::next() {
  if (wanted_ == done_) return false;
  reader_ = std::countr_zero(wanted_ & ~done_);
  done_ |= uint64_t{1} << reader_;
  blocks_ = sent_.count = 0;

  const Lookup& lookup = sent_.lookup;
  auto* workspace = reinterpret_cast<DeviceBinding*>(queue_.launch().workspace);
  UploadFeatures upload = {{}, workspace, 0, {}};
  const auto flush = [&] {
    queue_.run(upload, upload.count);
    upload.to += std::exchange(upload.count, 0);
  };
  int64_t out_col = 0;
  for (int64_t f = 0; f < lookup.feature_count; ++f) {
    const TableBinding feature = lookup.feature(f);
    const StepSource table = source_of(*feature.table);
    wanted_ |= uint64_t{1} << launch_of(table);
    if (launch_of(table) == reader_) {
      const int64_t blocks = ceil_div(items_ * steps_in(feature.table->cols), block_items_);
      if (upload.count == UploadFeatures::kMost) flush();
      upload.features[upload.count++] = {
          table,   feature.remap, feature.padding_idx,        f * lookup.batch, out_col,
          blocks_, blocks,        plain_rows(lookup, feature)};
      blocks_ += blocks;
      ++sent_.count;
    }
    out_col += feature.table->cols;
  }
  const bool uploads = sent_.count > kFeaturesInLaunch;
  sent_.uploaded = uploads ? workspace : nullptr;
  if (uploads)
    flush();
  else
    std::copy_n(upload.features, upload.count, sent_.features);
  return true;
}

}  // namespace lowbit::gpu
