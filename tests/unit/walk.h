// What the kernel tests walk over: every registered kernel, format and awkward shape.
#pragma once

#include <gtest/gtest.h>

#include <cmath>
#include <string_view>

#include "src/api/handles.h"
#include "src/format/name.h"
#include "src/registry/cpu_lists.h"
#include "tests/support/formats.h"
#include "tests/unit/relabelled.h"
#include "tests/unit/sample.h"

namespace support {

constexpr bool kHasOneDnn = LOWBIT_HAS_ONEDNN != 0;

inline std::string isa_of(const Context& context) {
  const std::string name = lowbit_context_device_name(context.get());
  return name.substr(name.rfind(' ') + 1);
}

// The CPU's kernels, or with LOWBIT_TEST_DEVICE those of the shim that LOWBIT_MODULE_PATH names.
inline Context context_under_test() {
  const char* device = std::getenv("LOWBIT_TEST_DEVICE");
  if (device == nullptr) return make_context();
  return make_gpu_context(std::string_view(device) == "cuda" ? LOWBIT_DEVICE_CUDA
                                                             : LOWBIT_DEVICE_ROCM);
}

// In the layout of any device. Like every operand of these tests, the result is labelled as the
// CPU's.
inline Quantized prepacked_for(const Context& device, const Quantized& source,
                               Placement placement = {}, const lowbit_exec* exec = nullptr) {
  source.handle->placement = device->placement;
  const Quantized packed = prepacked(device, source, placement, exec);
  must(lowbit_synchronize, device.get(), nullptr);
  source.handle->placement = packed.handle->placement = {};
  return packed;
}

template <class Problem>
lowbit::KernelList<Problem> kernels_under_test() {
  const Context context = context_under_test();
  return (context->gpu != nullptr ? context->gpu->kernels() : lowbit::cpu_kernels()).of<Problem>();
}

template <class Problem>
std::vector<std::string> kernel_names() {
  std::vector<std::string> names;
  for (const auto* kernel : kernels_under_test<Problem>()) names.emplace_back(kernel->name);
  return names;
}

inline std::string test_name(const testing::TestParamInfo<std::string>& info) {
  std::string name = info.param;
  std::replace_if(
      name.begin(), name.end(), [](char c) { return std::isalnum(c) == 0; }, '_');
  return name;
}

#define WALK_REGISTRY(Suite, Problem) \
  INSTANTIATE_TEST_SUITE_P(Registry, Suite, testing::ValuesIn(kernel_names<Problem>()), test_name)

// One test for each kernel of an operation. It fails if the kernel turned down every case.
class KernelTest : public testing::TestWithParam<std::string> {
 public:
  KernelTest() { running = this; }
  ~KernelTest() override { running = nullptr; }

  static bool is_waiting_for_a_case() { return running != nullptr && !running->took_a_case(); }

 protected:
  void SetUp() override {
    for (int64_t i = 0; const char* name = lowbit_context_kernel_name(tested.get(), i); ++i) {
      if (GetParam() != name) continue;
      if (GetParam().starts_with("matmul.onednn") && !kHasOneDnn) {
        GTEST_SKIP() << "the oneDNN module was not built";
      }
      return;
    }
    GTEST_SKIP() << "this CPU cannot run " << GetParam();
  }

  void TearDown() override { EXPECT_TRUE(IsSkipped() || accepted_ > 0); }

  const lowbit_exec* forced() {
    exec_.kernel = GetParam().c_str();
    return &exec_;
  }

  // Runs this test's kernel, or another. False if it does not take these arguments.
  template <class Args>
  bool run(lowbit_status (*operation)(lowbit_context*, const Args*, lowbit_error*), Args args,
           lowbit_status expected = LOWBIT_OK, const char* kernel = nullptr) {
    args.exec = forced();
    if (kernel != nullptr) exec_.kernel = kernel;
    Relabelled moved(tested->placement);
    moved.relabel(args);
    lowbit_status status = operation(tested.get(), &args, &error);
    if (status == LOWBIT_UNSUPPORTED) return false;
    if (status == LOWBIT_OK) status = lowbit_synchronize(tested.get(), nullptr, &error);
    EXPECT_EQ(status, expected) << error.message;
    count_case();
    return true;
  }

  // The tensor as it is, and prepacked. The shim is slow, so there a mere copy is left out.
  std::vector<Quantized> each_packing(const Quantized& source, Placement placement = {}) const {
    const Quantized packed = prepacked_for(tested, source, placement);
    if (on_gpu() && !is_in_slabs(packed.handle->matrix)) return {source};
    return {source, packed};
  }

  bool took_a_case() const { return accepted_ > 0; }
  bool on_gpu() const { return tested->gpu != nullptr; }
  void count_case() { ++accepted_; }

  const Context tested = context_under_test();
  const Context context = make_context();
  const Context scalar = make_context(1, "scalar");
  lowbit_error error = {};

 private:
  static inline const KernelTest* running = nullptr;

  lowbit_exec exec_ = sized<lowbit_exec>();
  int accepted_ = 0;
};

struct Case {
  std::string format;
  int64_t rows;
  int64_t cols;
  int32_t dtype;
  Placement placement;
  uint32_t seed;
};

// Widths around every vector, packing block and chunk, of those that the format can hold.
inline std::vector<int64_t> widths_for(const std::string& format, int64_t rows) {
  std::vector<int64_t> widths = {0, 1, 6, 31, 32, 33, 78, 96, 224, 480, 512, 519, 1120, 1248, 1344};
  const lowbit::Format traits = lowbit::parse_format(format.c_str());
  if (traits.block.cols == 256) widths = {0, 256, 512, 768, 1024, 1280, 1536};
  if (traits.scales == lowbit::Scales::kE4m3) widths = {0, 16, 32, 80, 224, 512, 528, 1120};
  std::erase_if(widths, [&](int64_t cols) { return !can_hold(format, rows, cols); });
  return widths;
}

// Every format at every width. The dtype and placement change from case to case.
inline std::vector<Case> all_cases(int64_t rows) {
  constexpr Placement kPlacements[] = {{0, 0}, {3, 1}, {8, 0}, {0, 2}};
  std::mt19937 random(7);
  std::vector<Case> cases;
  for (const std::string& format : every_format()) {
    for (const int64_t cols : widths_for(format, rows)) {
      cases.push_back({format, rows, cols, int32_t(1 + random() % 3), kPlacements[random() % 4],
                       uint32_t(random())});
    }
  }
  return cases;
}

inline std::string describe(const Case& c) {
  return c.format + ", " + std::to_string(c.cols) + " columns, dtype " + std::to_string(c.dtype) +
         ", gap " + std::to_string(c.placement.gap);
}

// Each test has a sample of its own. If that holds nothing which a KernelTest's kernel takes, the
// other cases follow until there is one. Stops at the first failure.
template <class Visit>
void for_each_case(int64_t rows, Visit visit) {
  const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
  const std::vector<Case> cases = all_cases(rows);
  for (const bool sampled : {true, false}) {
    for (Case c : cases) {
      if (!sampled && !KernelTest::is_waiting_for_a_case()) return;
      if (is_sampled(test.name() + describe(c)) != sampled) continue;
      // Bochs 2.7 narrows to f16 with ties away from zero, which no processor does.
      if (std::getenv("LOWBIT_TEST_WITHOUT_F16") != nullptr) {
        const lowbit::Format traits = lowbit::parse_format(c.format.c_str());
        if (traits.scales == lowbit::Scales::kReciprocal &&
            traits.scale_dtype == lowbit::DType::kF16)
          continue;
        if (c.dtype == LOWBIT_F16) c.dtype = LOWBIT_F32;
      }
      SCOPED_TRACE(describe(c));
      visit(c);
      if (testing::Test::HasFailure()) return;
    }
  }
}

// Any bytes are a valid tensor, NaN and infinite scales among them.
inline Quantized random_bytes(const Case& c) {
  Quantized tensor(c.format, c.rows, c.cols, c.placement);
  std::mt19937 random(c.seed);
  for (const Rows& plane : tensor.memory) {
    for (int64_t row = 0; row < plane.rows(); ++row) {
      std::generate_n(plane.row(row), plane.row_bytes(), [&] { return uint8_t(random()); });
    }
  }
  if (c.format.starts_with("nvfp4")) lowbit::store(tensor.memory.back().data(), 0.37F);
  return tensor;
}

// The most that narrowing a value to an output's type can change it.
inline double rounding_error(const Plain& out, double value) {
  constexpr double kHalfUlp[] = {0, 0, 0x1p-11, 0x1p-8};
  return kHalfUlp[int(out.dtype)] * (std::abs(value) + 1e-4);
}

// Bit for bit, except that any NaN equals any other.
inline testing::AssertionResult same_values(const Plain& found, const Plain& expected) {
  for (int64_t row = 0; row < expected.rows; ++row) {
    for (int64_t col = 0; col < expected.cols; ++col) {
      const float a = found.get(row, col);
      const float b = expected.get(row, col);
      if (lowbit::bits_of(a) == lowbit::bits_of(b) || (std::isnan(a) && std::isnan(b))) continue;
      return testing::AssertionFailure()
             << "[" << row << ", " << col << "] is " << a << ", not " << b;
    }
  }
  if (found.memory.untouched_outside_rows()) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "bytes outside the output were written";
}

inline void expect_same_planes(const Quantized& found, const Quantized& expected) {
  for (size_t plane = 0; plane < found.memory.size(); ++plane) {
    EXPECT_EQ(found.memory[plane].contents(), expected.memory[plane].contents()) << plane;
    EXPECT_TRUE(found.memory[plane].untouched_outside_rows());
  }
}

}  // namespace support
