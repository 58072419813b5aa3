// One block of GPU threads, as fibers.
#pragma once

#include <cstdint>
#include <functional>

#pragma GCC visibility push(default)

namespace simt {

constexpr int kMostThreads = 256;
constexpr uint8_t kPoison = 0xFF;

// Each thread runs as far as it can before the next starts, and each wave before the next, so a
// missing barrier gives wrong results. False if threads wait at different places.
bool run_block(const std::function<void()>& thread, int threads, int wave);

int thread_index();

// Barriers in files whose names hold $LOWBIT_SIMT_DROP_BARRIERS do nothing.
void barrier(const char* file, int line);
void wave_barrier(const char* file, int line);

// The first of a block's threads to ask gets exactly this many bytes for it, full of poison.
void reserve_shared(int bytes);
uint8_t* dynamic_shared();

// Both wait for the whole wave.
uint32_t shuffle(uint32_t own, int lane);
void load_matrices(uint32_t (&words)[4], const void* shared_row);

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
