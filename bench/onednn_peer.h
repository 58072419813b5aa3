// oneDNN's f32 x int4 matmul at its best: the faster weight layout, the primitive made once.
#pragma once

#include <memory>

#include "bench/peer.h"

namespace bench {

// Quantizes [n, k] weights to int4, with an f32 scale for each 32 columns.
std::unique_ptr<Peer> make_onednn_peer(const Weights& weights, size_t copies);

}  // namespace bench
