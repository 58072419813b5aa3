#include "tests/simt/copies.h"

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "tests/simt/block.h"

namespace simt {
namespace {

constexpr size_t kCopyBytes = 16;

struct Copy {
  void* to;
  const void* from;  // null for zeros
  int batch;
};

struct Thread {
  std::vector<Copy> copies;
  int committed = 0;
};

Thread threads[kMostThreads];
int lateness = 0;

}  // namespace

void copy_async(void* shared, const void* global, bool present) {
  const uintptr_t source = present ? reinterpret_cast<uintptr_t>(global) : 0;
  if ((reinterpret_cast<uintptr_t>(shared) | source) % kCopyBytes != 0) __builtin_trap();
  Thread& own = threads[thread_index()];
  own.copies.push_back({shared, present ? global : nullptr, own.committed});
  std::memset(shared, kPoison, kCopyBytes);
}

void commit_copies() { ++threads[thread_index()].committed; }

void wait_for_copies(int pending) {
  Thread& own = threads[thread_index()];
  std::erase_if(own.copies, [&](const Copy& copy) {
    constexpr char kZeros[kCopyBytes] = {};
    if (copy.batch >= own.committed - pending - lateness) return false;
    std::memcpy(copy.to, copy.from != nullptr ? copy.from : kZeros, kCopyBytes);
    return true;
  });
}

void forget_copies() {
  const char* late = std::getenv("LOWBIT_SIMT_LATE_WAITS");
  lateness = late != nullptr ? int(std::strtol(late, nullptr, 10)) : 0;
  for (Thread& thread : threads) {
    thread.copies.clear();
    thread.committed = 0;
  }
}

}  // namespace simt
