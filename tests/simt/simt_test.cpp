// The shim itself: that its instructions are the vendors', and that it catches what it is there
// for.
#include <gtest/gtest.h>

#include <fstream>
#include <sstream>

#include "tests/simt/instructions.h"
#include "tests/simt/runtime.h"
#include "tests/support/operands.h"

namespace support {
namespace {

TEST(Shim, LayoutsMatchTheVendorsTables) {
  const char* folder = std::getenv("LOWBIT_FRAGMENTS");
  if (folder == nullptr) GTEST_SKIP() << "LOWBIT_FRAGMENTS does not name the vendors' tables";
  for (const auto& [name, layout] :
       {std::pair{"nv_mma_m16n8k16_f16", &simt::kMmaM16n8k16},
        {"nv_mma_m16n8k32_e4m3", &simt::kMmaM16n8k32},
        {"amd_cdna3_v_mfma_f32_16x16x16_f16", &simt::kMfma16x16x16},
        {"amd_cdna3_v_mfma_f32_16x16x32_fp8_fp8", &simt::kMfma16x16x32},
        {"amd_cdna3_v_mfma_f32_32x32x16_fp8_fp8", &simt::kMfma32x32x16}}) {
    std::ifstream table(std::string(folder) + "/" + name + ".csv");
    std::string line;
    int elements = 0;
    for (std::getline(table, line); std::getline(table, line); ++elements) {
      std::replace(line.begin(), line.end(), ',', ' ');
      char matrix = 0;
      int lane = 0, reg = 0, element = 0, row = 0, col = 0;
      std::istringstream(line) >> matrix >> lane >> reg >> element >> row >> col;
      const int slot = matrix == 'D' ? reg : reg * 32 / layout->element_bits + element;
      const simt::Position at = (matrix == 'A'   ? layout->a
                                 : matrix == 'B' ? layout->b
                                                 : layout->d)(lane, slot);
      ASSERT_EQ(std::pair(at.row, at.col), std::pair(row, col)) << name << ": " << line;
    }
    EXPECT_EQ(elements, layout->lanes * (layout->a_slots + layout->b_slots) + layout->m * layout->n)
        << name;
  }
}

Context gpu_context() { return make_gpu_context(LOWBIT_DEVICE_CUDA, LOWBIT_SIMT_FOLDER); }

lowbit_status selftest(const char* kernels) {
  const lowbit_selftest_args args = {sizeof args, kernels, nullptr, nullptr};
  return lowbit_selftest(gpu_context().get(), &args, nullptr);
}

// In a process of its own, since a kernel that lacks a barrier may follow a stale pointer.
TEST(ShimDeathTest, CatchesARemovedBarrier) {
  for (const auto& [file, kernel] : {std::pair{"tiles.h", "fp8_m16n64.cuda"},
                                     {"pipeline.h", "slabs_m16.cuda"},
                                     {"step_writer.h", "dequantize"},
                                     {"matvec.cpp", "matmul.matvec"},
                                     {"bags.cpp", "embedding_bag"}}) {
    ASSERT_EQ(selftest(kernel), LOWBIT_OK);
    const auto without_barriers = [](const char* dropped, const char* kernels) {
      setenv("LOWBIT_SIMT_DROP_BARRIERS", dropped, 1);
      _exit(selftest(kernels));
    };
    const auto is_failure = [](int status) { return status != 0; };
    EXPECT_EXIT(without_barriers(file, kernel), is_failure, "") << file;
  }
}

// With 1, each wait leaves one batch too many pending. With 100, there is as good as no wait.
TEST(ShimDeathTest, CatchesAMissingWaitForCopies) {
  for (const char* lateness : {"1", "100"}) {
    const auto with_late_waits = [&] {
      setenv("LOWBIT_SIMT_LATE_WAITS", lateness, 1);
      _exit(selftest("slabs_m16.cuda"));
    };
    EXPECT_EXIT(with_late_waits(), testing::ExitedWithCode(LOWBIT_INTERNAL), "") << lateness;
  }
}

simtError_t run(const std::function<void(int)>& thread) {
  simtLaunch(thread, 1, 128, 32, nullptr);
  return simtStreamSynchronize(nullptr);
}

// In a process of its own, since its threads are left waiting.
TEST(ShimDeathTest, CatchesABarrierThatSomeThreadsMiss) {
  const auto diverge = [](int /*block*/) {
    if (simt::thread_index() < 100) simt::barrier("here", 1);
  };
  EXPECT_EXIT(_exit(run(diverge)), testing::ExitedWithCode(simtErrorDivergence), "");
}

TEST(ShimDeathTest, CatchesAGlobalOverrun) {
  const Context context = gpu_context();
  const Quantized tensor("int4", 4, 64, {}, LOWBIT_DEVICE_CUDA);
  const Plain out(LOWBIT_F32, 4, 64);
  auto args = dequantize_args(tensor, out);
  const auto dequantize = [&] {
    must(lowbit_dequantize, context.get(), &args);
    must(lowbit_synchronize, context.get(), nullptr);
  };
  dequantize();
  args.out.data = out.memory.data() + 4;  // so its last value is on the guard page
  EXPECT_DEATH(dequantize(), "");
}

TEST(ShimDeathTest, CatchesASharedOverrun) {
#ifdef __SANITIZE_ADDRESS__
  const auto overrun = [](int /*block*/) {
    static volatile float shared[127];
    volatile float* start = shared;
    start[simt::thread_index()] = 1;
  };
  EXPECT_DEATH(run(overrun), "global-buffer-overflow|insufficient space");
#else
  GTEST_SKIP() << "only AddressSanitizer sees that; `make sanitize` runs this";
#endif
}

}  // namespace
}  // namespace support
