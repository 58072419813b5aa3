// One block of GPU threads, as fibers.
#pragma once

#include <cstdint>
#include <functional>

#pragma GCC visibility push(default)

namespace simt {

// Each thread runs as far as it can before the next starts, and each wave before the next, so a
// missing barrier gives wrong results. False if threads wait at different places.
bool run_block(const std::function<void()>& thread, int threads, int wave);

int thread_index();

// Barriers in files whose names hold $LOWBIT_SIMT_DROP_BARRIERS do nothing.
void barrier(const char* file, int line);

// One lane's registers for a matrix instruction.
struct Registers {
  float* d;
  const uint32_t* a;
  const uint32_t* b;
};

struct Instruction;

// Waits for the whole wave, and then runs the instruction.
void run_together(const Instruction& instruction, const Registers& own);

}  // namespace simt

#pragma GCC visibility pop
