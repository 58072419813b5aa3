#include "kernels/gpu/matmul/routing.h"

namespace lowbit::gpu {
namespace {

// A block has an expert, and the first has the slots with none. It reads every id twice: to count
// the slots that come before its own, and to collect those. So no block waits for another. Their
// order varies, but no row's result depends on its place in a tile.
struct Route : PlainBlocks {
  Routes routes;
  int64_t slot_count;
  int64_t tile_rows;
  RoutedTile* tiles;
  int64_t* slots;

  LOWBIT_DEVICE void operator()(int64_t block) const {
    LOWBIT_SHARED Atomic before;
    LOWBIT_SHARED Atomic own;
    const int64_t expert = block - 1;
    if (thread_index() == 0) before = own = 0;
    barrier();
    Atomic earlier = 0;
    for (int64_t slot = thread_index(); slot < slot_count; slot += kThreads) {
      if (routes.expert_of(slot, /*reports=*/block == 0) < expert) ++earlier;
    }
    atomic_add(&before, earlier);
    barrier();
    for (int64_t slot = thread_index(); slot < slot_count; slot += kThreads) {
      if (routes.expert_of(slot, false) == expert) slots[before + atomic_add(&own, 1)] = slot;
    }
    barrier();
    // By this rule the experts' ranges of tiles meet, and each is long enough.
    const auto first = int64_t(before);
    const auto end = int64_t(before + own);
    const int64_t first_tile = first / tile_rows + block;
    for (int64_t i = thread_index(); first_tile + i <= end / tile_rows + block; i += kThreads) {
      tiles[first_tile + i] = {expert, first + i * tile_rows, end - first - i * tile_rows};
    }
  }
};

}  // namespace

Routing enqueue_routing(const GroupedProblem& p, int tile_rows, uint8_t* memory, Queue& queue) {
  const int64_t tile_count = Routing::tiles_for(p, tile_rows);
  auto* tiles = reinterpret_cast<RoutedTile*>(memory);
  auto* slots = reinterpret_cast<int64_t*>(tiles + tile_count);
  queue.run(Route{{}, routes_of(p, queue.launch()), p.slots(), tile_rows, tiles, slots},
            p.experts + 1);
  return {tiles, slots, tile_count};
}

}  // namespace lowbit::gpu
