#include "tests/simt/block.h"

#include <algorithm>
#include <boost/context/detail/fcontext.hpp>
#include <cstdlib>
#include <cstring>
#include <span>
#include <vector>

#include "tests/simt/instructions.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

namespace simt {
namespace {

namespace context = boost::context::detail;

constexpr int kMostThreads = 256;
constexpr size_t kStackBytes = (128 << 10) + 320;  // an odd size spreads the stacks over the cache

// Where a thread has stopped.
struct Stop {
  enum { kNotYet, kBarrier, kInstruction, kEnd } kind;
  const void* what;  // a barrier's file, or an instruction
  int line;

  bool operator==(const Stop&) const = default;
};

struct Fiber {
  context::fcontext_t resume;
  Stop stop;
};

// The runtime's lock lets one block run at a time.
struct Block {
  const std::function<void()>* thread;
  const char* dropped;
  Fiber fibers[kMostThreads];
  Registers registers[kMostThreads];
  int current;
  context::fcontext_t scheduler;
  const void* scheduler_stack;
  size_t scheduler_stack_bytes;
  unsigned count;
} block;

char* stack_of(int thread) {
  static std::vector<char> stacks(kMostThreads * kStackBytes);
  return stacks.data() + thread * kStackBytes;
}

// AddressSanitizer must be told of each change of stack.
void leaving([[maybe_unused]] const void* to_stack, [[maybe_unused]] size_t bytes) {
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_start_switch_fiber(nullptr, to_stack, bytes);
#endif
}

void arrived([[maybe_unused]] bool from_scheduler) {
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_finish_switch_fiber(nullptr, from_scheduler ? &block.scheduler_stack : nullptr,
                                  from_scheduler ? &block.scheduler_stack_bytes : nullptr);
#endif
}

void stop_at(const Stop& stop) {
  block.fibers[block.current].stop = stop;
  leaving(block.scheduler_stack, block.scheduler_stack_bytes);
  block.scheduler = context::jump_fcontext(block.scheduler, nullptr).fctx;
  arrived(true);
}

// A fiber is never unwound: it serves one block after another.
void serve(context::transfer_t from) {
  arrived(true);
  block.scheduler = from.fctx;
  while (true) {
    (*block.thread)();
    stop_at({Stop::kEnd, nullptr, 0});
  }
}

void resume(int thread) {
  Fiber& fiber = block.fibers[block.current = thread];
  leaving(stack_of(thread), kStackBytes);
  fiber.resume = context::jump_fcontext(fiber.resume, nullptr).fctx;
  arrived(false);
}

bool stopped_together(int first, int count) {
  return std::all_of(block.fibers + first, block.fibers + first + count,
                     [&](const Fiber& fiber) { return fiber.stop == block.fibers[first].stop; });
}

// Up to the next barrier, or the end.
bool run_wave(int first, int wave, bool backwards) {
  while (true) {
    for (int lane = 0; lane < wave; ++lane) resume(first + (backwards ? wave - 1 - lane : lane));
    if (!stopped_together(first, wave)) return false;
    const Stop& stop = block.fibers[first].stop;
    if (stop.kind != Stop::kInstruction) return true;
    if (!execute(*static_cast<const Instruction*>(stop.what),
                 {block.registers + first, size_t(wave)})) {
      return false;
    }
  }
}

}  // namespace

bool run_block(const std::function<void()>& thread, int threads, int wave) {
  block.thread = &thread;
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
  if (block.dropped != nullptr && std::strstr(file, block.dropped) != nullptr) return;
  stop_at({Stop::kBarrier, file, line});
}

void run_together(const Instruction& instruction, const Registers& own) {
  block.registers[block.current] = own;
  stop_at({Stop::kInstruction, &instruction, 0});
}

}  // namespace simt
