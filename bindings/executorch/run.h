// Runs lowbit's operations on the runtime's threads, with workspaces from its temporary allocator.
#pragma once

#include "bindings/executorch/operands.h"

namespace lowbit_executorch {

// Does all that a first call would allocate for. A failure is reported by each call too.
Error prepare_to_run();

// Resizes `out`, and fills it with the table's rows.
Error run_embedding(const Weights& table, const Tensor& indices, Tensor& out);

Error run_matmul(KernelRuntimeContext& host, lowbit_matmul_args args);

}  // namespace lowbit_executorch
