// What the plug-in asks of the system's paging. Both are only advice.
#pragma once

#include <cstddef>

namespace lowbit_for_ggml {

// Memory for weights, on huge pages where the system has them, or null. Free it with std::free.
void* allocate_weights(size_t bytes);

// If the bytes are in a shared, read-only map of a file, takes their pages out of the process. They
// stay in the system's cache, and come back if they are touched. llama.cpp keeps a model mapped, so
// otherwise the weights would count twice.
void release_if_mapped(const void* start, size_t bytes);

}  // namespace lowbit_for_ggml
