/* The process's malloc, replaced by one that counts and can fail. It needs glibc, and no sanitizer.
 */
#ifndef LOWBIT_TESTS_ALLOCATOR_H
#define LOWBIT_TESTS_ALLOCATOR_H

#ifdef __cplusplus
extern "C" {
#endif

/* Of all threads: how many blocks were ever asked for, and how many are not yet freed. */
long allocations(void);
long live_blocks(void);

/* Lets `allowed` more allocations through, and then fails `count` in a row. */
void fail_allocations(long allowed, long count);

#ifdef __cplusplus
}
#endif

#endif
