/* selftest ISA: runs the library's self-test, and fails unless it ran kernels of that instruction
 * set. */
#include <lowbit/lowbit.h>
#include <stdio.h>
#include <string.h>

struct tally {
  const char* isa;
  long long cases;
};

static void count_cases(void* user, const char* kernel, int64_t cases, const char* failure) {
  struct tally* tally = user;
  if (failure != NULL) fprintf(stderr, "%s\n", failure);
  if (strstr(kernel, tally->isa) != NULL) tally->cases += cases;
}

int main(int count, char** arguments) {
  if (count != 2) return 2;
  struct tally tally = {.isa = arguments[1]};
  const lowbit_selftest_args args = {
      .struct_size = sizeof args, .report = count_cases, .user = &tally};
  lowbit_error error;
  lowbit_context* cpu = NULL;
  lowbit_status status = lowbit_context_create(NULL, &cpu, &error);
  if (status == LOWBIT_OK) status = lowbit_selftest(cpu, &args, &error);
  if (status != LOWBIT_OK) fprintf(stderr, "%s\n", error.message);
  printf("%lld cases passed on %s kernels\n", tally.cases, tally.isa);
  lowbit_context_destroy(cpu);
  return status != LOWBIT_OK || tally.cases == 0;
}
