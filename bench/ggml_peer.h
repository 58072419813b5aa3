// ggml's matmul at its best: a native build, weights repacked where it can, the graph planned once.
#pragma once

#include <memory>

#include "bench/peer.h"

namespace bench {

// Quantizes the weights to a type such as "q4_0".
std::unique_ptr<Peer> make_ggml_peer(const std::string& type, const Weights& weights, size_t copies,
                                     bool repack);

}  // namespace bench
