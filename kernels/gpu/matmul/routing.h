// Sorting a grouped product's slots into tiles of one expert each, on the device.
#pragma once

#include "kernels/gpu/matmul/routes.h"

namespace lowbit::gpu {

struct RoutedTile {
  int64_t expert;  // or Routes::kNoExpert
  int64_t first;   // in the sorted slots
  int64_t rows;    // from there to the end of its expert's; 0 or less if the tile is not used
};

// It lives in a workspace.
struct Routing {
  const RoutedTile* tiles;  // null for a plain product
  const int64_t* slots;
  int64_t tile_count;

  // Enough for any ids: each expert may leave a tile partly empty, and so may the slots with none.
  static int64_t tiles_for(const GroupedProblem& p, int tile_rows) {
    return p.slots() / tile_rows + p.experts + 1;
  }
  static int64_t bytes(const GroupedProblem& p, int tile_rows) {
    return tiles_for(p, tile_rows) * int64_t{sizeof(RoutedTile)} +
           p.slots() * int64_t{sizeof(int64_t)};
  }
};

Routing enqueue_routing(const GroupedProblem& p, int tile_rows, uint8_t* memory, Queue& queue);

}  // namespace lowbit::gpu
