// Asynchronous copies to shared memory. A copy's destination holds poison, which is a NaN in every
// float type, from its start until its own thread waits for it.
#pragma once

#pragma GCC visibility push(default)

namespace simt {

// 16 bytes, or zeros.
void copy_async(void* shared, const void* global, bool present);
void commit_copies();

// Leaves at most this many committed batches pending, and $LOWBIT_SIMT_LATE_WAITS more.
void wait_for_copies(int pending);

// At the start of a block.
void forget_copies();

}  // namespace simt

#pragma GCC visibility pop
