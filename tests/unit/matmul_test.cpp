// Every matmul kernel, the reference too, against f64 sums over the quantized operands.
#include <span>

#include "kernels/formats/fit/activations.h"
#include "tests/unit/walk.h"

namespace support {
namespace {

std::vector<float> rounded_to_int8(const Plain& x, const Quantized& weights) {
  const int64_t cols = lowbit::activation_block_cols(weights.handle->matrix.format);
  std::vector<float> values = x.values();
  for (int64_t row = 0; row < x.rows; ++row) {
    for (int64_t left = 0; left < x.cols; left += cols) {
      const std::span block(&values[row * x.cols + left], std::min(cols, x.cols - left));
      float scale = 0;
      for (const float value : block) scale = std::max(scale, std::abs(value) / 127);
      for (float& value : block) value = scale == 0 ? 0 : std::rint(value * (1 / scale)) * scale;
    }
  }
  return values;
}

// DeepSpeed's values before their two roundings: the same tensor with f32 parameters.
Quantized with_f32_parameters(const Quantized& source, const lowbit::Format& format) {
  Quantized wide("deepspeed:scale=f32,bits=" + std::to_string(format.bits) + ",group=" +
                     std::to_string(format.group) + (format.groups_run_down ? ",axis=0" : ""),
                 source.rows, source.cols);
  for (int64_t row = 0; row < source.rows; ++row) {
    std::copy_n(source.memory[0].row(row), wide.memory[0].row_bytes(), wide.memory[0].row(row));
  }
  for (const int plane : {1, 2}) {
    for (int64_t row = 0; row < wide.memory[plane].rows(); ++row) {
      for (int64_t i = 0; i < wide.memory[plane].row_bytes() / 4; ++i) {
        store_float(lowbit::DType::kF32, wide.memory[plane].row(row), i,
                    load_float(format.scale_dtype, source.memory[plane].row(row), i));
      }
    }
  }
  return wide;
}

// The weights that a product is held to, and the sizes that its rounding is relative to.
//
// An `integer` kernel multiplies by codes, and adds offsets as a term of their own. Each term may
// be as large as the peak of the rows in its group, and on a CPU DeepSpeed's values are never
// rounded to its scales' type.
struct Expected {
  std::vector<float> values;
  std::vector<float> size;

  Expected(const Context& scalar, const Quantized& source, bool integer, bool on_gpu = false) {
    const lowbit::Format& format = source.handle->matrix.format;
    const bool skips_roundings = integer && !on_gpu && format.scales == lowbit::Scales::kReciprocal;
    values = size =
        dequantized(scalar, skips_roundings ? with_f32_parameters(source, format) : source)
            .values();
    for (float& value : size) value = std::abs(value);
    if (!integer || format.offsets == lowbit::Offsets::kNone) return;
    if (format.groups_run_down) std::ranges::fill(size, size.empty() ? 0 : std::ranges::max(size));
    for (auto row = size.begin(); row != size.end(); row += source.cols) {
      std::fill_n(row, source.cols, *std::max_element(row, row + source.cols));
    }
  }
};

void expect_product(const Plain& out, const std::vector<float>& x, const Expected& weights,
                    const Plain* bias) {
  const int64_t k = out.cols == 0 ? 0 : std::ssize(weights.values) / out.cols;
  for (int64_t m = 0; m < out.rows; ++m) {
    for (int64_t n = 0; n < out.cols; ++n) {
      double exact = bias != nullptr ? bias->get(0, n) : 0;
      double size = std::abs(exact);
      for (int64_t i = 0; i < k; ++i) {
        exact += double(x[m * k + i]) * weights.values[n * k + i];
        size += std::abs(double(x[m * k + i])) * weights.size[n * k + i];
      }
      const double bound = 1e-6 * size + rounding_error(out, exact);
      ASSERT_NEAR(out.get(m, n), exact, bound) << "at [" << m << ", " << n << "]";
    }
  }
  EXPECT_TRUE(out.memory.untouched_outside_rows());
}

class Matmul : public KernelTest {
 protected:
  bool multiplies_codes() const {
    return GetParam().starts_with("matmul.i8_") || GetParam().starts_with("matmul.bf16_") ||
           GetParam().starts_with("matmul.matvec");
  }

  // One kernel takes only short rows, and some only whole steps.
  int64_t cols_taken(int64_t cols) const {
    if (GetParam().starts_with("matmul.slabs")) return lowbit::round_up(cols, 128);
    return GetParam().starts_with("matmul.f32_narrow") ? 50 : cols;
  }

  // Spares making the operands for a kernel that would turn them all down.
  bool takes_any(const Case& c, int64_t m) {
    const Quantized source(c.format, c.rows, c.cols);
    for (const Quantized& weights : each_packing(source)) {
      weights.handle->placement = tested->placement;
      for (const int32_t activations : {1, 2, 3}) {
        auto args = sized<lowbit_matmul_args>();
        args.x = {nullptr, 0, m, c.cols, 0, c.dtype, 0};
        args.out = {nullptr, 0, m, c.rows, 0, LOWBIT_F32, 0};
        args.weights = weights.handle.get();
        args.activations = activations;
        args.exec = forced();
        auto plan = sized<lowbit_plan>();
        if (lowbit_matmul_query(tested.get(), &args, &plan, nullptr) == LOWBIT_OK) return true;
      }
    }
    return false;
  }

  // Tries each kind of activations, on the weights as they are and prepacked.
  void check(const Case& c, int64_t m) {
    if (!takes_any(c, m)) return;
    const Quantized source =
        quantized(scalar, normal(LOWBIT_F32, c.rows, c.cols, {}, c.seed), c.format, c.placement);
    const Expected w(scalar, source, multiplies_codes(), on_gpu());
    const Plain x = normal(c.dtype, m, c.cols, c.placement, c.seed + 1);
    const Plain bias = normal(int32_t(1 + c.seed / 3 % 3), 1, c.rows, c.placement);
    const bool has_bias = c.seed % 4 != 0;
    const size_t type = c.format.find("fp8");
    const bool is_fp8 = type != std::string::npos;
    const char* x_formats[] = {"int8:group=7", "int8:group=32", "int8:group=row,scale=f32",
                               "int8:group=96"};
    const Quantized x_quantized = quantized(
        scalar, x,
        is_fp8 ? c.format.substr(type, c.format.find(':') - type) : x_formats[c.seed / 5 % 4]);
    const std::vector<float> x_values = dequantized(scalar, x_quantized).values();

    for (const Quantized& weights : each_packing(source, c.placement)) {
      const auto check_with = [&](int32_t activations, const std::vector<float>& rounded_x) {
        const Plain out(int32_t(1 + c.seed % 3), m, c.rows, c.placement);
        auto args = matmul_args(x, weights, out, activations);
        if (has_bias) args.bias = bias.dense();
        if (activations == 0) {
          args.x = {};
          args.x_quantized = x_quantized.handle.get();
        }
        if (run(lowbit_matmul, args)) expect_product(out, rounded_x, w, has_bias ? &bias : nullptr);
      };
      check_with(LOWBIT_ACTIVATIONS_FLOAT, x.values());
      check_with(LOWBIT_ACTIVATIONS_INT8, rounded_to_int8(x, source));
      check_with(0, x_values);
      if (is_fp8) check_with(LOWBIT_ACTIVATIONS_FP8, x_values);
    }
  }

  // Calls visit(weights, activations) for one format of each kind that this kernel takes.
  template <class Visit>
  void for_each_kind(const Plain& weights, Visit visit) {
    for (const std::string format : {"int4:group=32", "int4:zeros=yes", "int8", "mx4", "fp8_e4m3",
                                     "deepspeed:group=8,axis=0"}) {
      const Quantized source = quantized(scalar, weights, format);
      for (const Quantized& tensor : each_packing(source)) {
        visit(tensor, LOWBIT_ACTIVATIONS_FLOAT);
        visit(tensor, LOWBIT_ACTIVATIONS_INT8);
        if (format == "fp8_e4m3") visit(tensor, LOWBIT_ACTIVATIONS_FP8);
      }
    }
  }
};

TEST_P(Matmul, IsRightForEveryFormat) {
  const int64_t rows = GetParam().starts_with("matmul.i8_columns") ? 63 : 31;  // for whole bands
  for_each_case(rows, [&](const Case& c) {
    if (!on_gpu()) return check(c, 1 + c.seed / 16 % 5);
    if (c.cols < 500 || c.cols == 1120 || c.cols == 1280) check(c, 1 + c.seed / 16 % 8);
  });
}

TEST_P(Matmul, IsRightAroundEveryTileAndBlock) {
  uint32_t seed = 0;
  check({"int4:zeros=yes", 40, 64, LOWBIT_F16, {5, 1}, 1}, 270);
  check({"int4:group=32", 9, 7, LOWBIT_F32, {}, 12}, 270);
  for (const char* format : {"int4:group=32", "int4:zeros=yes,scale=f32", "fp8_e5m2"}) {
    for (const int64_t m : {0, 1, 2, 3, 4, 5, 7, 13, 17, 67, 133}) {
      for (const int64_t n : {0, 1, 9, 15, 16, 47, 63, 130}) {
        const auto shape =
            std::string(format) + ", M " + std::to_string(m) + ", N " + std::to_string(n);
        SCOPED_TRACE(shape);
        ++seed;
        // The shim is slow, so it gets a sample too.
        if (!is_sampled(shape, on_gpu() ? 5 : one_in())) continue;
        check({format, n, 250, int32_t(1 + seed % 3), {seed % 2 * 5, seed % 2}, seed}, m);
      }
    }
  }
  for (const char* format : {"int4:group=32", "int4:group=96,zeros=yes", "mx4", "fbgemm",
                             "fp8_e4m3", "q8_0", "q4_k", "q6_k", "q2_k", "iq4_nl", "int4:group=16",
                             "nvfp4:swizzled=yes", "mxfp8_e4m3", "deepspeed:group=1,axis=0"}) {
    const int64_t k = (on_gpu() ? 2304 : 8448) - (can_hold(format, 1, 8300) ? 148 : 0);
    check({format, one_in() > 1 ? 31 : 47, k, LOWBIT_BF16, {}, 3}, 6);
  }
  for (const char* format : {"int8:zeros=yes", "fp8_e4m3fnuz", "fp8_e4m3:group=128x128",
                             "deepspeed:bits=4,group=10,axis=0"}) {
    check({format, one_in() > 1 ? 50 : 130, 1100, LOWBIT_F16, {}, 5}, 18);
  }
  // Sizes that a GPU prepacks: more than one tile, short last panels and slabs, and every kind of
  // code.
  for (const char* format :
       {"int4:group=64,zeros=yes", "int8:group=32", "torchao:group=32", "mxfp4"}) {
    if (!GetParam().starts_with("matmul.slabs")) break;
    check({format, 143, 1248, LOWBIT_F16, {}, 6}, 67);
    check({format, 143, 1280, LOWBIT_BF16, {3, 1}, 7}, 5);
  }
  if (one_in() == 1) check({"fp8_e4m3", 140, 40, LOWBIT_BF16, {}, 3}, 530);
}

// One row of x takes panels from several places at once, and here the last of those is short.
TEST_P(Matmul, IsRightForOneRowAndEveryKindOfParameter) {
  if (on_gpu()) GTEST_SKIP() << "a GPU has no panels";
  uint32_t seed = 0;
  for (const char* format : {"int3:group=96,zeros=yes", "fbgemm:bits=8", "nvfp4", "q4_k", "q6_k",
                             "q2_k", "q3_k", "q5_k", "iq4_xs", "tq2_0", "int2:zeros=yes", "nf4"}) {
    SCOPED_TRACE(format);
    check({format, 100, 768, LOWBIT_F32, {5, 1}, ++seed}, 1);
  }
  if (!took_a_case()) GTEST_SKIP() << "it takes none of these formats";
}

// Every byte of codes is `byte`, every zero point its opposite, and every scale 1.
Quantized filled(const std::string& format, int64_t rows, int64_t cols, uint8_t byte) {
  Quantized tensor(format + ",scale=f32", rows, cols);
  std::fill_n(tensor.memory[0].data(), tensor.memory[0].bytes(), byte);
  for (int64_t at = 0; at < tensor.memory[1].bytes(); at += 4) {
    lowbit::store(tensor.memory[1].data() + at, 1.0F);
  }
  if (tensor.memory.size() > 2)
    std::fill_n(tensor.memory[2].data(), tensor.memory[2].bytes(), ~byte);
  return tensor;
}

TEST_P(Matmul, DoesNotSaturateOnTheLargestCodes) {
  constexpr int64_t kK = 512;
  std::vector<Quantized> extremes;
  for (const uint8_t byte : {0x00, 0xFF}) {
    for (int bits = 1; bits <= 8; ++bits) {
      for (const char* keys : {":group=row", ":group=32,zeros=yes"}) {
        extremes.push_back(filled("int" + std::to_string(bits) + keys, 16, kK, byte));
      }
    }
    const Quantized q6_k("q6_k", 16, kK);
    for (uint8_t* block = q6_k.memory[0].data(); block < q6_k.memory[0].row(16); block += 210) {
      std::fill_n(std::fill_n(block, 192, byte), 16, 1);
      lowbit::store(block + 208, lowbit::to_f16(1));
    }
    extremes.push_back(q6_k);
    const Plain sixes(LOWBIT_F32, 16, kK);
    for (int64_t i = 0; i < 16 * kK; ++i) sixes.set(i / kK, i % kK, byte == 0 ? -6 : 6);
    for (const char* format :
         {"mx4", "fp8_e4m3fnuz", "q4_k", "q5_k", "q8_0", "q2_k", "q3_k", "iq4_nl", "iq4_xs"}) {
      extremes.push_back(quantized(scalar, sixes, format));
    }
  }
  for (const Quantized& source : extremes) {
    const float weight = dequantized(scalar, source).get(0, 0);
    for (const Quantized& weights : each_packing(source)) {
      for (const auto& [byte, is_quantized] :
           {std::pair{0x00, true}, {0xFF, true}, {0x01, false}, {0xFF, false}}) {
        const auto value = float(byte - 128);  // only an x that comes quantized has a -128
        const Quantized x = filled("int8:group=row", 1, kK, byte);
        const Plain plain_x = dequantized(scalar, x);
        const Plain out(LOWBIT_F32, 1, 16);
        auto args = matmul_args(plain_x, weights, out, LOWBIT_ACTIVATIONS_INT8);
        if (is_quantized) {
          args = matmul_args(plain_x, weights, out);
          args.x = {};
          args.x_quantized = x.handle.get();
        }
        if (!run(lowbit_matmul, args)) continue;
        // Sums of whole numbers are exact. Any other weight rounds, though far less than
        // saturating.
        const float slack = weight == std::rint(weight) ? 0 : std::abs(value * weight * kK) * 1e-5F;
        EXPECT_NEAR(out.get(0, 15), value * weight * kK, slack)
            << lowbit_format_name(source.format.get());
      }
    }
  }
  if (!took_a_case()) GTEST_SKIP() << "it takes none of these weights";
}

// Each weight row has one code that is not zero, and each row of x is of another size.
TEST_P(Matmul, IsRightForEveryFp8CodeAndAnySizeOfX) {
  for (const char* format : {"fp8_e4m3", "fp8_e4m3fnuz"}) {
    const Quantized weights = quantized(scalar, normal(LOWBIT_F32, 256, 1024), format);
    for (int64_t n = 0; n < weights.rows; ++n) {
      std::fill_n(weights.memory[0].row(n), weights.cols, 0);
      weights.memory[0].row(n)[n * 3] = n % 128 == 127 || n == 128 ? 0 : n;
    }
    const Plain x = normal(LOWBIT_F32, 4, weights.cols);
    for (int64_t i = 0; i < x.rows * x.cols; ++i) {
      x.set(i / x.cols, i % x.cols,
            std::ldexp(x.get(i / x.cols, i % x.cols), int(i / x.cols * 60 - 80)));
    }
    const Plain out(LOWBIT_F32, x.rows, weights.rows);
    for (const int32_t activations : {LOWBIT_ACTIVATIONS_FLOAT, LOWBIT_ACTIVATIONS_FP8}) {
      if (!run(lowbit_matmul, matmul_args(x, weights, out, activations))) continue;
      const Plain rounded =
          activations == 1 ? x : dequantized(scalar, quantized(scalar, x, format));
      expect_product(out, rounded.values(), Expected(scalar, weights, false), nullptr);
    }
  }
  if (!took_a_case()) GTEST_SKIP() << "it does not take FP8";
}

// Integer kernels multiply x's scale by more than the values are, on the way to a sum.
TEST_P(Matmul, IsRightForRowsOfAnySizeSideBySide) {
  const Plain x = normal(LOWBIT_F32, 5, 600);
  for (int64_t i = 0; i < x.rows * x.cols; ++i) {
    constexpr int kExponents[] = {125, 0, 112, -60, 104};
    x.set(i / x.cols, i % x.cols,
          std::ldexp(x.get(i / x.cols, i % x.cols), kExponents[i / x.cols]));
  }
  const Plain small = normal(LOWBIT_F32, 32, x.cols);
  for (int64_t i = 0; i < small.rows * small.cols; ++i) {
    small.set(i / x.cols, i % x.cols, small.get(i / x.cols, i % x.cols) * 1e-6F);
  }
  for (const char* format : {"int4:group=32,scale=f32", "int8:zeros=yes,scale=f32", "mx4"}) {
    const Quantized source = quantized(scalar, small, format);
    for (const Quantized& weights : each_packing(source)) {
      const Plain out(LOWBIT_F32, x.rows, small.rows);
      if (!run(lowbit_matmul, matmul_args(x, weights, out, LOWBIT_ACTIVATIONS_INT8))) continue;
      expect_product(out, rounded_to_int8(x, source), Expected(scalar, source, true), nullptr);
    }
  }
  if (!took_a_case()) GTEST_SKIP() << "it takes none of these formats with int8 activations";
}

// vdpbf16ps takes a subnormal for zero.
TEST_P(Matmul, KeepsSubnormalBf16Activations) {
  if (on_gpu()) GTEST_SKIP() << "matrix cores have rules of their own";
  const Plain x(LOWBIT_BF16, 2, 64);
  for (int64_t col = 0; col < x.cols; ++col) {
    x.set(0, col, 0x1p-130F);
    x.set(1, col, col == 0 ? 0x1p-120F : 0x1p-127F);
  }
  const Plain out(LOWBIT_F32, 2, 16);
  const Quantized source = filled("int8:group=row", 16, x.cols, 128 + 64);
  for (const Quantized& weights : each_packing(source)) {
    if (!run(lowbit_matmul, matmul_args(x, weights, out, LOWBIT_ACTIVATIONS_FLOAT))) continue;
    EXPECT_EQ(out.get(0, 15), 0x1p-118F);
    EXPECT_EQ(out.get(1, 15), (128 + 63) * 0x1p-121F);
  }
  if (!took_a_case()) GTEST_SKIP() << "it does not take float activations on integer weights";
}

// FBGEMM stores a constant row as codes of 0 under a scale of 1, so only its bias is left.
TEST_P(Matmul, KeepsASmallConstantRow) {
  const int64_t k = cols_taken(1024);
  for (const char* format : {"fbgemm:bits=8,scale=f16", "fbgemm:bits=4"}) {
    for (const float value : {1e-4F, 1e-6F}) {
      const Plain constant(LOWBIT_F32, 16, k);
      const Plain ones(LOWBIT_F16, 1, k);
      for (int64_t i = 0; i < 16 * k; ++i) constant.set(i / k, i % k, value);
      for (int64_t col = 0; col < k; ++col) ones.set(0, col, 1);
      const Quantized source = quantized(scalar, constant, format);
      const double exact = double(dequantized(scalar, source).get(0, 0)) * double(k);
      for (const Quantized& weights : each_packing(source)) {
        for (const int32_t activations : {LOWBIT_ACTIVATIONS_FLOAT, LOWBIT_ACTIVATIONS_INT8}) {
          const Plain out(LOWBIT_F32, 1, 16);
          if (!run(lowbit_matmul, matmul_args(ones, weights, out, activations))) continue;
          EXPECT_NEAR(out.get(0, 15), exact, 1e-5 * exact) << format;
        }
      }
    }
  }
  if (!took_a_case()) GTEST_SKIP() << "it does not take FBGEMM's rows";
}

TEST_P(Matmul, ANaNWeightReachesItsOwnColumn) {
  for (const char* format : {"fp8_e4m3", "fp8_e4m3fnuz", "fp8_e5m2", "fp8_e4m3:group=128",
                             "int4:group=32", "int4:group=128"}) {
    const Plain values = normal(LOWBIT_F32, 16, cols_taken(1024));
    const bool is_fp8 = format[0] == 'f';
    if (is_fp8) values.set(5, values.cols / 5, lowbit::kNaN);
    const Quantized source = quantized(scalar, values, format);
    if (!is_fp8) lowbit::store(source.memory[1].row(5), lowbit::to_f16(lowbit::kNaN));
    for (const Quantized& weights : each_packing(source)) {
      const Plain x = normal(LOWBIT_BF16, 3, values.cols);
      const Plain out(LOWBIT_F32, 3, 16);
      for (const int32_t activations : {1, is_fp8 ? 3 : 2}) {
        if (!run(lowbit_matmul, matmul_args(x, weights, out, activations))) continue;
        for (int64_t n = 0; n < 16; ++n) EXPECT_EQ(std::isnan(out.get(2, n)), n == 5) << format;
      }
    }
  }
  if (!took_a_case()) GTEST_SKIP() << "it takes none of these formats";
}

TEST_P(Matmul, KeepsANaNOrAZeroRowToItself) {
  for_each_kind(normal(LOWBIT_F32, 32, cols_taken(1050)),
                [&](const Quantized& weights, int32_t activations) {
                  const Plain x = normal(LOWBIT_BF16, 6, weights.cols);
                  const Plain expected(LOWBIT_F32, 6, 32);
                  if (!run(lowbit_matmul, matmul_args(x, weights, expected, activations))) return;
                  x.set(1, x.cols - 1, lowbit::kNaN);
                  for (int64_t col = 0; col < x.cols; ++col) x.set(2, col, 0);
                  for (int64_t n = 0; n < expected.cols; ++n) {
                    expected.set(1, n, lowbit::kNaN);
                    expected.set(2, n, 0);
                  }
                  const Plain out(LOWBIT_F32, 6, 32);
                  run(lowbit_matmul, matmul_args(x, weights, out, activations));
                  EXPECT_TRUE(same_values(out, expected));
                });
}

TEST_P(Matmul, GivesARowTheSameBitsAsItsOrderInAnyBatch) {
  const auto kernels = kernels_under_test<lowbit::MatmulProblem>();
  const auto* kernel = *std::find_if(kernels.begin(), kernels.end(),
                                     [&](const auto* k) { return k->name == GetParam(); });
  if (kernel->order == lowbit::SumOrder::kUnpromised) GTEST_SKIP() << "it promises no order";
  const auto compare = [&](const Quantized& weights, int32_t activations) {
    const Plain alone(LOWBIT_F32, 1, 32);
    if (!run(lowbit_matmul,
             matmul_args(normal(LOWBIT_F16, 1, weights.cols), weights, alone, activations))) {
      return;
    }
    for (const auto* other : kernels) {
      for (const int64_t m : {2, 17, 256}) {
        if (m > 17 && one_in() > 1) break;
        // The shim is slow, so there the others get only a small batch.
        if (!sum_alike(*other, *kernel) || (on_gpu() && other != kernel && m > 2)) break;
        const Plain x = normal(LOWBIT_F16, m, weights.cols);
        const Plain out(LOWBIT_F32, m, 32);
        if (!run(lowbit_matmul, matmul_args(x, weights, out, activations), LOWBIT_OK, other->name))
          break;
        EXPECT_TRUE(same_values(out, alone)) << other->name;
      }
    }
  };
  for_each_kind(normal(LOWBIT_F32, 32, cols_taken(600)), compare);
  if (kernel->order != lowbit::SumOrder::kInt8Blocks) return;
  for (const char* format : {"q2_k", "q4_k", "q6_k"}) {
    const Quantized source = quantized(scalar, normal(LOWBIT_F32, 32, 512), format);
    compare(prepacked(context, source), LOWBIT_ACTIVATIONS_INT8);
  }
}

WALK_REGISTRY(Matmul, lowbit::MatmulProblem);

}  // namespace
}  // namespace support
