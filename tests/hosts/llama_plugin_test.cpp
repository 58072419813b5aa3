// Weights in the plug-in's buffer, against the same weights in ggml's own. ggml's test-backend-ops
// covers weights that lie in place; test_llama_plugin.py runs it.
#include <gtest/gtest.h>
#include <sys/mman.h>

#include <functional>
#include <thread>

#include "tests/support/ggml_model.h"

namespace support {
namespace {

constexpr int64_t kCols = 512;
constexpr int64_t kRows = 176;
constexpr int64_t kExperts = 5;

ggml_backend_dev_t cpu() {
  static ggml_backend_reg* const plugin = ggml_backend_load(LOWBIT_PLUGIN_PATH);
  if (plugin == nullptr) throw std::runtime_error("the plug-in declined");
  return ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
}

// A host takes the first that supports a tensor's operator.
ggml_backend_buffer_type_t first_extra_type() {
  return reinterpret_cast<ggml_backend_dev_get_extra_bufts_t>(ggml_backend_reg_get_proc_address(
      ggml_backend_dev_backend_reg(cpu()), "ggml_backend_dev_get_extra_bufts"))(cpu())[0];
}

std::vector<float> random_values(int64_t count, unsigned seed) {
  std::mt19937 random(seed);
  std::normal_distribution<float> normal;
  std::vector<float> values(count);
  for (float& value : values) value = normal(random);
  return values;
}

std::vector<uint8_t> random_rows(ggml_type type, int64_t rows, unsigned seed) {
  std::vector<uint8_t> bytes(rows * ggml_row_size(type, kCols));
  ggml_quantize_chunk(type, random_values(rows * kCols, seed).data(), bytes.data(), 0, rows, kCols,
                      nullptr);
  return bytes;
}

struct Loaded {
  ggml_context_ptr context = make_ggml_context(1);
  ggml_tensor* tensor;
  ggml_backend_buffer_ptr buffer;

  Loaded(ggml_type type, int64_t experts, ggml_backend_buffer_type_t where)
      : tensor(ggml_new_tensor_3d(context.get(), type, kCols, kRows, experts)),
        buffer(ggml_backend_alloc_ctx_tensors_from_buft(context.get(), where)) {
    write(random_rows(type, kRows * experts, 1), 0);
  }

  void write(const std::vector<uint8_t>& bytes, size_t offset) const {
    ggml_backend_tensor_set(tensor, bytes.data(), offset, bytes.size());
  }

  std::vector<uint8_t> read(size_t offset, size_t size) const {
    std::vector<uint8_t> bytes(size);
    ggml_backend_tensor_get(tensor, bytes.data(), offset, size);
    return bytes;
  }
};

using Build = std::function<ggml_tensor*(ggml_context*, ggml_tensor* weights)>;

// The graph's float inputs are random, and its integers repeat `indices`. Empty if it fails.
std::vector<float> compute(ggml_backend_t backend, const Loaded& weights, const Build& build,
                           int threads, const std::vector<int32_t>& indices) {
  const ggml_backend_ptr owner(backend);
  ggml_backend_cpu_set_n_threads(backend, threads);
  const ggml_context_ptr context = make_ggml_context(16);
  ggml_context* ctx = context.get();
  ggml_tensor* result = build(ctx, weights.tensor);
  const ggml_backend_buffer_ptr memory(ggml_backend_alloc_ctx_tensors(ctx, backend));
  for (auto* t = ggml_get_first_tensor(ctx); t != nullptr; t = ggml_get_next_tensor(ctx, t)) {
    if (t->op != GGML_OP_NONE) continue;
    if (t->type == GGML_TYPE_F32) {
      ggml_backend_tensor_set(t, random_values(ggml_nelements(t), 2).data(), 0, ggml_nbytes(t));
      continue;
    }
    for (int i = 0; i < ggml_nelements(t); ++i) ggml_set_i32_1d(t, i, indices[i % indices.size()]);
  }
  ggml_cgraph* graph = ggml_new_graph(ctx);
  ggml_build_forward_expand(graph, result);
  if (ggml_backend_graph_compute(backend, graph) != GGML_STATUS_SUCCESS) return {};
  return {ggml_get_data_f32(result), ggml_get_data_f32(result) + ggml_nelements(result)};
}

// The same weights in lowbit's buffer and in ggml's.
struct Pair {
  Loaded ours;
  Loaded theirs;
  std::vector<int32_t> indices = {3, 0, 4, 1, 2};

  explicit Pair(ggml_type type, int64_t experts = 1)
      : ours(type, experts, first_extra_type()),
        theirs(type, experts, ggml_backend_cpu_buffer_type()) {}

  std::vector<float> by_plugin(const Build& build, int threads = 2) const {
    return compute(ggml_backend_dev_init(cpu(), nullptr), ours, build, threads, indices);
  }

  // A back end that does not come from the device is stock.
  std::vector<float> by_ggml(const Build& build) const {
    return compute(ggml_backend_cpu_init(), theirs, build, 2, indices);
  }

  // They round x differently, so equal results would mean that lowbit had not run.
  void expect_close(const Build& build) const {
    const std::vector<float> found = by_plugin(build, 1);
    const std::vector<float> expected = by_ggml(build);
    ASSERT_EQ(found.size(), expected.size());
    EXPECT_LT(distance(found, expected), 0.015);
    EXPECT_NE(found, expected);
    for (const int threads : {2, 5}) EXPECT_EQ(by_plugin(build, threads), found);
  }
};

Build product(int64_t tokens) {
  return [=](ggml_context* ctx, ggml_tensor* weights) {
    return ggml_mul_mat(ctx, weights, ggml_new_tensor_2d(ctx, GGML_TYPE_F32, kCols, tokens));
  };
}

ggml_tensor* lookup(ggml_context* ctx, ggml_tensor* weights) {
  return ggml_get_rows(ctx, weights, ggml_new_tensor_1d(ctx, GGML_TYPE_I32, 9));
}

class EachType : public testing::TestWithParam<ggml_type> {};

TEST_P(EachType, MultipliesAsGgmlDoesOnAnyNumberOfThreads) {
  const Pair pair(GetParam());
  for (const int64_t tokens : {1, 7, 300}) pair.expect_close(product(tokens));
}

// llama.cpp's ids are the first columns of a wider matrix.
TEST_P(EachType, MultipliesExperts) {
  Pair pair(GetParam(), kExperts);
  pair.indices = {3, 0, 4, 1, -1, 2, 0};
  for (const int64_t tokens : {1, 90}) {
    for (const int64_t rows_for_a_token : {1, 2}) {
      pair.expect_close([&](ggml_context* ctx, ggml_tensor* experts) {
        ggml_tensor* ranks = ggml_new_tensor_2d(ctx, GGML_TYPE_I32, kExperts, tokens);
        return ggml_mul_mat_id(
            ctx, experts, ggml_new_tensor_3d(ctx, GGML_TYPE_F32, kCols, rows_for_a_token, tokens),
            ggml_view_2d(ctx, ranks, 2, tokens, ranks->nb[1], 0));
      });
    }
  }
}

TEST_P(EachType, LooksUpGgmlsRowsExactly) {
  const Pair pair(GetParam());
  EXPECT_EQ(pair.by_plugin(lookup), pair.by_ggml(lookup));
}

TEST_P(EachType, GivesBackTheBytesThatWereLoaded) {
  const Pair pair(GetParam());
  const size_t whole = ggml_nbytes(pair.theirs.tensor);
  EXPECT_NE(std::memcmp(pair.ours.tensor->data, pair.theirs.tensor->data, whole), 0)
      << "they are not prepacked";
  EXPECT_LE(ggml_backend_buffer_get_size(pair.ours.buffer.get()), whole + whole / 10);
  EXPECT_EQ(pair.ours.read(0, whole), pair.theirs.read(0, whole));
  EXPECT_EQ(pair.ours.read(1001, 3000), pair.theirs.read(1001, 3000));
}

INSTANTIATE_TEST_SUITE_P(, EachType, testing::ValuesIn(known_types()),
                         [](const auto& info) { return ggml_type_name(info.param); });

TEST(Plugin, FollowsWeightsThatAreWrittenAgain) {
  const Pair pair(GGML_TYPE_Q4_K);
  const size_t row_bytes = pair.ours.tensor->nb[1];
  for (const auto& [first, rows] : {std::pair{0L, kRows}, {3L, 40L}, {0L, kRows}}) {
    for (const Loaded* weights : {&pair.ours, &pair.theirs}) {
      weights->write(random_rows(GGML_TYPE_Q4_K, rows, 7 + first), first * row_bytes);
    }
    pair.expect_close(product(3));
    EXPECT_EQ(pair.by_plugin(lookup), pair.by_ggml(lookup));
  }
  ggml_backend_buffer_clear(pair.ours.buffer.get(), 0);
  EXPECT_EQ(pair.by_plugin(product(1)), std::vector<float>(kRows));
}

TEST(Plugin, TakesAnInputWhoseRowsAreUnevenlySpaced) {
  Pair(GGML_TYPE_Q4_0).expect_close([](ggml_context* ctx, ggml_tensor* weights) {
    ggml_tensor* x = ggml_new_tensor_4d(ctx, GGML_TYPE_F32, kCols, 3, 70, 2);
    return ggml_mul_mat(ctx, weights, ggml_permute(ctx, x, 0, 2, 1, 3));
  });
}

TEST(Plugin, LeavesXInFloatsIfANodeAsks) {
  const Pair pair(GGML_TYPE_Q4_0);
  const std::vector<float> exact = pair.by_ggml([](ggml_context* ctx, ggml_tensor* weights) {
    return product(4)(ctx, ggml_cast(ctx, weights, GGML_TYPE_F32));
  });
  const Build precise = [](ggml_context* ctx, ggml_tensor* weights) {
    ggml_tensor* node = product(4)(ctx, weights);
    ggml_prec_set_src(node, GGML_PREC_BF16, 1);
    return node;
  };
  EXPECT_GT(distance(pair.by_plugin(product(4)), exact), 1e-3);
  EXPECT_LT(distance(pair.by_plugin(precise), exact), 1e-5);
}

TEST(Plugin, GivesGgmlsOwnOperationsTheWeightsUnpacked) {
  const Pair pair(GGML_TYPE_Q6_K);
  const auto some_rows = [](ggml_context* ctx, ggml_tensor* weights) {
    return ggml_view_2d(ctx, weights, kCols, 20, weights->nb[1], 5 * weights->nb[1]);
  };
  const Build cast = [&](ggml_context* ctx, ggml_tensor* weights) {
    return ggml_cast(ctx, some_rows(ctx, weights), GGML_TYPE_F32);
  };
  testing::internal::CaptureStderr();
  EXPECT_EQ(pair.by_plugin(cast), pair.by_ggml(cast));
  const Build product_of_view = [&](ggml_context* ctx, ggml_tensor* weights) {
    return product(2)(ctx, some_rows(ctx, weights));
  };
  EXPECT_EQ(pair.by_plugin(product_of_view), pair.by_ggml(product_of_view));
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "") << "a few rows need no second copy";

  const Build cast_whole = [](ggml_context* ctx, ggml_tensor* weights) {
    return ggml_cast(ctx, weights, GGML_TYPE_F32);
  };
  testing::internal::CaptureStderr();
  EXPECT_EQ(pair.by_plugin(cast_whole), pair.by_ggml(cast_whole));
  EXPECT_NE(testing::internal::GetCapturedStderr().find("second copy"), std::string::npos);
}

TEST(Plugin, FailsTheGraphOnABadIndexAndSaysWhy) {
  Pair pair(GGML_TYPE_Q8_0);
  pair.indices = {0, kRows};
  testing::internal::CaptureStderr();
  EXPECT_TRUE(pair.by_plugin(lookup).empty());
  EXPECT_NE(testing::internal::GetCapturedStderr().find("indices[1] is 176"), std::string::npos);
}

TEST(Plugin, FailsAGraphThatWritesToPrepackedWeights) {
  const Pair pair(GGML_TYPE_Q8_0);
  const Build overwrite = [](ggml_context* ctx, ggml_tensor* weights) {
    return ggml_cpy(ctx, ggml_new_tensor_2d(ctx, GGML_TYPE_F32, kCols, kRows), weights);
  };
  EXPECT_TRUE(pair.by_plugin(overwrite).empty());
  EXPECT_EQ(pair.by_plugin(lookup), pair.by_ggml(lookup));
}

TEST(Plugin, ServesTwoContextsAtOnce) {
  const Pair pair(GGML_TYPE_Q4_K);
  const auto compute_often = [&](int64_t tokens) {
    const std::vector<float> expected = pair.by_plugin(product(tokens));
    for (int turn = 0; turn < 10; ++turn) EXPECT_EQ(pair.by_plugin(product(tokens)), expected);
  };
  const std::jthread other(compute_often, 200);
  compute_often(300);
}

// This is how llama.cpp chooses a tensor's buffer.
TEST(Plugin, OffersItsBufferOnlyForWhatItComputes) {
  const ggml_backend_buffer_ptr empty(ggml_backend_buft_alloc_buffer(first_extra_type(), 0));
  const auto is_offered = [&](ggml_type type, int64_t batch) {
    const ggml_context_ptr context = make_ggml_context(4);
    ggml_context* ctx = context.get();
    ggml_tensor* weights = ggml_new_tensor_3d(ctx, type, kCols, kRows, batch);
    weights->buffer = empty.get();
    ggml_tensor* x = ggml_new_tensor_3d(ctx, GGML_TYPE_F32, kCols, 512, batch);
    return ggml_backend_dev_supports_op(cpu(), ggml_mul_mat(ctx, weights, x));
  };
  EXPECT_STREQ(ggml_backend_buft_name(first_extra_type()), "LOWBIT");
  for (const ggml_type type : known_types()) EXPECT_TRUE(is_offered(type, 1));
  for (const ggml_type type : {GGML_TYPE_F16, GGML_TYPE_IQ2_XS, GGML_TYPE_NVFP4}) {
    EXPECT_FALSE(is_offered(type, 1));
  }
  EXPECT_FALSE(is_offered(GGML_TYPE_Q4_0, 4));
}

// Releasing a private map's pages would lose their bytes.
TEST(Plugin, LeavesTheMemoryThatItLoadsFromAsItWas) {
  const Pair pair(GGML_TYPE_Q8_0);
  const std::vector<uint8_t> bytes = random_rows(GGML_TYPE_Q8_0, kRows, 3);
  for (const int sharing : {MAP_PRIVATE, MAP_SHARED}) {
    void* map = mmap(nullptr, bytes.size(), PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0);
    std::memcpy(map, bytes.data(), bytes.size());
    mprotect(map, bytes.size(), PROT_READ);
    ggml_backend_tensor_set(pair.ours.tensor, map, 0, bytes.size());
    EXPECT_EQ(std::memcmp(map, bytes.data(), bytes.size()), 0);
    munmap(map, bytes.size());
  }
}

}  // namespace
}  // namespace support
