// lowbit's kernels for ExecuTorch's runtime: lowbit::linear and lowbit::embedding, and the stock
// quantized embeddings of ExecuTorch and torchao. docs/executorch.md lists them.
//
// The first call of either function makes lowbit's context and starts the runtime's thread pool, so
// that no kernel has to allocate.
#pragma once

#include <executorch/runtime/kernel/operator_registry.h>

#include "lowbit/lowbit.h"

namespace lowbit_executorch {

// Makes these the kernels of every method that is loaded from now on. Where a stock kernel is
// registered under the same name, lowbit's takes its place.
//
// Call it from main or later, when the stock libraries have registered, and while no other thread
// is loading a method. Calling it again changes nothing. liblowbit_executorch.so needs no call.
ET_NODISCARD LOWBIT_API executorch::runtime::Error register_kernels();

// The same kernels, with the registry left alone: for load_method's `kernel_registry`. They are
// static.
LOWBIT_API executorch::runtime::Span<const executorch::runtime::Kernel> kernels();

}  // namespace lowbit_executorch
