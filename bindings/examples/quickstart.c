/* Quantizes a small weight matrix to int4, prepacks it, then multiplies by it and looks up a row.
 */
#include <lowbit/lowbit.h>
#include <stdio.h>
#include <stdlib.h>

enum { N = 4, K = 64 };

static lowbit_error error;

static void check(lowbit_status status) {
  if (status == LOWBIT_OK) return;
  fprintf(stderr, "%s\n", error.message);
  exit(1);
}

static lowbit_dense floats(float* data, int64_t rows, int64_t cols) {
  return (lowbit_dense){data, rows * cols * sizeof(float), rows, cols, .dtype = LOWBIT_F32};
}

int main(void) {
  float weights[N][K];
  float x[K];
  for (int k = 0; k < K; ++k) {
    x[k] = 1;
    for (int n = 0; n < N; ++n) weights[n][k] = (float)((n + 1) * (k % 16 - 8));
  }

  lowbit_context* context = NULL;
  lowbit_format* format = NULL;
  check(lowbit_context_create(NULL, &context, &error));
  check(lowbit_format_parse("int4:group=32", &format, &error));

  /* The caller owns the planes; the format says how large they are. */
  lowbit_plane planes[] = {{.role = LOWBIT_PLANE_DATA}, {.role = LOWBIT_PLANE_SCALES}};
  for (int i = 0; i < 2; ++i) {
    lowbit_dense layout;
    check(lowbit_format_plane(format, planes[i].role, N, K, &layout, &error));
    planes[i].bytes = layout.bytes;
    planes[i].data = malloc(layout.bytes);
  }
  lowbit_tensor* tensor = NULL;
  lowbit_tensor_desc desc = {sizeof desc, format, N, K, planes, .plane_count = 2};
  check(lowbit_tensor_create(&desc, &tensor, &error));
  lowbit_quantize_args quantize = {sizeof quantize, .x = floats(weights[0], N, K), .out = tensor};
  check(lowbit_quantize(context, &quantize, &error));

  lowbit_tensor* packed = NULL;
  lowbit_plan plan = {.struct_size = sizeof plan};
  lowbit_prepack_args prepack = {sizeof prepack, .tensor = tensor};
  check(lowbit_prepack_query(context, &prepack, &plan, &error));
  prepack.buffer_bytes = plan.output_bytes;
  prepack.buffer = malloc(plan.output_bytes);
  check(lowbit_prepack(context, &prepack, &packed, &error));

  float y[N];
  lowbit_matmul_args matmul = {sizeof matmul, .x = floats(x, 1, K), .weights = packed,
                               .out = floats(y, 1, N), .activations = LOWBIT_ACTIVATIONS_INT8};
  check(lowbit_matmul_query(context, &matmul, &plan, &error));
  check(lowbit_matmul(context, &matmul, &error));

  float row[K];
  int32_t index = 2;
  lowbit_embedding_args embedding = {sizeof embedding, .table = packed,
                                     .indices = {&index, sizeof index, 1, 1, .dtype = LOWBIT_I32},
                                     .out = floats(row, 1, K)};
  check(lowbit_embedding(context, &embedding, &error));

  printf("y = %g %g %g %g; row 2 = %g %g ...; by %s\n", y[0], y[1], y[2], y[3], row[0], row[1],
         plan.kernel);

  lowbit_tensor_destroy(packed);
  lowbit_tensor_destroy(tensor);
  lowbit_format_destroy(format);
  lowbit_context_destroy(context);
  free(prepack.buffer);
  free(planes[0].data);
  free(planes[1].data);
  return 0;
}
