// What must hold for any format, shape and values, on cases that are drawn from a seed. They run on
// the CPU, or on the shim that LOWBIT_TEST_DEVICE names.
#include <cfenv>
#include <thread>

#include "src/platform/float_modes.h"
#include "tests/support/workload.h"
#include "tests/unit/walk.h"

namespace support {
namespace {

// Subnormals are flushed going in and coming out, and rounding is towards zero.
#if defined(__x86_64__)
constexpr lowbit::FloatModes kHostileModes = 0xFFC0 & ~0x0680;  // and x / 0, Inf and NaN trap
#elif defined(__aarch64__)
constexpr lowbit::FloatModes kHostileModes = 0x1C80000;
#else
constexpr lowbit::FloatModes kHostileModes = FE_TOWARDZERO;
#endif

class Property : public testing::TestWithParam<int> {
 protected:
  Property() {
    const std::vector<std::string> formats = every_format();
    format = formats[GetParam() % formats.size()];
    do {
      rows = 1 + below(below(2) == 0 ? 8 : 150);
      cols = 1 + below(below(2) == 0 ? 70 : 800);
    } while (!can_hold(format, rows, cols));
    traits = lowbit::parse_format(format.c_str());
  }

  bool on_gpu() const { return tested->gpu != nullptr; }

  // Makes a call on the device under test, with operands that were made for the CPU.
  template <class Operation, class Args>
  void call(Operation operation, Args args) const {
    Relabelled moved(tested->placement);
    moved.relabel(args);
    must(operation, tested.get(), &args);
    must(lowbit_synchronize, tested.get(), nullptr);
  }

  // For Workload::results.
  auto on_tested_device() const {
    return [this]<class Args>(lowbit_context* /*cpu*/, auto /*query*/, auto operation, Args args) {
      if (!on_gpu() || !std::is_same_v<Args, lowbit_convert_args>) call(operation, args);
    };
  }

  int64_t below(int64_t limit) { return int64_t(random() % limit); }

  // Each row has a size of its own, from 2^least to 2^most, and is centred, skewed, spiky or flat.
  Plain draw(int least, int most, Placement placement = {}) const {
    std::mt19937 own(GetParam());
    Plain values = normal(int32_t(1 + own() % 3), rows, cols, placement, own());
    for (int64_t row = 0; row < rows; ++row) {
      const float size = std::ldexp(1.0F, least + int(own() % (most - least + 1)));
      const unsigned kind = own() % 5;
      for (int64_t col = 0; col < cols; ++col) {
        const float x = values.get(row, col);
        const float shapes[] = {x, x + 3, own() % 50 == 0 ? 8 * x : x, -1.5F, 0};
        values.set(row, col, size * shapes[kind]);
      }
    }
    return values;
  }

  // The largest magnitude among the values that may share a scale with this one.
  std::vector<float> peaks(const Plain& x) const {
    const bool is_nested = has_sub_scales(traits) || traits.scales == lowbit::Scales::kE4m3;
    const bool is_plain = !has_shared_scales(format) && traits.group > 0 && !is_nested;
    const int64_t size = is_plain ? traits.group : has_shared_scales(format) ? rows * cols : cols;
    const int64_t line = has_shared_scales(format) ? rows * cols : cols;
    std::vector<float> all = x.values();
    for (int64_t start = 0; start < rows * cols; start += line) {
      for (int64_t at = 0; at < line; at += size) {
        const std::span group(all.data() + start + at, std::min(size, line - at));
        float peak = 0;
        for (const float value : group) peak = std::max(peak, std::abs(value));
        std::ranges::fill(group, peak);
      }
    }
    return all;
  }

  // The most that a value can change, as a share of its peak.
  double error_bound() const {
    if (format.find("e5m2") != std::string::npos) return 1.0 / 8;
    if (format.starts_with("fp8")) return 1.0 / 16;
    if (format.starts_with("mxfp8")) return 1.0 / 8;  // 512 saturates to 448
    if (carries_nan(format) || format.find("mx") != std::string::npos) return 1.0 / 4;  // 8 to 6
    // Half of the widest gap, or for a search that clips the peak, up to that much more.
    if (has_levels(traits)) return traits.fit == lowbit::Fit::kBlockSearch ? 0.21 : 0.153;
    // A whole step, which the far end of a range can be clipped by, and the scale's own rounding.
    const double step = 1 / std::max(std::ldexp(1, traits.bits - 1) - 0.5, 1.0);
    return step + (traits.scale_dtype == lowbit::DType::kBF16 ? 0x1p-6 : 0x1p-9);
  }

  std::mt19937 random{uint32_t(GetParam())};
  std::string format;
  lowbit::Format traits = {};
  int64_t rows = 0;
  int64_t cols = 0;
  const Context tested = context_under_test();
  // It makes the operands. Without SIMD it prepacks by copying, which a GPU can read.
  const Context context = make_context(1, on_gpu() ? "scalar" : nullptr);
};

TEST_P(Property, ARoundTripStaysWithinItsBound) {
  const Plain x = draw(-3, 4);
  const Quantized q(format, rows, cols);
  const Plain out(LOWBIT_F32, rows, cols);
  call(lowbit_quantize, quantize_args(x, q));
  call(lowbit_dequantize, dequantize_args(q, out));
  const std::vector<float> back = out.values();
  const std::vector<float> given = x.values();
  const std::vector<float> peak = peaks(x);
  for (size_t i = 0; i < given.size(); ++i) {
    // The rest is for f16 scales that are subnormal.
    ASSERT_LE(std::abs(back[i] - given[i]), error_bound() * peak[i] + 1e-5)
        << format << ": " << given[i] << " at " << i << ", in " << rows << " x " << cols;
  }
}

TEST_P(Property, LookupsAreDequantizedRowsAndBagsAreTheirSums) {
  const Quantized source = quantized(context, draw(-3, 4), format);
  const Quantized table = below(2) == 0 ? source : prepacked_for(tested, source);
  const Plain all = dequantized(context, source);
  std::vector<int64_t> starts = {0};
  for (int64_t bag = below(6); bag >= 0; --bag) starts.push_back(starts.back() + below(20));
  std::vector<int64_t> wanted(starts.back());
  for (int64_t& row : wanted) row = below(rows + 1) - 1;
  const Plain indices = index_list(wanted);
  const Plain offsets = index_list(starts);
  const Plain weights = normal(LOWBIT_F32, 1, indices.cols);

  const Plain found(LOWBIT_F32, indices.cols, cols);
  call(lowbit_embedding, embedding_args(table, indices, found));
  const Plain bags(LOWBIT_F32, offsets.cols - 1, cols);
  const lowbit_feature feature = feature_of(table);
  auto pooling = embedding_bag_args({&feature, 1}, indices, offsets, bags);
  pooling.weights = weights.dense();
  call(lowbit_embedding_bag, pooling);

  const std::vector<float> peak = peaks(all);
  for (int64_t bag = 0; bag < bags.rows; ++bag) {
    for (int64_t col = 0; col < cols; ++col) {
      double sum = 0;
      double size = 0;
      for (int64_t i = starts[bag]; i < starts[bag + 1]; ++i) {
        const float value = wanted[i] < 0 ? 0 : all.get(wanted[i], col);
        ASSERT_EQ(lowbit::bits_of(found.get(i, col)), lowbit::bits_of(value)) << format;
        sum += double(weights.get(0, i)) * value;
        if (wanted[i] >= 0) size += std::abs(weights.get(0, i)) * peak[wanted[i] * cols + col];
      }
      ASSERT_NEAR(bags.get(bag, col), sum, 1e-5 * size) << format;
    }
  }
}

TEST_P(Property, StridesChangeNoByte) {
  const Workload gapless(context, format, draw(-3, 4));
  const Placement spread = {.gap = 1 + below(70), .shift = below(4)};
  const Workload strided(context, format, draw(-3, 4, spread), spread);
  EXPECT_EQ(differences(strided.results(context, on_tested_device()),
                        gapless.results(context, on_tested_device())),
            "")
      << format;
}

TEST_P(Property, ThreadsAndSlicesChangeNoByte) {
  if (on_gpu()) GTEST_SKIP() << "a GPU has neither";
  const Workload workload(context, format, draw(-3, 4));
  const Results expected = workload.results(context, kDirectly);
  const Context threaded = make_context(int(2 + below(4)));
  EXPECT_EQ(differences(workload.results(threaded, kDirectly), expected), "") << format;

  const auto slices = int32_t(2 + below(9));
  const auto in_slices = [&](lowbit_context* on, auto /*query*/, auto operation, auto args) {
    auto exec = sized<lowbit_exec>();
    args.exec = &exec;
    exec.slice_count = slices;
    for (exec.slice_index = slices - 1; exec.slice_index >= 0; --exec.slice_index) {
      must(operation, on, &args);
    }
  };
  EXPECT_EQ(differences(workload.results(context, in_slices), expected), "") << format;
}

// A host's pool, whose threads have the host's modes.
void on_new_threads(void* /*user*/, int32_t count, void (*task)(void*, int32_t), void* data) {
  EXPECT_EQ(lowbit::get_float_modes(), kHostileModes);
  for (int32_t i = 0; i < count; ++i) {
    std::jthread([=] {
      task(data, i);
      EXPECT_EQ(lowbit::get_float_modes(), kHostileModes);
    });
  }
}

TEST_P(Property, TheHostsFloatModesChangeNoByteAndAreKept) {
  if (on_gpu()) GTEST_SKIP() << "a GPU has modes of its own";
  const Workload workload(context, format, below(2) == 0 ? draw(-140, -110) : draw(-24, 4));
  const Context threaded = [] {
    const lowbit::ScopedFloatModes modes(kHostileModes);
    return make_context(3);
  }();
  const auto with_hostile_modes = [&](lowbit_context* on, auto /*query*/, auto operation,
                                      auto args) {
    auto exec = sized<lowbit_exec>();
    if (below(2) == 0) exec.parallel_for = on_new_threads;
    args.exec = &exec;
    const lowbit::ScopedFloatModes modes(kHostileModes);
    must(operation, on, &args);
    EXPECT_EQ(lowbit::get_float_modes(), kHostileModes);
  };
  EXPECT_EQ(differences(workload.results(threaded, with_hostile_modes),
                        workload.results(context, kDirectly)),
            "")
      << format;
}

// A seed for each format. LOWBIT_TEST_SEEDS asks for more.
std::vector<int> seeds() {
  const char* count = std::getenv("LOWBIT_TEST_SEEDS");
  const int end = count != nullptr ? std::stoi(count) : int(every_format().size());
  std::vector<int> all;
  for (int seed = 0; seed < end; ++seed) {
    if (is_sampled("seed " + std::to_string(seed))) all.push_back(seed);
  }
  return all;
}

INSTANTIATE_TEST_SUITE_P(Seed, Property, testing::ValuesIn(seeds()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace support
