#include "kernels/gpu/embedding/lookup.h"

namespace lowbit::gpu {
namespace {

struct UploadFeatures : PlainBlocks {
  DeviceLookup from;
  DeviceBinding* to;
  int64_t count;

  LOWBIT_DEVICE void operator()(int64_t /*block*/) const {
    const auto* bytes = reinterpret_cast<const uint8_t*>(from.features);
    for (int64_t at = 8 * thread_index(); at < count * int64_t{sizeof *to}; at += 8 * kThreads) {
      store_aligned(reinterpret_cast<uint8_t*>(to) + at, load_aligned<uint64_t>(bytes + at));
    }
  }
};

}  // namespace

int64_t feature_workspace_bytes(const Lookup& lookup) {
  if (lookup.feature_count <= kFeaturesInLaunch) return 0;
  return lookup.feature_count * int64_t{sizeof(DeviceBinding)};
}

DeviceLookup send_lookup(Queue& queue, const Lookup& lookup,
                         int64_t (*blocks_for)(int64_t batch, int64_t cols), int64_t* blocks) {
  if (lookup.skipped != nullptr) queue.fill(lookup.skipped, 0, sizeof *lookup.skipped);
  const bool uploads = feature_workspace_bytes(lookup) > 0;
  auto* workspace = reinterpret_cast<DeviceBinding*>(queue.launch().workspace);
  DeviceLookup sent = {lookup, queue.launch().faults, uploads ? workspace : nullptr, {}};
  int64_t out_col = 0;
  int64_t first_block = 0;
  for (int64_t f = 0; f < lookup.feature_count; ++f) {
    const TableBinding feature = lookup.feature(f);
    const int64_t within = f % kFeaturesInLaunch;
    sent.features[within] = {*feature.table, feature.remap, feature.padding_idx, out_col,
                             first_block};
    out_col += feature.table->cols;
    if (blocks_for != nullptr) first_block += blocks_for(lookup.batch, feature.table->cols);
    if (uploads && (within + 1 == kFeaturesInLaunch || f + 1 == lookup.feature_count)) {
      queue.run(UploadFeatures{{}, sent, workspace + f - within, within + 1}, 1);
    }
  }
  if (blocks != nullptr) *blocks = first_block;
  return sent;
}

}  // namespace lowbit::gpu
