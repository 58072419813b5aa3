// Formats that have been made before. Making one takes a quarter as long as looking up a row, and a
// kernel has no state of its own to keep it in.
#pragma once

#include "lowbit/lowbit.h"

namespace lowbit_executorch {

// A format that lives as long as the process. Null if lowbit refuses the descriptor, or if the few
// places are taken by other formats. Any number of threads may call this.
const lowbit_format* cached_format(const lowbit_format_desc& desc);

}  // namespace lowbit_executorch
