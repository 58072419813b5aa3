// Quantize with an importance or a factored Hessian, and the factoring.
#include "kernels/drivers/calibrated/factor.h"
#include "tests/unit/walk.h"

namespace support {
namespace {

// Of inputs that have unequal sizes, each of which follows its neighbour.
Plain hessian_of(int64_t cols, int32_t dtype = LOWBIT_F32, Placement placement = {}) {
  const Plain hessian(dtype, cols, cols, placement);
  const auto size = [](int64_t col) { return 0.5F + float(col * 7 % 11); };
  for (int64_t i = 0; i < cols; ++i) {
    for (int64_t j = 0; j < cols; ++j) {
      hessian.set(
          i, j, size(i) * size(j) * std::pow(0.9F, float(std::min<int64_t>(std::abs(i - j), 99))));
    }
  }
  return hessian;
}

lowbit_factor_hessian_args factoring(const Plain& hessian, const Rows& factor) {
  return {sizeof(lowbit_factor_hessian_args), hessian.dense(), factor.data(),
          uint64_t(factor.bytes()), nullptr};
}

Rows room_for_factor(int64_t cols) { return {1, lowbit::Factor::bytes_for(cols), {0, 1}}; }

Rows factored(const Context& context, const Plain& hessian) {
  const Rows factor = room_for_factor(hessian.cols);
  const auto args = factoring(hessian, factor);
  must(lowbit_factor_hessian, context.get(), &args);
  return factor;
}

lowbit_quantize_args with_factor(const Plain& x, const Quantized& out, const Rows& factor) {
  auto args = quantize_args(x, out);
  args.hessian_factor = factor.data();
  args.hessian_factor_bytes = uint64_t(factor.bytes());
  return args;
}

using Factoring = KernelTest;

TEST_P(Factoring, GivesTheReferencesBytesAndMultipliesBackToTheDampedHessian) {
  for (const int64_t cols : {0, 1, 31, 32, 70, 161}) {
    const Plain hessian = hessian_of(cols, int32_t(1 + cols % 2), {3, 1});
    const Rows bytes = room_for_factor(cols);
    if (!run(lowbit_factor_hessian, factoring(hessian, bytes))) continue;
    EXPECT_EQ(bytes.contents(), factored(scalar, hessian).contents()) << cols;

    const lowbit::Factor factor(bytes.data(), cols);
    const auto lower = [&](int64_t s, int64_t r) {
      return double(factor.square(s / 32, r / 32).at[s % 32][r % 32]);
    };
    for (int64_t s = 0; s < cols; ++s) {
      const int64_t last = factor.column(cols - 1);
      for (int64_t r = 0; r <= s; ++r) {
        double sum = 0;
        for (int64_t t = 0; t <= r; ++t) {
          sum += lower(s, t) * factor.pivots().get(0, factor.column(t)) * lower(r, t);
        }
        const double entry =
            hessian.get(factor.column(s), factor.column(r)) / hessian.get(last, last);
        ASSERT_NEAR(sum, entry + (s == r ? 0.01 : 0), s == r ? 0.011 : 1e-5) << s << ", " << r;
      }
    }
  }
}

TEST_P(Factoring, GivesTheSameBytesOnThreeThreads) {
  const Plain hessian = hessian_of(520);
  const Rows bytes = room_for_factor(hessian.cols);
  run(lowbit_factor_hessian, factoring(hessian, bytes));
  EXPECT_EQ(bytes.contents(), factored(make_context(3), hessian).contents());
}

TEST_P(Factoring, LeavesNoUsableFactorOfAnIndefiniteMatrix) {
  const Plain hessian = hessian_of(64);
  const Rows factor = factored(scalar, hessian);
  hessian.set(3, 40, 1000);
  run(lowbit_factor_hessian, factoring(hessian, factor), LOWBIT_INVALID_ARGUMENT);
  const Plain x = normal(LOWBIT_F32, 2, 64);
  const Quantized out("int4", 2, 64);
  const auto args = with_factor(x, out, factor);
  EXPECT_EQ(lowbit_quantize(context.get(), &args, &error), LOWBIT_INVALID_ARGUMENT);
}

WALK_REGISTRY(Factoring, lowbit::FactorProblem);
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Factoring);  // a GPU has none

using Calibrated = KernelTest;

// The reference is slow, so the cases are narrow, and have few rows.
TEST_P(Calibrated, GivesTheReferencesBytes) {
  std::map<int64_t, Rows> factors;
  for_each_case(4, [&](const Case& c) {
    if (c.cols > 256 || (c.cols > 80 && c.cols < 256)) return;
    const Plain x = normal(c.dtype, c.rows, c.cols, c.placement, c.seed);
    const Plain importance = normal(c.dtype, 1, c.cols, c.placement);
    for (int64_t col = 0; col < c.cols; ++col)
      importance.set(0, col, std::max(importance.get(0, col), 0.0F));
    if (!factors.contains(c.cols)) factors.emplace(c.cols, factored(context, hessian_of(c.cols)));
    const bool takes_factor = c.format.find("fp8") != std::string::npos || c.seed % 3 != 0;
    const Quantized found(c.format, c.rows, c.cols, c.placement);
    const Quantized expected(c.format, c.rows, c.cols, c.placement);
    auto args =
        takes_factor ? with_factor(x, expected, factors.at(c.cols)) : quantize_args(x, expected);
    if (!takes_factor) args.importance = importance.dense();
    const lowbit_status status = lowbit_quantize(scalar.get(), &args, &error);
    ASSERT_TRUE(status == LOWBIT_OK || c.format.find("signed=no") != std::string::npos)
        << error.message;
    args.out = found.handle.get();
    if (run(lowbit_quantize, args, status) && status == LOWBIT_OK)
      expect_same_planes(found, expected);
  });
}

TEST_P(Calibrated, GivesTheSameBytesOnThreadsAndInSlicesWithADirtyWorkspace) {
  const Plain x = normal(LOWBIT_BF16, 140, 128);
  const Rows factor = factored(context, hessian_of(x.cols));
  const Context three = make_context(3);
  for (const char* format : {"q4_1", "nvfp4:swizzled=yes", "fp8_e4m3:group=tensor",
                             "fp8_e4m3:group=128x128", "deepspeed:group=20,axis=0"}) {
    SCOPED_TRACE(format);
    const Quantized alone(format, x.rows, x.cols);
    run(lowbit_quantize, with_factor(x, alone, factor));

    const Quantized threaded(format, x.rows, x.cols);
    auto args = with_factor(x, threaded, factor);
    must(lowbit_quantize, three.get(), &args);
    expect_same_planes(threaded, alone);

    const Quantized sliced(format, x.rows, x.cols);
    auto exec = sized<lowbit_exec>();
    auto plan = sized<lowbit_plan>();
    args.out = sliced.handle.get();
    args.exec = &exec;
    must(lowbit_quantize_query, context.get(), &args, &plan);
    exec.slice_count = 7;
    for (exec.slice_index = 6; exec.slice_index >= 0; --exec.slice_index) {
      std::vector<uint8_t> workspace(plan.workspace_bytes, 0xFF);
      exec.workspace = workspace.data();
      exec.workspace_bytes = workspace.size();
      must(lowbit_quantize, context.get(), &args);
    }
    expect_same_planes(sliced, alone);
  }
}

TEST_P(Calibrated, RefusesAFactorThatIsShortOrForOtherColumnsOrDamaged) {
  const Plain x = normal(LOWBIT_F32, 2, 64);
  const Quantized out("int4", 2, 64);
  run(lowbit_quantize, with_factor(x, out, factored(context, hessian_of(32))),
      LOWBIT_BUFFER_TOO_SMALL);
  run(lowbit_quantize, with_factor(x, out, factored(context, hessian_of(96))),
      LOWBIT_INVALID_ARGUMENT);
  const Rows factor = factored(context, hessian_of(64));
  lowbit::Factor(factor.data(), 64).set_column(5, 64);
  run(lowbit_quantize, with_factor(x, out, factor), LOWBIT_INVALID_ARGUMENT);
}

WALK_REGISTRY(Calibrated, lowbit::CalibratedProblem);
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Calibrated);

}  // namespace
}  // namespace support
