// lowbit's nodes against ggml's own, inside real graphs.
#include <gtest/gtest.h>

#include <atomic>
#include <cstring>
#include <lowbit/lowbit.hpp>
#include <thread>

#include "tests/support/ggml_model.h"

namespace {
std::atomic<int64_t> allocations;
}

// glibc's own names for them. operator new comes here too.
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" void* __libc_malloc(size_t bytes);
extern "C" void* __libc_memalign(size_t alignment, size_t bytes);
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" void* malloc(size_t bytes) noexcept {
  ++allocations;
  return __libc_malloc(bytes);
}
extern "C" void* aligned_alloc(size_t alignment, size_t bytes) noexcept {
  ++allocations;
  return __libc_memalign(alignment, bytes);
}

namespace support {
namespace {

constexpr int64_t kWidth = 512;

std::vector<int32_t> some_tokens(int count) {
  std::vector<int32_t> tokens(count);
  for (int i = 0; i < count; ++i) tokens[i] = (i * i * 7 + 3) % kWidth;
  return tokens;
}

std::vector<float> state_of(lowbit_ggml* ops, const GgmlWeights& weights, size_t layers, int tokens,
                            int threads) {
  const std::vector<ggml_tensor*> used(layers, weights.matrices[0]);
  GgmlModel model(ops, weights.matrices[0], used, tokens, threads);
  model.compute(some_tokens(tokens));
  return model.state();
}

class Ggml : public testing::TestWithParam<ggml_type> {
 protected:
  const GgmlWeights weights{GetParam(), kWidth, 1};
  const Ops ops = make_ops(3);
};

TEST_P(Ggml, LooksUpGgmlsRowsExactly) {
  EXPECT_EQ(state_of(ops.get(), weights, 0, 37, 2), state_of(nullptr, weights, 0, 37, 2));
}

// Both round x to int8, but ggml's blocks are longer for the K-quants, and its scales are f16.
TEST_P(Ggml, GivesGgmlsResultsOnAnyNumberOfThreads) {
  for (const bool prepacks : {false, true}) {
    ASSERT_TRUE(!prepacks ||
                lowbit_ggml_prepack(ops.get(), weights.matrices[0], nullptr) == LOWBIT_OK);
    for (const int tokens : {1, 40}) {
      const std::vector<float> found = state_of(ops.get(), weights, 2, tokens, 1);
      EXPECT_LT(distance(found, state_of(nullptr, weights, 2, tokens, 1)), 0.015);
      for (const int threads : {2, 4})
        EXPECT_EQ(state_of(ops.get(), weights, 2, tokens, threads), found);
    }
  }
  EXPECT_EQ(lowbit_ggml_check(ops.get(), nullptr), LOWBIT_OK);
}

// Weights as they come: bell-shaped, heavy-tailed, flat, off-centre, and of changing size.
TEST_P(Ggml, QuantizesAtLeastAsAccuratelyAsGgml) {
  constexpr int64_t kRows = 64;
  constexpr int64_t kCols = 2048;
  const ggml_type type = GetParam();
  const lowbit::Context context;
  const lowbit::Format format(type == GGML_TYPE_MXFP4 ? "gguf_mxfp4" : ggml_type_name(type));
  std::mt19937 random(1);
  std::normal_distribution<float> normal;
  std::student_t_distribution<float> heavy(4);
  std::uniform_real_distribution<float> flat(-1, 1);
  for (int kind = 0; kind < 5; ++kind) {
    std::vector<float> x(kRows * kCols);
    for (size_t i = 0; i < x.size(); ++i) {
      const float draws[] = {normal(random), heavy(random), flat(random), normal(random) + 1,
                             normal(random) * float(1 + i / 32 % 5)};
      x[i] = 0.02F * draws[kind];
    }
    std::vector<uint8_t> blocks(ggml_row_size(type, kCols) * kRows);
    const auto squared_error = [&] {
      std::vector<float> values(x.size());
      ggml_get_type_traits(type)->to_float(blocks.data(), values.data(), kRows * kCols);
      double sum = 0;
      for (size_t i = 0; i < x.size(); ++i) sum += std::pow(double(values[i]) - x[i], 2);
      return sum;
    };
    ggml_quantize_chunk(type, x.data(), blocks.data(), 0, kRows, kCols, nullptr);
    const double theirs = squared_error();
    std::ranges::fill(blocks, 0);
    const lowbit::Tensor out(format, kRows, kCols,
                             {{blocks.data(), blocks.size(), 0, LOWBIT_PLANE_DATA, 0}});
    auto args = lowbit::defaults<lowbit_quantize_args>();
    args.x = {x.data(), x.size() * sizeof(float), kRows, kCols, 0, LOWBIT_F32, 0};
    args.out = out.get();
    ASSERT_EQ(lowbit_quantize(context.get(), &args, nullptr), LOWBIT_OK);
    EXPECT_LE(squared_error() / theirs, 1 + 1e-6) << "kind " << kind;
  }
}

INSTANTIATE_TEST_SUITE_P(, Ggml, testing::ValuesIn(known_types()),
                         [](const auto& info) { return ggml_type_name(info.param); });

TEST(GgmlNodes, AllocateNothingInComputing) {
  const GgmlWeights weights(GGML_TYPE_Q4_K, kWidth, 3);
  const std::vector<int32_t> tokens = some_tokens(20);
  const int64_t at_first = allocations;
  const Ops ops = make_ops(2);
  ASSERT_GT(allocations, at_first) << "the count does not see lowbit's";
  // Whatever ggml's threads allocate for themselves, they do so for either.
  const auto count_for = [&](lowbit_ggml* used) {
    GgmlModel model(used, weights.matrices[0], weights.matrices, 20, 2);
    model.compute(tokens);
    const int64_t before = allocations;
    model.compute(tokens);
    return allocations - before;
  };
  EXPECT_EQ(count_for(ops.get()), count_for(nullptr));
}

TEST(GgmlNodes, ReserveNoMoreThanGgmlsOwn) {
  const GgmlWeights weights(GGML_TYPE_Q4_K, kWidth, 1);
  const std::vector<ggml_tensor*> layers(100, weights.matrices[0]);
  const Ops ops = make_ops(8);
  EXPECT_LE(GgmlModel(ops.get(), layers[0], layers, 512, 8).reserved_bytes(),
            GgmlModel(nullptr, layers[0], layers, 512, 8).reserved_bytes());
}

TEST(GgmlNodes, ComputeInTwoGraphsAtOnce) {
  const GgmlWeights weights(GGML_TYPE_Q4_0, kWidth, 4);
  const Ops ops = make_ops(2);
  GgmlModel first(ops.get(), weights.matrices[0], weights.matrices, 200, 2);
  GgmlModel second(ops.get(), weights.matrices[0], weights.matrices, 150, 2);
  const auto compute_often = [](GgmlModel& model, int tokens, const std::vector<float>& expected) {
    for (int turn = 0; turn < 10; ++turn) {
      model.compute(some_tokens(tokens));
      EXPECT_EQ(model.state(), expected);
    }
  };
  first.compute(some_tokens(200));
  second.compute(some_tokens(150));
  const std::jthread other(compute_often, std::ref(first), 200, first.state());
  compute_often(second, 150, second.state());
}

class GgmlReloading : public testing::Test {
 protected:
  // At the same address each time.
  ggml_tensor* new_weights(float value) {
    ggml_tensor* weights = ggml_new_tensor_2d(context.get(), GGML_TYPE_Q8_0, kWidth, kWidth);
    weights->data = memory.data();
    fill(0, kWidth, value);
    return weights;
  }

  void fill(int64_t first_row, int64_t rows, float value) {
    const std::vector<float> values(kWidth * kWidth, value);
    ggml_quantize_chunk(GGML_TYPE_Q8_0, values.data(), memory.data(), first_row * kWidth, rows,
                        kWidth, nullptr);
  }

  // The mean of a row, by a product.
  float mean_of(ggml_tensor* weights, int64_t row) {
    const ggml_context_ptr own(ggml_init({1 << 20, nullptr, false}));
    ggml_tensor* x = ggml_set_f32(ggml_new_tensor_1d(own.get(), GGML_TYPE_F32, kWidth), 1);
    ggml_tensor* y = lowbit_ggml_mul_mat(ops.get(), own.get(), weights, x, nullptr);
    ggml_cgraph* graph = ggml_new_graph(own.get());
    ggml_build_forward_expand(graph, y);
    ggml_graph_compute_with_ctx(own.get(), graph, 1);
    return ggml_get_f32_1d(y, int(row)) / kWidth;
  }

  void SetUp() override {
    ones = new_weights(1);
    ASSERT_EQ(lowbit_ggml_prepack(ops.get(), ones, nullptr), LOWBIT_OK);
    ASSERT_NEAR(mean_of(ones, 0), 1, 0.01);
  }

  const Ops ops = make_ops(1);
  const ggml_context_ptr context = make_ggml_context(4);
  std::vector<uint8_t> memory =
      std::vector<uint8_t>(kWidth * ggml_row_size(GGML_TYPE_Q8_0, kWidth));
  ggml_tensor* ones = nullptr;
};

TEST_F(GgmlReloading, ANewTensorAtTheSameAddressHasItsOwnValues) {
  EXPECT_NEAR(mean_of(new_weights(2), 0), 2, 0.01);
}

TEST_F(GgmlReloading, EvenIfOnlyOneRowDiffers) {
  ggml_tensor* other = new_weights(1);
  fill(7, 1, 2);
  EXPECT_NEAR(mean_of(other, 7), 2, 0.01);
}

TEST_F(GgmlReloading, TheSameTensorMayBeLoadedAnew) {
  fill(0, kWidth, 2);
  EXPECT_NEAR(mean_of(ones, 0), 2, 0.01);
}

TEST_F(GgmlReloading, AnEditCountsOnceItIsPrepacked) {
  fill(7, 1, 2);
  EXPECT_NEAR(mean_of(ones, 7), 1, 0.01) << "the prepacked copy was not used";
  ASSERT_EQ(lowbit_ggml_prepack(ops.get(), ones, nullptr), LOWBIT_OK);
  EXPECT_NEAR(mean_of(ones, 7), 2, 0.01);
}

TEST(GgmlNodes, ReportABadIndexAfterTheGraph) {
  const GgmlWeights weights(GGML_TYPE_Q8_0, kWidth, 1);
  const Ops ops = make_ops(2);
  GgmlModel(ops.get(), weights.matrices[0], {}, 3, 2).compute({0, 1, kWidth});
  lowbit_error error;
  EXPECT_EQ(lowbit_ggml_check(ops.get(), &error), LOWBIT_OUT_OF_RANGE);
  EXPECT_EQ(error.position, 2);
  EXPECT_EQ(lowbit_ggml_check(ops.get(), &error), LOWBIT_OK);
}

TEST(GgmlNodes, RefuseWhatTheyCannotRead) {
  const Ops ops = make_ops(1);
  const ggml_context_ptr context = make_ggml_context(16);
  ggml_context* ctx = context.get();
  ggml_tensor* x = ggml_new_tensor_2d(ctx, GGML_TYPE_F32, kWidth, kWidth);
  const auto expect_refusal = [&](const char* cause, ggml_tensor* weights, ggml_tensor* input) {
    lowbit_error error = {};
    EXPECT_EQ(lowbit_ggml_mul_mat(ops.get(), ctx, weights, input, &error), nullptr);
    EXPECT_NE(std::string(error.message).find(cause), std::string::npos) << error.message;
  };
  const GgmlWeights plain(GGML_TYPE_Q4_0, kWidth, 1);
  expect_refusal("unknown format \"tq1_0\"", GgmlWeights(GGML_TYPE_TQ1_0, kWidth, 1).matrices[0],
                 x);
  expect_refusal("CPU_REPACK",
                 GgmlWeights(GGML_TYPE_Q4_0, kWidth, 1, repack_buffer_type()).matrices[0], x);
  expect_refusal("no data yet", ggml_new_tensor_2d(ctx, GGML_TYPE_Q4_0, kWidth, 2), x);
  expect_refusal("contiguous", plain.matrices[0], ggml_transpose(ctx, x));
  expect_refusal("64 columns", plain.matrices[0], ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 64));
}

}  // namespace
}  // namespace support
