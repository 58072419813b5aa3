/* A host in C, without the C++ runtime, that loads and unloads the library again and again. */
#include <dirent.h>
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "lowbit/lowbit.h"
#include "tests/process/allocator.h"

#define CHECK(claim) \
  if (!(claim)) fprintf(stderr, "line %d: %s\n", __LINE__, #claim), exit(1)
#define FUNCTION(name) ((__typeof__(name)*)dlsym(library, #name))

static long open_files(void) {
  DIR* folder = opendir("/proc/self/fd");
  long count = 0;
  while (readdir(folder) != NULL) ++count;
  closedir(folder);
  return count;
}

static long mappings(void) {
  FILE* file = fopen("/proc/self/maps", "r");
  long count = 0;
  for (int c = 0; c != EOF; c = getc(file)) count += c == '\n';
  fclose(file);
  return count;
}

static void decode_on_threads(void* library, lowbit_context* context) {
  enum { ROWS = 1 << 14 };
  static unsigned char blocks[ROWS][18];
  static float values[ROWS][32];
  lowbit_format* format = NULL;
  lowbit_tensor* tensor = NULL;
  CHECK(FUNCTION(lowbit_format_parse)("q4_0", &format, NULL) == LOWBIT_OK);
  const lowbit_plane plane = {blocks, sizeof blocks, .role = LOWBIT_PLANE_DATA};
  const lowbit_tensor_desc desc = {sizeof desc, format, ROWS, 32, &plane, .plane_count = 1};
  CHECK(FUNCTION(lowbit_tensor_create)(&desc, &tensor, NULL) == LOWBIT_OK);
  const lowbit_dequantize_args args = {
      sizeof args, tensor, {values, sizeof values, ROWS, 32, .dtype = LOWBIT_F32}, NULL};
  CHECK(FUNCTION(lowbit_dequantize)(context, &args, NULL) == LOWBIT_OK);
  FUNCTION(lowbit_tensor_destroy)(tensor);
  FUNCTION(lowbit_format_destroy)(format);
}

static void use_once(const char* path) {
  void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  CHECK(library != NULL);

  /* The first exception of a process's life is thrown with no memory to be had. */
  lowbit_format* format = NULL;
  __typeof__(lowbit_format_parse)* parse = FUNCTION(lowbit_format_parse);
  fail_allocations(0, LONG_MAX);
  const lowbit_status starved = parse("mx4", &format, NULL);
  fail_allocations(0, 0);
  CHECK(starved == LOWBIT_OUT_OF_MEMORY);

  const lowbit_context_desc desc = {.struct_size = sizeof desc, .threads = 3};

  lowbit_context* context = NULL;
  CHECK(FUNCTION(lowbit_context_create)(&desc, &context, NULL) == LOWBIT_OK);
  decode_on_threads(library, context);
  FUNCTION(lowbit_context_destroy)(context);

  CHECK(dlclose(library) == 0);
  CHECK(dlopen(path, RTLD_NOW | RTLD_NOLOAD) == NULL);
}

int main(int argc, char** argv) {
  CHECK(argc == 2);
  /* The C++ runtime stays for good, and the loader's tables settle. */
  for (int round = 0; round < 3; ++round) use_once(argv[1]);
  const long files = open_files();
  const long mapped = mappings();
  const long live = live_blocks();
  for (int round = 0; round < 50; ++round) use_once(argv[1]);
  CHECK(live_blocks() <= live);
  CHECK(open_files() == files);
  CHECK(mappings() <= mapped);
  return 0;
}
