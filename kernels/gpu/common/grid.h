// The shape of one launch, as a platform's enqueue() takes it.
#pragma once

#include <cstdint>

namespace lowbit::gpu {

struct Grid {
  int64_t first_block;
  int blocks;
  int threads;
  int shared_bytes;  // of dynamic_shared()
};

}  // namespace lowbit::gpu
