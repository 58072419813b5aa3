#include "tests/process/allocator.h"

#include <errno.h>
#include <stdatomic.h>
#include <stddef.h>

/* NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): glibc's own */
void* __libc_malloc(size_t size);
void* __libc_calloc(size_t count, size_t size);
void* __libc_realloc(void* block, size_t size);
void* __libc_memalign(size_t alignment, size_t size);
void __libc_free(void* block);
/* NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming) */

static atomic_long asked, live, first_failure, failures;

long allocations(void) { return asked; }
long live_blocks(void) { return live; }

void fail_allocations(long allowed, long count) {
  failures = 0;
  first_failure = asked + allowed;
  failures = count;
}

static int is_allowed(void) {
  const long number = asked++;
  if (number < first_failure || number - first_failure >= failures) return 1;
  errno = ENOMEM;
  return 0;
}

static void* counted(void* block) {
  live += block != NULL;
  return block;
}

void* malloc(size_t size) { return is_allowed() ? counted(__libc_malloc(size)) : NULL; }

void* calloc(size_t count, size_t size) {
  return is_allowed() ? counted(__libc_calloc(count, size)) : NULL;
}

void* aligned_alloc(size_t alignment, size_t size) {
  return is_allowed() ? counted(__libc_memalign(alignment, size)) : NULL;
}

void* memalign(size_t alignment, size_t size) { return aligned_alloc(alignment, size); }

int posix_memalign(void** block, size_t alignment, size_t size) {
  *block = aligned_alloc(alignment, size);
  return *block != NULL ? 0 : ENOMEM;
}

void* realloc(void* block, size_t size) {
  if (block == NULL) return malloc(size);
  return is_allowed() ? __libc_realloc(block, size > 0 ? size : 1) : NULL;
}

void free(void* block) {
  live -= block != NULL;
  __libc_free(block);
}
