// lowbit's nodes against ggml's own, inside real graphs.
#include <gtest/gtest.h>

#include <atomic>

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

INSTANTIATE_TEST_SUITE_P(, Ggml,
                         testing::Values(GGML_TYPE_Q4_0, GGML_TYPE_Q4_1, GGML_TYPE_Q5_0,
                                         GGML_TYPE_Q8_0, GGML_TYPE_Q4_K, GGML_TYPE_Q5_K,
                                         GGML_TYPE_Q6_K, GGML_TYPE_MXFP4),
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
  expect_refusal("unknown format \"q2_k\"", GgmlWeights(GGML_TYPE_Q2_K, kWidth, 1).matrices[0], x);
  expect_refusal("CPU_REPACK",
                 GgmlWeights(GGML_TYPE_Q4_0, kWidth, 1, repack_buffer_type()).matrices[0], x);
  expect_refusal("no data yet", ggml_new_tensor_2d(ctx, GGML_TYPE_Q4_0, kWidth, 2), x);
  expect_refusal("contiguous", plain.matrices[0], ggml_transpose(ctx, x));
  expect_refusal("64 columns", plain.matrices[0], ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 64));
}

}  // namespace
}  // namespace support
