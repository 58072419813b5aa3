// A grouped product, on every matmul kernel, against the same kernel's plain products.
#include "tests/unit/walk.h"

namespace support {
namespace {

constexpr int64_t kExperts = 4;
constexpr int64_t kEach = 3;

// Expert 0 is busy, 1 has a few slots, 2 has none, and 3 has one. Some tokens repeat an expert.
Plain uneven_ids(int32_t dtype) {
  return index_list({0, 1, -1, 3, 0, 0, 0, 0, 1, -1, -1, -1, 1, 0, 0, 0, 0, 0}, dtype);
}

class Grouped : public KernelTest {
 protected:
  void SetUp() override {
    KernelTest::SetUp();
    if (on_gpu()) GTEST_SKIP() << "a GPU's grouped product has kernels of its own";
    if (GetParam().starts_with("matmul.onednn")) GTEST_SKIP() << "oneDNN allocates";
  }

  lowbit_status grouped(lowbit_grouped_matmul_args args) {
    args.exec = forced();
    return lowbit_grouped_matmul(context.get(), &args, &error);
  }

  // Every row of x by all the stacked rows holds each slot's result, to the bit.
  void check(const Case& c, const Quantized& stacked, int32_t activations, bool shares_x) {
    const int64_t n = stacked.rows / kExperts;
    const Plain ids = uneven_ids(c.seed % 2 == 0 ? LOWBIT_I32 : LOWBIT_I64);
    const Plain x = normal(c.dtype, shares_x ? ids.cols / kEach : ids.cols, c.cols, c.placement);
    const Plain bias = normal(LOWBIT_F16, 1, stacked.rows, {}, 2);
    const Plain all(LOWBIT_F32, x.rows, stacked.rows);
    auto plain = matmul_args(x, stacked, all, activations);
    plain.bias = bias.dense();
    if (!run(lowbit_matmul, plain)) return;

    const Plain expected(LOWBIT_F32, ids.cols, n);
    for (int64_t slot = 0; slot < ids.cols; ++slot) {
      const int64_t id = lowbit::load_integer(ids.dtype, ids.memory.data(), slot);
      for (int64_t j = 0; j < n; ++j) {
        expected.set(slot, j, id < 0 ? 0 : all.get(shares_x ? slot / kEach : slot, id * n + j));
      }
    }
    const Plain out(LOWBIT_F32, ids.cols, n, c.placement);
    auto args = grouped_args(x, stacked, kExperts, ids, kEach, out, activations);
    args.bias = {bias.memory.data(), uint64_t(bias.memory.bytes()), kExperts, n, 0, LOWBIT_F16, 0};
    ASSERT_EQ(grouped(args), LOWBIT_OK) << error.message;
    EXPECT_TRUE(same_values(out, expected));
  }
};

// With 23 rows each, the experts start in the middle of panels, bands and tiles of scales.
TEST_P(Grouped, GivesEachSlotTheBitsOfAPlainProduct) {
  const bool is_narrow = GetParam().starts_with("matmul.f32_narrow");
  const int64_t n = is_narrow ? 15 : 23;
  const int64_t k = is_narrow ? 64 : 256;
  uint32_t seed = 0;
  for (const std::string format :
       {"int4:group=32", "int4:zeros=yes", "q8_0", "q4_k", "q6_k", "nvfp4", "mxfp4:swizzled=yes",
        "fbgemm", "deepspeed:group=4,axis=0", "fp8_e4m3", "fp8_e4m3:group=tensor",
        "fp8_e5m2:group=128x128"}) {
    ++seed;
    if (!can_hold(format, kExperts * n, k)) continue;
    const Case c = {format, kExperts * n, k, int32_t(1 + seed % 3), {seed % 2 * 3, 1}, seed};
    if (!is_sampled(format) && took_a_case()) continue;
    SCOPED_TRACE(describe(c));
    const Quantized source = quantized(context, normal(LOWBIT_F32, c.rows, c.cols), format);
    const int32_t rounded = format[1] == 'p' ? LOWBIT_ACTIVATIONS_FP8 : LOWBIT_ACTIVATIONS_INT8;
    for (const Quantized& stacked : each_packing(source)) {
      check(c, stacked, rounded, /*shares_x=*/true);
      check(c, stacked, seed % 2 == 0 ? rounded : LOWBIT_ACTIVATIONS_FLOAT, seed % 4 == 1);
    }
  }
}

WALK_REGISTRY(Grouped, lowbit::MatmulProblem);

// A GPU's kernels, against the reference.
class GroupedOnDevice : public KernelTest {
 protected:
  void check(lowbit_grouped_matmul_args args, const Plain& out, const Quantized& stacked) {
    const Plain expected(LOWBIT_F32, out.rows, out.cols);
    auto plain = args;
    plain.stacked = stacked.handle.get();
    plain.experts = nullptr;
    plain.out = expected.dense();
    must(lowbit_grouped_matmul, scalar.get(), &plain);
    if (!run(lowbit_grouped_matmul, args)) {
      // With LOWBIT_FEW_READERS, most FP8 weights go to the reader that has no FP8 activations.
      ASSERT_NE(std::strstr(error.message, "only float or int8"), nullptr) << error.message;
      return;
    }
    for (int64_t i = 0; i < out.rows * out.cols; ++i) {
      const float exact = expected.get(i / out.cols, i % out.cols);
      ASSERT_NEAR(out.get(i / out.cols, i % out.cols), exact, 1e-4 + rounding_error(out, exact))
          << i;
    }
    EXPECT_TRUE(out.memory.untouched_outside_rows());
  }
};

TEST_P(GroupedOnDevice, IsRightForStackedExperts) {
  constexpr int64_t kN = 23;
  uint32_t seed = 0;
  for (const std::string format :
       {"int4:group=32", "q4_k", "mxfp4:swizzled=yes", "deepspeed:group=4,axis=0", "fp8_e4m3",
        "fp8_e5m2:group=128x128"}) {
    SCOPED_TRACE(format);
    const Placement placement = {++seed % 2 * 3, seed % 2};
    const Quantized source = quantized(context, normal(LOWBIT_F32, kExperts * kN, 256), format);
    const Plain ids = uneven_ids(seed % 2 == 0 ? LOWBIT_I32 : LOWBIT_I64);
    const Plain bias = normal(LOWBIT_F16, kExperts, kN);
    const int32_t rounded = format[1] == 'p' ? LOWBIT_ACTIVATIONS_FP8 : LOWBIT_ACTIVATIONS_INT8;
    for (const Quantized& stacked : each_packing(source)) {
      for (const int32_t activations : {rounded, int32_t{LOWBIT_ACTIVATIONS_FLOAT}}) {
        const Plain x =
            normal(int32_t(1 + seed % 3), activations == rounded ? ids.cols / kEach : ids.cols, 256,
                   placement);
        const Plain out(int32_t(1 + seed / 2 % 3), ids.cols, kN, placement);
        auto args = grouped_args(x, stacked, kExperts, ids, kEach, out, activations);
        if (seed % 3 != 0) args.bias = bias.dense();
        check(args, out, source);
      }
    }
  }
}

// One expert has more slots than a tile has rows, and more rows than a tile has columns.
TEST_P(GroupedOnDevice, IsRightForAListOfExperts) {
  constexpr int64_t kN = 130;
  const Quantized stacked = quantized(context, normal(LOWBIT_F32, kExperts * kN, 32), "q8_0");
  std::vector<Quantized> experts;
  std::vector<const lowbit_tensor*> handles;
  for (int64_t expert = 0; expert < kExperts; ++expert) {
    const Quantized& own = experts.emplace_back("q8_0", kN, 32);
    std::copy_n(stacked.memory[0].row(expert * kN), own.memory[0].bytes(), own.memory[0].data());
    handles.push_back(own.handle.get());
  }
  std::vector<int64_t> chosen(81, 3);
  chosen[0] = chosen[40] = -1;
  chosen[7] = 0;
  chosen[80] = 1;
  const Plain ids = index_list(chosen);
  const Plain x = normal(LOWBIT_BF16, ids.cols / kEach, 32);
  const Plain out(LOWBIT_F32, ids.cols, kN);
  auto args = grouped_args(x, stacked, kExperts, ids, kEach, out);
  args.stacked = nullptr;
  args.experts = handles.data();
  check(args, out, stacked);
}

TEST_P(GroupedOnDevice, ReportsTheFirstBadIdAndNeverFollowsIt) {
  const Quantized stacked = quantized(context, normal(LOWBIT_F32, kExperts * 2, 32), "int4");
  for (const int64_t bad : {kExperts, int64_t{-2}, INT64_MAX}) {
    const Plain out(LOWBIT_F32, 6, 2);
    run(lowbit_grouped_matmul,
        grouped_args(normal(LOWBIT_F32, 2, 32), stacked, kExperts,
                     index_list({0, 1, 3, bad, 2, bad}), kEach, out),
        LOWBIT_OUT_OF_RANGE);
    EXPECT_EQ(error.position, 3);
    EXPECT_EQ(out.get(5, 1), 0);
  }
}

WALK_REGISTRY(GroupedOnDevice, lowbit::GroupedProblem);
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(GroupedOnDevice);  // a CPU has none

}  // namespace
}  // namespace support
