// Puts lowbit into ggml's own CPU device.
//
// A device of lowbit's own would split the graph at each product, and turn flash attention off. So
// a few of the CPU device's functions are replaced, each by one that goes on to call ggml's.
#pragma once

#include <ggml-backend.h>

namespace lowbit_for_ggml {

// Call it once. Back ends that exist already are left as they are.
void extend_cpu_device(ggml_backend_dev_t cpu);

}  // namespace lowbit_for_ggml
