#include "pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <limits>
#include <string>

namespace lowbit_for_ggml {
namespace {

uintptr_t round_up(uintptr_t value, uintptr_t step) { return (value + step - 1) / step * step; }

// A line of the list starts like "7f00a000-7f00b000 r--s ".
bool is_in_shared_read_only_map(uintptr_t begin, uintptr_t end) {
  std::ifstream maps("/proc/self/maps");
  uintptr_t first = 0;
  uintptr_t last = 0;
  char dash = 0;
  std::string access;
  while (maps >> std::hex >> first >> dash >> last >> access) {
    if (begin < last) return first <= begin && end <= last && access == "r--s";
    maps.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  }
  return false;
}

}  // namespace

void* allocate_weights(size_t bytes) {
  constexpr size_t kHugePage = 2 << 20;
  void* memory = std::aligned_alloc(kHugePage, round_up(bytes, kHugePage));
#if defined(MADV_HUGEPAGE)
  if (memory != nullptr) madvise(memory, bytes, MADV_HUGEPAGE);
#endif
  return memory;
}

void release_if_mapped(const void* start, size_t bytes) {
  const auto page = uintptr_t(sysconf(_SC_PAGESIZE));
  const auto address = reinterpret_cast<uintptr_t>(start);
  const uintptr_t begin = round_up(address, page);
  const uintptr_t end = (address + bytes) / page * page;
  if (begin >= end || !is_in_shared_read_only_map(begin, end)) return;
  madvise(static_cast<char*>(const_cast<void*>(start)) + (begin - address), end - begin,
          MADV_DONTNEED);
}

}  // namespace lowbit_for_ggml
