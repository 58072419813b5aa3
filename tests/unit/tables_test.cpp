// The compiled-in tuning tables. A context reads only its own device's, so a misspelt kernel in
// another's would otherwise be found by the first user who has that device.
#include "src/registry/tuning.h"
#include "tests/unit/walk.h"

namespace support {
namespace {

// "cuda", "rocm", or for a CPU "x86" or "arm".
std::string kind_of_device(std::string_view device) {
  if (device.starts_with("cuda ") || device.starts_with("rocm ")) return std::string(device, 0, 4);
  return device.find(" avx") != std::string_view::npos ? "x86" : "arm";
}

TEST(BuiltInTables, NameOnlyKernelsThatExist) {
  const std::string kind = kind_of_device(lowbit_context_device_name(context_under_test().get()));
  const auto kernels = kernels_under_test<lowbit::MatmulProblem>();
  int tables = 0;
  for (const std::string_view text : lowbit::built_in_tables()) {
    const std::string device = lowbit::device_of_table(text);
    ASSERT_NE(device, "");
    if (kind_of_device(device) != kind) continue;
    try {
      const lowbit::TuningTable table(device, kernels);
    } catch (const lowbit::Failure& failure) {
      ADD_FAILURE() << device << ": " << failure.message;
    }
    EXPECT_THROW(lowbit::TuningTable(device, kernels.last(1)), lowbit::Failure);
    ++tables;
  }
  if (tables == 0) GTEST_SKIP() << "there is no table for " << kind;
}

}  // namespace
}  // namespace support
