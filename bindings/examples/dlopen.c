/* Quantizes, looks up and multiplies with a library that is found only at run time.
 *
 *   dlopen PATH/liblowbit.so */
#include <dlfcn.h>
#include <lowbit/lowbit.h>
#include <stdio.h>
#include <stdlib.h>

enum { N = 4, K = 32, Q4_0_BLOCK = 18 };

static void* library;
static lowbit_error error;

static void require(int holds, const char* message) {
  if (holds) return;
  fprintf(stderr, "%s\n", message != NULL ? message : dlerror());
  exit(1);
}

static void* find(const char* name) {
  void* function = dlsym(library, name);
  require(function != NULL, NULL);
  return function;
}

/* The header gives each function its type, and nothing is linked. */
#define FUNCTION(name) ((__typeof__(name)*)find(#name))
#define CALL(name, ...) require(FUNCTION(name)(__VA_ARGS__, &error) == LOWBIT_OK, error.message)

static lowbit_dense floats(float* data, int64_t rows, int64_t cols) {
  return (lowbit_dense){data, rows * cols * sizeof(float), rows, cols, .dtype = LOWBIT_F32};
}

int main(int argc, char** argv) {
  library = dlopen(argc > 1 ? argv[1] : "liblowbit.so.0", RTLD_NOW);
  require(library != NULL, NULL);

  float weights[N * K];
  float x[K];
  for (int n = 0; n < N; ++n) {
    for (int k = 0; k < K; ++k) weights[n * K + k] = (float)((n + 1) * (k % 16 - 8));
  }
  for (int i = 0; i < K; ++i) x[i] = 1;

  lowbit_context* context = NULL;
  lowbit_format* format = NULL;
  lowbit_tensor* q = NULL;
  unsigned char blocks[N * Q4_0_BLOCK];
  CALL(lowbit_context_create, NULL, &context);
  CALL(lowbit_format_parse, "q4_0", &format);
  const lowbit_plane plane = {blocks, sizeof blocks, .role = LOWBIT_PLANE_DATA};
  const lowbit_tensor_desc desc = {sizeof desc, format, N, K, &plane, .plane_count = 1};
  CALL(lowbit_tensor_create, &desc, &q);

  const lowbit_quantize_args quantize = {sizeof quantize, floats(weights, N, K), .out = q};
  CALL(lowbit_quantize, context, &quantize);

  float row[K];
  int32_t index = 2;
  const lowbit_dense indices = {&index, sizeof index, 1, 1, .dtype = LOWBIT_I32};
  const lowbit_embedding_args lookup = {sizeof lookup, q, indices, .out = floats(row, 1, K)};
  CALL(lowbit_embedding, context, &lookup);

  float y[N];
  const lowbit_matmul_args matmul = {sizeof matmul, floats(x, 1, K), .weights = q,
                                     .out = floats(y, 1, N)};
  CALL(lowbit_matmul, context, &matmul);
  printf("y = %g %g %g %g; row 2 = %g %g ...\n", y[0], y[1], y[2], y[3], row[0], row[1]);

  FUNCTION(lowbit_tensor_destroy)(q);
  FUNCTION(lowbit_format_destroy)(format);
  FUNCTION(lowbit_context_destroy)(context);
  return dlclose(library);
}
