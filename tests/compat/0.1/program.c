/* A program written against release 0.1, and compiled against that release's header. It calls every
 * function, and must pass with every later library. Never change it. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "lowbit.h"

#define CHECK(claim) \
  if (!(claim)) fprintf(stderr, "line %d: %s. %s\n", __LINE__, #claim, error.message), exit(1)
#define OK(call) CHECK((call) == LOWBIT_OK)

/* Makes the query, and then the call with a workspace of that size. */
#define RUN(operation, args)                                \
  do {                                                      \
    OK(operation##_query(context, &(args), &plan, &error)); \
    lowbit_exec exec = {.struct_size = sizeof exec};        \
    exec.workspace_bytes = plan.workspace_bytes;            \
    exec.workspace = allocate(plan.workspace_bytes);        \
    (args).exec = &exec;                                    \
    OK(operation(context, &(args), &error));                \
    (args).exec = NULL;                                     \
  } while (0)

enum { N = 4, K = 32 };

static lowbit_error error;
static lowbit_context* context;
static lowbit_plan plan = {.struct_size = sizeof plan};
static float values[N][K];

static void* blocks[32];
static int block_count;

static void* allocate(uint64_t bytes) {
  OK(lowbit_alloc(context, bytes, &blocks[block_count], &error));
  return blocks[block_count++];
}

static lowbit_dense floats(float* data, int64_t rows, int64_t cols) {
  return (lowbit_dense){data, rows * cols * sizeof(float), rows, cols, 0, LOWBIT_F32, 0};
}

static lowbit_dense list(int32_t* data, int64_t count) {
  return (lowbit_dense){data, count * sizeof(int32_t), 1, count, 0, LOWBIT_I32, 0};
}

static lowbit_tensor* make_tensor(const lowbit_format* format, lowbit_plane* planes) {
  lowbit_tensor_desc desc = {sizeof desc, format, N, K, planes, 0, 0, 0, 0};
  for (int32_t role = LOWBIT_PLANE_DATA; role <= LOWBIT_PLANE_ZEROS; ++role) {
    lowbit_dense layout;
    OK(lowbit_format_plane(format, role, N, K, &layout, &error));
    if (layout.dtype == 0) continue;
    planes[desc.plane_count++] = (lowbit_plane){allocate(layout.bytes), layout.bytes, 0, role, 0};
  }
  lowbit_tensor* tensor = NULL;
  OK(lowbit_tensor_create(&desc, &tensor, &error));
  CHECK(lowbit_tensor_rows(tensor) == N && lowbit_tensor_cols(tensor) == K);
  return tensor;
}

static int are_values(const float* found, int row, int rows) {
  for (int i = 0; i < rows * K; ++i) {
    if (found[i] != values[row + i / K][i % K]) return 0;
  }
  return 1;
}

static void use(const lowbit_tensor* tensor) {
  float out[N * K];
  lowbit_dequantize_args dequantize = {sizeof dequantize, tensor, floats(out, N, K), NULL};
  RUN(lowbit_dequantize, dequantize);
  CHECK(are_values(out, 0, N));

  int32_t indices[] = {2, -1, 0};
  lowbit_embedding_args lookup = {sizeof lookup, tensor, list(indices, 3),
                                  .out = floats(out, 3, K)};
  RUN(lowbit_embedding, lookup);
  CHECK(are_values(out, 2, 1) && out[K] == 0);

  int32_t offsets[] = {0, 3};
  const lowbit_feature feature = {.table = tensor};
  lowbit_embedding_bag_args bag = {sizeof bag,       &feature,         1,
                                   list(indices, 3), list(offsets, 2), .out = floats(out, 1, K)};
  RUN(lowbit_embedding_bag, bag);
  CHECK(out[0] == -32 && out[K - 1] == 28);

  float x[K];
  float bias[N] = {1, 2, 3, 4};
  for (int k = 0; k < K; ++k) x[k] = 127;
  lowbit_matmul_args matmul = {sizeof matmul,
                               floats(x, 1, K),
                               NULL,
                               tensor,
                               floats(bias, 1, N),
                               floats(out, 1, N),
                               .activations = LOWBIT_ACTIVATIONS_INT8};
  RUN(lowbit_matmul, matmul);
  CHECK(out[0] == 1 - 16 * 127 && out[3] == 4 - 64 * 127);

  indices[1] = N;
  CHECK(lowbit_embedding(context, &lookup, &error) == LOWBIT_OUT_OF_RANGE && error.position == 1);
  CHECK(strcmp(lowbit_status_name(error.status), "LOWBIT_OUT_OF_RANGE") == 0);
}

int main(void) {
  const lowbit_context_desc cpu = {sizeof cpu, LOWBIT_DEVICE_CPU, .threads = 2};
  const lowbit_selftest_args selftest = {sizeof selftest, "prepack", NULL, NULL};
  int32_t count = 0;
  OK(lowbit_device_count(&cpu, &count, &error));
  OK(lowbit_context_create(&cpu, &context, &error));
  CHECK(count == 1 && lowbit_context_threads(context) == 2 && strchr(lowbit_version(), '.'));
  CHECK(lowbit_context_device_name(context) && lowbit_context_kernel_name(context, 0));
  OK(lowbit_selftest(context, &selftest, &error));

  lowbit_format* q4_0 = NULL;
  lowbit_format* int4 = NULL;
  lowbit_format_desc desc = {sizeof desc, LOWBIT_SCHEME_INT, 4, K, .zeros = LOWBIT_NO};
  OK(lowbit_format_parse("Q4_0", &q4_0, &error));
  OK(lowbit_format_create(&desc, &int4, &error));
  OK(lowbit_format_describe(int4, &desc, &error));
  CHECK(desc.scale_dtype == LOWBIT_F16);
  lowbit_plane planes[2][3];
  lowbit_tensor* tensors[3] = {make_tensor(q4_0, planes[0]), make_tensor(int4, planes[1]), NULL};
  lowbit_format_destroy(q4_0);
  lowbit_format_destroy(int4);
  CHECK(strcmp(lowbit_format_name(lowbit_tensor_format(tensors[1])),
               "int4:group=32,zeros=no,scale=f16") == 0);

  for (int n = 0; n < N; ++n) {
    for (int k = 0; k < K; ++k) values[n][k] = (float)((n + 1) * (k % 16 - 8));
  }
  lowbit_quantize_args quantize = {sizeof quantize, floats(values[0], N, K), .out = tensors[0]};
  RUN(lowbit_quantize, quantize);
  unsigned char bytes[4];
  OK(lowbit_copy(context, bytes, planes[0][0].data, sizeof bytes, NULL, &error));
  OK(lowbit_synchronize(context, NULL, &error));
  CHECK(memcmp(bytes, "\x00\x3C\x00\x11", sizeof bytes) == 0);
  lowbit_convert_args convert = {sizeof convert, tensors[0], tensors[1], NULL, 0, 0};
  RUN(lowbit_convert, convert);
  lowbit_prepack_args prepack = {sizeof prepack, tensors[1], NULL, 0, NULL};
  OK(lowbit_prepack_query(context, &prepack, &plan, &error));
  prepack.buffer_bytes = plan.output_bytes;
  prepack.buffer = allocate(plan.output_bytes);
  OK(lowbit_prepack(context, &prepack, &tensors[2], &error));

  for (int i = 0; i < 3; ++i) use(tensors[i]);
  for (int i = 0; i < 3; ++i) lowbit_tensor_destroy(tensors[i]);
  while (block_count > 0) lowbit_free(context, blocks[--block_count]);
  lowbit_context_destroy(context);
  return 0;
}
