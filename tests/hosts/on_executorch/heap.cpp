// Replaces the C library's allocator whole, which works in a static program as in a dynamic one.
// Nothing is ever reused, so every block starts as zeros.
#include "heap.h"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstddef>
#include <cstring>

namespace {

constexpr size_t kHeapBytes = size_t{1} << 30;

std::atomic<int64_t> allocations;
std::atomic<size_t> used;

// A block's size lies just before it, for realloc.
size_t& size_of(void* block) { return static_cast<size_t*>(block)[-1]; }

void* take(size_t alignment, size_t bytes) {
  static void* const heap = mmap(nullptr, kHeapBytes, PROT_READ | PROT_WRITE,
                                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  ++allocations;
  alignment = std::max(alignment, alignof(std::max_align_t));
  const size_t room = sizeof(size_t) + alignment + bytes;
  const size_t start = used.fetch_add(room);
  if (heap == MAP_FAILED || bytes > kHeapBytes || start + room > kHeapBytes) return nullptr;
  char* block = static_cast<char*>(heap) + start + sizeof(size_t);
  block += -reinterpret_cast<uintptr_t>(block) % alignment;
  size_of(block) = bytes;
  return block;
}

}  // namespace

int64_t heap_allocations() { return allocations; }

extern "C" {

void* malloc(size_t bytes) noexcept { return take(0, bytes); }
void* calloc(size_t count, size_t bytes) noexcept { return take(0, count * bytes); }
void* memalign(size_t alignment, size_t bytes) noexcept { return take(alignment, bytes); }
void* aligned_alloc(size_t alignment, size_t bytes) noexcept { return take(alignment, bytes); }
void free(void* /*block*/) noexcept {}
size_t malloc_usable_size(void* block) noexcept { return block != nullptr ? size_of(block) : 0; }

int posix_memalign(void** block, size_t alignment, size_t bytes) noexcept {
  *block = take(alignment, bytes);
  return *block != nullptr ? 0 : ENOMEM;
}

void* realloc(void* block, size_t bytes) noexcept {
  void* moved = take(0, bytes);
  if (block != nullptr && moved != nullptr) {
    std::memcpy(moved, block, std::min(bytes, size_of(block)));
  }
  return moved;
}

}  // extern "C"
