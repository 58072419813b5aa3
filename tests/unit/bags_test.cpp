// Every bag kernel, the reference too, against f64 pooling of the dequantized rows.
#include "tests/unit/walk.h"

namespace support {
namespace {

constexpr int64_t kPadding = 2;

struct Bags {
  std::vector<int64_t> indices;
  std::vector<int64_t> offsets = {0};

  Bags(const std::vector<int64_t>& sizes, int64_t rows, bool some_pruned, uint32_t seed) {
    std::mt19937 random(seed);
    for (const int64_t size : sizes) {
      for (int64_t i = 0; i < size; ++i) {
        indices.push_back(some_pruned && random() % 5 == 0 ? -1 : int64_t(random() % rows));
      }
      offsets.push_back(std::ssize(indices));
    }
  }
};

struct Options {
  int32_t pooling = LOWBIT_POOLING_SUM;
  bool weighted = false;
  bool padded = false;
  int32_t dtype = LOWBIT_F32;
  Placement placement = {};
  bool prepacked = false;
};

class EmbeddingBag : public KernelTest {
 protected:
  void check(const Quantized& source, const Bags& bags, const Options& options) {
    const Quantized table = options.prepacked ? each_packing(source).back() : source;
    const Plain indices =
        index_list(bags.indices, options.padded ? LOWBIT_I32 : LOWBIT_I64, options.placement);
    const Plain offsets = index_list(bags.offsets, options.weighted ? LOWBIT_I32 : LOWBIT_I64);
    const Plain weights = normal(options.dtype, 1, indices.cols, options.placement);
    const Plain out(options.dtype, offsets.cols - 1, table.cols, options.placement);
    const lowbit_feature feature = {
        table.handle.get(), {}, options.padded ? kPadding : 0, options.padded ? 1 : 0, 0};
    auto args = embedding_bag_args({&feature, 1}, indices, offsets, out, options.pooling);
    if (options.weighted) args.weights = weights.dense();
    if (!run(lowbit_embedding_bag, args)) return;
    EXPECT_TRUE(out.memory.untouched_outside_rows());

    const Plain values = dequantized(scalar, source);
    std::vector<double> peaks(table.rows);
    for (int64_t i = 0; i < table.rows * table.cols; ++i) {
      peaks[i / table.cols] = std::max<double>(
          peaks[i / table.cols], std::abs(values.get(i / table.cols, i % table.cols)));
    }
    for (int64_t bag = 0; bag < out.rows; ++bag) {
      for (int64_t col = 0; col < out.cols; ++col) {
        double sum = 0;
        double size = 0;
        double most = -lowbit::kInfinity;
        double count = 0;
        for (int64_t i = bags.offsets[bag]; i < bags.offsets[bag + 1]; ++i) {
          const int64_t row = bags.indices[i];
          if (options.padded && row == kPadding) continue;
          const double weight = options.weighted ? weights.get(0, i) : 1;
          const double value = row < 0 ? 0 : weight * values.get(row, col);
          sum += value;
          size += row < 0 ? 0 : std::abs(weight) * peaks[row];
          most = std::max(most, value);
          ++count;
        }
        const double divisor = options.pooling == LOWBIT_POOLING_MEAN ? std::max(count, 1.0) : 1;
        const bool is_max = options.pooling == LOWBIT_POOLING_MAX && count > 0;
        const double exact = is_max ? most : sum / divisor;
        ASSERT_NEAR(out.get(bag, col), exact,
                    (is_max ? 0 : 5e-7 * size / divisor) + rounding_error(out, exact))
            << "bag " << bag << ", column " << col;
      }
    }
  }
};

TEST_P(EmbeddingBag, IsRightForEveryFormat) {
  for_each_case(16, [&](const Case& c) {
    const Quantized source =  // of rows enough that prepack rearranges them
        quantized(scalar, normal(LOWBIT_F32, 16, c.cols), c.format, c.placement);
    const auto pooling = int32_t(1 + c.seed % 3);
    const bool weighted = pooling != LOWBIT_POOLING_MAX && c.seed / 3 % 2 == 0;
    check(source, Bags({3, 0, 1, 66, 2, 0}, 16, c.seed / 12 % 2 == 0, c.seed),
          {pooling, weighted, c.seed / 24 % 2 == 0, c.dtype, c.placement, c.seed / 6 % 2 != 0});
  });
}

// Rows' sizes are `spread` apart, to leave behind what one fixed-point digit can hold.
Quantized spread_table(const Context& context, const std::string& format, int64_t cols, float size,
                       float spread) {
  const Plain x = normal(LOWBIT_F32, 7, cols);
  for (int64_t i = 0; i < x.rows * cols; ++i) {
    x.set(i / cols, i % cols,
          x.get(i / cols, i % cols) * size * std::pow(spread, float(i / cols % 3)));
  }
  return quantized(context, x, format);
}

TEST_P(EmbeddingBag, IsRightHoweverGroupsMeetPasses) {
  for (const char* format : {"torchao:bits=4", "torchao:bits=4,group=96", "torchao:bits=8,group=32",
                             "int4:group=96,zeros=yes", "int8:group=row", "mx4", "mx4:group=64"}) {
    for (const int64_t cols : {96, 192, 288, 576, 1152}) {
      SCOPED_TRACE(std::string(format) + ", " + std::to_string(cols) + " columns");
      check(spread_table(scalar, format, cols, 1, 0.02F), Bags({1, 0, 2, 70, 9}, 7, false, cols),
            {.weighted = cols % 64 == 0});
    }
  }
}

TEST_P(EmbeddingBag, IsRightForFbgemmAtEveryWidth) {
  for (const char* format :
       {"fbgemm:bits=2", "fbgemm:bits=4,params=front", "fbgemm:bits=4,scale=f32", "fbgemm:bits=8",
        "fbgemm:bits=8,params=front"}) {
    for (int64_t cols = 1; cols < 600 && !HasFailure(); cols += cols < 140 ? 1 : 37) {
      SCOPED_TRACE(std::string(format) + ", " + std::to_string(cols) + " columns");
      const Bags bags({1, 2, 7, 8, 9, 40}, 7, false, cols);
      check(spread_table(scalar, format, cols, 1, 1), bags, {});
      check(spread_table(scalar, format, cols, 1, 0.02F), bags, {.weighted = cols % 2 == 0});
    }
  }
}

TEST_P(EmbeddingBag, IsRightForExtremeScales) {
  for (const char* format : {"fbgemm:bits=8", "fbgemm:bits=2,scale=f32", "fbgemm:bits=4"}) {
    for (const float size : {0.0F, 1e-33F, 1e-6F, 1e4F, 1e35F}) {
      if (size > 1e4F && format == std::string("fbgemm:bits=4")) continue;
      for (const int64_t cols : {16, 64}) {
        check(spread_table(scalar, format, cols, size, 1e-2F), Bags({1, 5, 20}, 7, false, 1), {});
      }
    }
  }
}

TEST_P(EmbeddingBag, IsRightForHugeWeightsAndForATinyOneBesideAConstantRow) {
  for (const char* format : {"fbgemm:bits=2", "fbgemm:bits=4", "fbgemm:bits=8,scale=f16"}) {
    const Plain x(LOWBIT_F32, 2, 64);
    for (int64_t col = 0; col < x.cols; ++col) {
      x.set(0, col, 0);
      x.set(1, col, 0.01F * (float(col) / 31.5F - 1));
    }
    const Quantized table = quantized(scalar, x, format);
    const lowbit_feature feature = feature_of(table);
    for (const float weight : {1e-5F, 1e37F}) {
      if (weight > 1 && on_gpu()) continue;  // its scales carry a power of two that would overflow
      const Plain weights(LOWBIT_F32, 1, 2);
      weights.set(0, 0, 1);
      weights.set(0, 1, weight);
      const Plain indices = index_list({0, 1});
      const Plain offsets = index_list({0, 2});
      const Plain out(LOWBIT_F32, 1, x.cols);
      auto args = embedding_bag_args({&feature, 1}, indices, offsets, out);
      args.weights = weights.dense();
      if (!run(lowbit_embedding_bag, args)) continue;
      EXPECT_NEAR(out.get(0, 63) / weight, 0.01, 1e-4) << format;
    }
  }
}

TEST_P(EmbeddingBag, IsRightForLongBagsAndForManyShortOnes) {
  std::vector<int64_t> sizes(700, 1);
  sizes.insert(sizes.end(), {64, 65, 128, 3000, 0, 1023, 40});
  for (const char* format : {"fbgemm", "fbgemm:bits=8", "mx4"}) {
    const Quantized table = quantized(scalar, normal(LOWBIT_F32, 50, 40), format);
    for (const int32_t pooling : {LOWBIT_POOLING_MEAN, LOWBIT_POOLING_MAX}) {
      check(table, Bags(sizes, 50, false, 1), {pooling, pooling == LOWBIT_POOLING_MEAN});
      check(table, Bags(sizes, 50, true, 2), {.pooling = pooling, .padded = true});
    }
  }
}

// Which loop sums a bag follows the lengths and weights of the others.
TEST_P(EmbeddingBag, GivesABagTheSameBitsAmongAnyOthers) {
  constexpr int64_t kCols = 224;
  for (const char* format : {"fbgemm:bits=2", "fbgemm", "fbgemm:bits=8", "torchao:bits=3"}) {
    const Quantized table = quantized(scalar, normal(LOWBIT_F32, 9, kCols), format);
    const lowbit_feature feature = feature_of(table);
    const auto sums_before = [&](int64_t last_length, float last_weight) {
      const Bags bags({2, 1, 0, 5, 1, 2, 60, last_length}, 9, false, 1);
      std::vector<int64_t> offsets = bags.offsets;
      if (last_length == 0) offsets.resize(40, offsets.back());  // so that most bags are short
      const Plain indices = index_list(bags.indices);
      const Plain starts = index_list(offsets);
      const Plain weights(LOWBIT_F32, 1, indices.cols);
      for (int64_t i = 0; i < weights.cols; ++i)
        weights.set(0, i, i < offsets[7] ? 1 / float(i + 3) : last_weight);
      const Plain out(LOWBIT_F32, starts.cols - 1, kCols);
      auto args = embedding_bag_args({&feature, 1}, indices, starts, out);
      args.weights = weights.dense();
      run(lowbit_embedding_bag, args);
      std::vector<float> sums = out.values();
      sums.resize(7 * kCols);
      return sums;
    };
    const std::vector<float> among_short_bags = sums_before(0, 1);
    EXPECT_EQ(sums_before(500, 1), among_short_bags) << format;
    EXPECT_EQ(sums_before(3, 1e-20F), among_short_bags) << format;
  }
}

TEST_P(EmbeddingBag, DoesNotOverflowOnTheLargestCodesAndScales) {
  const Quantized table("fbgemm:bits=8,params=front", 1, 64);
  std::fill_n(table.memory[0].data(), 68, 0xFF);
  lowbit::store(table.memory[0].data(), uint32_t{lowbit::to_f16(2047)});
  const Plain out(LOWBIT_F32, 1, 64);
  const lowbit_feature feature = feature_of(table);
  run(lowbit_embedding_bag,
      embedding_bag_args({&feature, 1}, index_list(std::vector<int64_t>(256, 0)),
                         index_list({0, 256}), out));
  for (const float sum : out.values()) EXPECT_NEAR(sum, 2047.0 * 255 * 256, 128);
}

TEST_P(EmbeddingBag, KeepsANaNRowToItsOwnBags) {
  for (const char* format : {"fbgemm", "fbgemm:bits=8"}) {
    const Quantized table = quantized(scalar, normal(LOWBIT_F32, 3, 64), format);
    std::fill_n(table.memory[0].row(1), table.memory[0].row_bytes(), 0xFF);
    const lowbit_feature feature = feature_of(table);
    for (const int32_t pooling : {LOWBIT_POOLING_SUM, LOWBIT_POOLING_MAX}) {
      const Plain out(LOWBIT_F32, 3, 64);
      run(lowbit_embedding_bag,
          embedding_bag_args({&feature, 1}, index_list({0, 1, 2, 0, 2, 1, -1}),
                             index_list({0, 1, 3, 7}), out, pooling));
      for (int64_t i = 0; i < 3 * out.cols; ++i) {
        ASSERT_EQ(std::isnan(out.get(i / 64, i % 64)), i >= 64) << format;
      }
    }
  }
}

TEST_P(EmbeddingBag, FailsOnOrCountsEachBadIndexOnce) {
  for (const int64_t cols : {0, 64, 1100}) {
    const Quantized table = quantized(scalar, normal(LOWBIT_F32, 4, cols), "fbgemm");
    const lowbit_feature feature = feature_of(table);
    const Plain offsets = index_list({0, 2, 3, 6});
    const Plain indices = index_list({0, 1, 4, INT64_MIN, 3, -2});
    const Plain out(LOWBIT_F32, 3, cols);
    auto args = embedding_bag_args({&feature, 1}, indices, offsets, out, LOWBIT_POOLING_MEAN);
    run(lowbit_embedding_bag, args, LOWBIT_OUT_OF_RANGE);
    EXPECT_EQ(error.position, 2);

    const Plain skipped = index_list({-1});
    args.bad_indices = LOWBIT_BAD_INDICES_SKIP;
    args.skipped = skipped.dense();
    run(lowbit_embedding_bag, args);
    EXPECT_EQ(lowbit::load<int64_t>(skipped.memory.data()), 3);
    const Plain expected(LOWBIT_F32, 3, cols);
    run(lowbit_embedding_bag,
        embedding_bag_args({&feature, 1}, index_list({0, 1, 3}), index_list({0, 2, 2, 3}), expected,
                           LOWBIT_POOLING_MEAN));
    EXPECT_TRUE(same_values(out, expected));
  }
}

WALK_REGISTRY(EmbeddingBag, lowbit::EmbeddingBagProblem);

}  // namespace
}  // namespace support
