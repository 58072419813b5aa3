/* A program written against release 0.2, and compiled against that release's headers. It calls
 * every function that 0.2 added, and must pass with every later library. It runs in its own folder.
 * Never change it. */
#include <lowbit/checkpoint.h>
#include <lowbit/lowbit.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(claim) \
  if (!(claim)) fprintf(stderr, "line %d: %s. %s\n", __LINE__, #claim, error.message), exit(1)
#define OK(call) CHECK((call) == LOWBIT_OK)

enum { N = 4, K = 32, ROW_BYTES = 34 };

static lowbit_error error;
static lowbit_context* context;
static lowbit_plan plan = {.struct_size = sizeof plan};

static lowbit_dense floats(float* data, int64_t rows, int64_t cols) {
  return (lowbit_dense){data, rows * cols * sizeof(float), rows, cols, 0, LOWBIT_F32, 0};
}

static lowbit_dense list(int32_t* data, int64_t count) {
  return (lowbit_dense){data, count * sizeof(int32_t), 1, count, 0, LOWBIT_I32, 0};
}

static int is_near(float found, float expected) {
  return found > 0.99F * expected && found < 1.01F * expected;
}

static const lowbit_tensor* make_tensor(void* data) {
  static char storage[3][LOWBIT_HANDLE_BYTES];
  const lowbit_format_desc scheme = {.struct_size = sizeof scheme, .scheme = LOWBIT_SCHEME_Q8_0};
  const lowbit_format* made = NULL;
  const lowbit_format* parsed = NULL;
  OK(lowbit_format_create_in(&scheme, storage[0], LOWBIT_HANDLE_BYTES, &made, &error));
  OK(lowbit_format_parse_in("q8_0", storage[1], LOWBIT_HANDLE_BYTES, &parsed, &error));
  CHECK(strcmp(lowbit_format_name(made), lowbit_format_name(parsed)) == 0);

  const lowbit_plane plane = {data, (uint64_t)N * ROW_BYTES, 0, LOWBIT_PLANE_DATA, 0};
  const lowbit_tensor_desc desc = {sizeof desc, made, N, K, &plane, 1, 0, 0, 0};
  const lowbit_tensor* tensor = NULL;
  OK(lowbit_tensor_create_in(&desc, storage[2], LOWBIT_HANDLE_BYTES, &tensor, &error));
  return tensor;
}

/* Row n gets n + 1 in every column. */
static void quantize_with_statistics(const lowbit_tensor* tensor) {
  static float values[N][K];
  static float hessian[K][K];
  for (int k = 0; k < K; ++k) {
    hessian[k][k] = 1;
    for (int n = 0; n < N; ++n) values[n][k] = (float)(n + 1);
  }
  lowbit_quantize_args weighted = {sizeof weighted, floats(values[0], N, K), tensor,
                                   .importance = floats(values[0], 1, K)};
  OK(lowbit_quantize(context, &weighted, &error));

  lowbit_factor_hessian_args factoring = {sizeof factoring, floats(hessian[0], K, K), NULL, 0,
                                          NULL};
  OK(lowbit_factor_hessian_query(context, &factoring, &plan, &error));
  factoring.factor_bytes = plan.output_bytes;
  OK(lowbit_alloc(context, plan.output_bytes, &factoring.factor, &error));
  OK(lowbit_factor_hessian(context, &factoring, &error));
  lowbit_quantize_args corrected = {sizeof corrected, floats(values[0], N, K), tensor,
                                    .hessian_factor = factoring.factor,
                                    .hessian_factor_bytes = factoring.factor_bytes};
  OK(lowbit_quantize(context, &corrected, &error));
  lowbit_free(context, factoring.factor);
}

static void multiply_by_experts(const lowbit_tensor* stacked) {
  float x[K] = {127};
  float out[3][2];
  int32_t ids[] = {1, -1, 0};
  lowbit_grouped_matmul_args args = {sizeof args,       floats(x, 1, K),
                                     list(ids, 3),      .stacked = stacked,
                                     .expert_count = 2, .out = floats(out[0], 3, 2)};
  OK(lowbit_grouped_matmul_query(context, &args, &plan, &error));
  OK(lowbit_grouped_matmul(context, &args, &error));
  CHECK(is_near(out[0][1], 4 * 127) && out[1][0] == 0 && is_near(out[2][0], 127));
}

static void pool_a_set(const lowbit_tensor* table) {
  const lowbit_feature feature = {.table = table};
  lowbit_table_set* set = NULL;
  OK(lowbit_table_set_create(context, &feature, 1, &set, &error));
  float out[K];
  int32_t indices[] = {1, 3};
  int32_t offsets[] = {0, 2};
  lowbit_embedding_bag_args args = {sizeof args, .indices = list(indices, 2),
                                    .offsets = list(offsets, 2), .out = floats(out, 1, K),
                                    .table_set = set};
  OK(lowbit_embedding_bag(context, &args, &error));
  CHECK(is_near(out[K - 1], 6));
  lowbit_table_set_destroy(set);
}

static void ask_a_cpu_about_streams(void) {
  uint64_t capture = 1;
  void* event = NULL;
  int32_t is_done = 0;
  OK(lowbit_stream_synchronize(context, NULL, &error));
  OK(lowbit_wait_for_device(context, &error));
  OK(lowbit_stream_capture_id(context, NULL, &capture, &error));
  CHECK(capture == 0);
  CHECK(lowbit_event_record(context, NULL, &event, &error) == LOWBIT_UNSUPPORTED);
  CHECK(lowbit_stream_wait_event(context, NULL, &capture, &error) == LOWBIT_UNSUPPORTED);
  CHECK(lowbit_event_is_done(context, &capture, &is_done, &error) == LOWBIT_UNSUPPORTED);
  lowbit_event_destroy(context, NULL);
}

/* GOMP_parallel, for a team of one. */
static void run_alone(void (*work)(void*), void* data, unsigned threads, unsigned flags) {
  (void)threads, (void)flags;
  work(data);
}

static void add_number(void* sum, int32_t i) { *(int32_t*)sum += i; }

static void open_a_checkpoint(void) {
  lowbit_checkpoint* checkpoint = NULL;
  const lowbit_tensor* tensor = NULL;
  lowbit_dense input;
  OK(lowbit_checkpoint_open("checkpoint.safetensors", &checkpoint, &error));
  CHECK(strcmp(lowbit_checkpoint_tensor_name(checkpoint, 0), "deepspeed") == 0);
  OK(lowbit_checkpoint_tensor(checkpoint, "q4_k", &tensor, &error));
  OK(lowbit_checkpoint_dense(checkpoint, "input", &input, &error));
  CHECK(lowbit_tensor_cols(tensor) == 256 && input.cols == 256 && input.dtype == LOWBIT_F32);
  lowbit_checkpoint_close(checkpoint);
}

int main(void) {
  OK(lowbit_context_create(NULL, &context, &error));
  CHECK(strcmp(lowbit_known_format_name(0), "int1") == 0 && lowbit_known_format_name(-1) == NULL);

  void* data = NULL;
  OK(lowbit_alloc_async(context, (uint64_t)N * ROW_BYTES, NULL, &data, &error));
  const lowbit_tensor* tensor = make_tensor(data);
  quantize_with_statistics(tensor);
  multiply_by_experts(tensor);
  pool_a_set(tensor);
  OK(lowbit_free_async(context, data, NULL, &error));
  ask_a_cpu_about_streams();

  int32_t sum = 0;
  lowbit_openmp_parallel_for((void*)run_alone, 5, add_number, &sum);
  CHECK(sum == 10);

  open_a_checkpoint();
  lowbit_context_destroy(context);
  return 0;
}
