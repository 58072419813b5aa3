#include "tests/simt/block.h"

#include <algorithm>
#include <boost/context/detail/fcontext.hpp>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "tests/simt/copies.h"
#include "tests/simt/instructions.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

namespace simt {
namespace {

namespace context = boost::context::detail;

constexpr int kScheduler = -1;                     // in place of a thread's number
constexpr size_t kStackBytes = (128 << 10) + 320;  // an odd size spreads the stacks over the cache

// Where a thread has stopped.
struct Stop {
  enum { kNotYet, kBarrier, kWaveBarrier, kShuffle, kMatrixLoad, kInstruction, kEnd } kind;
  const void* what;  // a barrier's file, or an instruction
  int line;

  bool operator==(const Stop&) const = default;
};

struct Fiber {
  context::fcontext_t resume;
  Stop stop;
  uint32_t offered;  // to a shuffle
  int wanted_lane;
  const void* row;  // for a matrix load
  uint32_t received[4];
};

struct alignas(16) SharedPacket {
  uint8_t bytes[16];
};

// The runtime's lock lets one block run at a time.
struct Block {
  const std::function<void()>* thread;
  const char* dropped;
  Fiber fibers[kMostThreads];
  Registers registers[kMostThreads];
  int current = kScheduler;
  int previous;
  int last_lane;  // of the running wave, in its direction
  int direction;
  context::fcontext_t scheduler;
  const void* scheduler_stack;
  size_t scheduler_stack_bytes;
  unsigned count;
  std::unique_ptr<SharedPacket[]> shared;
} block;

char* stack_of(int thread) {
  static std::vector<char> stacks(kMostThreads * kStackBytes);
  return stacks.data() + thread * kStackBytes;
}

// Whoever is resumed keeps the place of the one that left. AddressSanitizer must be told of each
// change of stack.
void arrive(context::transfer_t from) {
  const bool from_scheduler = block.previous == kScheduler;
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_finish_switch_fiber(nullptr, from_scheduler ? &block.scheduler_stack : nullptr,
                                  from_scheduler ? &block.scheduler_stack_bytes : nullptr);
#endif
  (from_scheduler ? block.scheduler : block.fibers[block.previous].resume) = from.fctx;
}

void switch_to(int thread) {
  const bool to_scheduler = thread == kScheduler;
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_start_switch_fiber(nullptr, to_scheduler ? block.scheduler_stack : stack_of(thread),
                                 to_scheduler ? block.scheduler_stack_bytes : kStackBytes);
#endif
  block.previous = std::exchange(block.current, thread);
  arrive(context::jump_fcontext(to_scheduler ? block.scheduler : block.fibers[thread].resume,
                                nullptr));
}

// A lane hands over to the next itself, which halves the switches.
void stop_at(const Stop& stop) {
  block.fibers[block.current].stop = stop;
  switch_to(block.current == block.last_lane ? kScheduler : block.current + block.direction);
}

// A fiber is never unwound: it serves one block after another.
void serve(context::transfer_t from) {
  arrive(from);
  while (true) {
    (*block.thread)();
    stop_at({Stop::kEnd, nullptr, 0});
  }
}

bool stopped_together(int first, int count) {
  return std::all_of(block.fibers + first, block.fibers + first + count,
                     [&](const Fiber& fiber) { return fiber.stop == block.fibers[first].stop; });
}

// A shuffle stays within each 32 lanes.
void run_shuffle(std::span<Fiber> lanes) {
  for (size_t lane = 0; lane < lanes.size(); ++lane) {
    lanes[lane].received[0] = lanes[lane / 32 * 32 + lanes[lane].wanted_lane].offered;
  }
}

// PTX's ldmatrix.m8n8.x4: lane 8i + r gives the address of row r of matrix i, and each four lanes
// in turn receive a row, a word each.
void run_matrix_load(std::span<Fiber> lanes) {
  for (int matrix = 0; matrix < 4; ++matrix) {
    for (int row = 0; row < 8; ++row) {
      const auto* words = static_cast<const uint32_t*>(lanes[8 * matrix + row].row);
      if (reinterpret_cast<uintptr_t>(words) % 16 != 0) __builtin_trap();
      for (int word = 0; word < 4; ++word) {
        std::memcpy(&lanes[4 * row + word].received[matrix], words + word, sizeof *words);
      }
    }
  }
}

// Up to the next barrier, or the end.
bool run_wave(int first, int wave, bool backwards) {
  const std::span lanes(block.fibers + first, wave);
  block.direction = backwards ? -1 : 1;
  block.last_lane = backwards ? first : first + wave - 1;
  while (true) {
    switch_to(backwards ? first + wave - 1 : first);
    if (!stopped_together(first, wave)) return false;
    const Stop& stop = lanes[0].stop;
    if (stop.kind == Stop::kBarrier || stop.kind == Stop::kEnd) return true;
    if (stop.kind == Stop::kShuffle) run_shuffle(lanes);
    if (stop.kind == Stop::kMatrixLoad) run_matrix_load(lanes);
    if (stop.kind == Stop::kInstruction && !execute(*static_cast<const Instruction*>(stop.what),
                                                    {block.registers + first, size_t(wave)})) {
      return false;
    }
  }
}

bool is_dropped(const char* file) {
  return block.dropped != nullptr && std::strstr(file, block.dropped) != nullptr;
}

}  // namespace

bool run_block(const std::function<void()>& thread, int threads, int wave) {
  block.thread = &thread;
  block.shared.reset();
  forget_copies();
  block.dropped = std::getenv("LOWBIT_SIMT_DROP_BARRIERS");
  for (int i = 0; i < threads; ++i) {
    if (block.fibers[i].stop.kind == Stop::kEnd) continue;
    block.fibers[i].resume = context::make_fcontext(stack_of(i) + kStackBytes, kStackBytes, serve);
  }
  const bool backwards = ++block.count % 2 == 0;
  do {
    for (int done = 0; done < threads; done += wave) {
      if (!run_wave(backwards ? threads - wave - done : done, wave, backwards)) return false;
    }
    if (!stopped_together(0, threads)) return false;
  } while (block.fibers[0].stop.kind != Stop::kEnd);
  return true;
}

int thread_index() { return block.current; }

void barrier(const char* file, int line) {
  if (!is_dropped(file)) stop_at({Stop::kBarrier, file, line});
}

void wave_barrier(const char* file, int line) {
  if (!is_dropped(file)) stop_at({Stop::kWaveBarrier, file, line});
}

void reserve_shared(int bytes) {
  if (bytes == 0 || block.shared != nullptr) return;
  const size_t packets = (bytes + sizeof(SharedPacket) - 1) / sizeof(SharedPacket);
  block.shared = std::make_unique_for_overwrite<SharedPacket[]>(packets);
  std::memset(block.shared.get(), kPoison, bytes);
}

uint8_t* dynamic_shared() { return reinterpret_cast<uint8_t*>(block.shared.get()); }

uint32_t shuffle(uint32_t own, int lane) {
  if (lane < 0 || lane >= 32) __builtin_trap();
  Fiber& fiber = block.fibers[block.current];
  fiber.offered = own;
  fiber.wanted_lane = lane;
  stop_at({Stop::kShuffle, nullptr, 0});
  return fiber.received[0];
}

void load_matrices(uint32_t (&words)[4], const void* shared_row) {
  Fiber& fiber = block.fibers[block.current];
  fiber.row = shared_row;
  stop_at({Stop::kMatrixLoad, nullptr, 0});
  std::ranges::copy(fiber.received, words);
}

void run_together(const Instruction& instruction, const Registers& own) {
  block.registers[block.current] = own;
  stop_at({Stop::kInstruction, &instruction, 0});
}

}  // namespace simt
