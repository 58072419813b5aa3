// What the library asks of malloc, and what it does when that fails.
#include <gtest/gtest.h>
#include <sys/wait.h>

#include <climits>

#include "tests/process/allocator.h"
#include "tests/support/tuning_table.h"
#include "tests/support/workload.h"

namespace support {
namespace {

Workload workload_of(const Context& context, const std::string& format) {
  int64_t cols = 768;
  while (!can_hold(format, 72, cols)) cols += 32;
  return {context, format, normal(LOWBIT_F16, 72, cols)};
}

TEST(Allocation, ACallWithADirtyWorkspaceMakesNoneAndGivesTheSameBytes) {
  long without = 0;
  const auto plainly = [&](lowbit_context* on, auto /*query*/, auto operation, auto args) {
    const long before = allocations();
    must(operation, on, &args);
    without += allocations() - before;
  };
  const auto with_workspace = [](lowbit_context* on, auto query, auto operation, auto args) {
    auto plan = sized<lowbit_plan>();
    auto exec = sized<lowbit_exec>();
    args.exec = &exec;
    long before = allocations();
    must(query, on, &args, &plan);
    if (!std::string_view(plan.kernel).starts_with("matmul.onednn")) {
      EXPECT_EQ(allocations(), before) << "the query of " << plan.kernel;
    }
    std::vector<uint8_t> workspace(plan.workspace_bytes + 1, 0xFF);
    exec.workspace = workspace.data() + 1;
    exec.workspace_bytes = plan.workspace_bytes;
    before = allocations();
    must(operation, on, &args);
    EXPECT_EQ(allocations(), before) << plan.kernel;
  };
  const Context context = make_context(3);
  for (const std::string& format : every_format()) {
    const Workload workload = workload_of(context, format);
    const Results found = workload.results(context, with_workspace);
    EXPECT_EQ(differences(found, workload.results(context, plainly)), "") << format;
  }
  EXPECT_GT(without, 0) << "nothing is being counted";
}

TEST(Allocation, AHandleInTheCallersMemoryMakesNone) {
  uint8_t storage[LOWBIT_HANDLE_BYTES];
  for (const std::string& name : every_format()) {
    int64_t cols = 768;
    while (!can_hold(name, 72, cols)) cols += 32;
    const Quantized q(name, 72, cols);
    const lowbit_tensor_desc desc = q.desc();
    auto format_desc = sized<lowbit_format_desc>();
    must(lowbit_format_describe, desc.format, &format_desc);
    const lowbit_format* format = nullptr;
    const lowbit_tensor* tensor = nullptr;
    const long before = allocations();
    must(lowbit_format_parse_in, lowbit_format_name(desc.format), storage, sizeof storage, &format);
    must(lowbit_format_create_in, &format_desc, storage, sizeof storage, &format);
    must(lowbit_tensor_create_in, &desc, storage, sizeof storage, &tensor);
    EXPECT_EQ(allocations(), before) << name;
  }
}

// Fails each allocation of `attempt` in turn: alone, and with all that follow it. `attempt` frees
// whatever it is given. Gives how many times it ran out of memory.
template <class Attempt>
int starve(Attempt attempt, long most = LONG_MAX) {
  lowbit_error error = {};
  EXPECT_EQ(attempt(&error), LOWBIT_OK) << error.message;
  int refusals = 0;
  for (const long count : {1L, LONG_MAX}) {
    for (long allowed = 0, asked = 1; allowed < std::min(asked, most); ++allowed) {
      const long live = live_blocks();
      const long before = allocations();
      fail_allocations(allowed, count);
      const lowbit_status status = attempt(&error);
      fail_allocations(0, 0);
      asked = std::max(asked, allocations() - before);
      const bool is_refused = status == LOWBIT_OUT_OF_MEMORY;
      refusals += int(is_refused);
      // The loader and the threads' library keep a few blocks for the next time.
      const lowbit_status again = attempt(nullptr);
      const long leaked = live_blocks() - live;
      EXPECT_TRUE(is_refused || status == LOWBIT_OK) << allowed << ": " << error.message;
      EXPECT_EQ(again, LOWBIT_OK) << allowed;
      EXPECT_LE(leaked, 0) << "after failing allocation " << allowed;
    }
  }
  return refusals;
}

// For a function that makes a handle.
template <class Handle, class Create, class... Arguments>
int starve_creation(void (*destroy)(Handle*), Create create, Arguments... arguments) {
  return starve([&](lowbit_error* error) {
    Handle* handle = nullptr;
    const lowbit_status status = create(arguments..., &handle, error);
    if ((handle != nullptr) != (status == LOWBIT_OK)) return lowbit_status{LOWBIT_INTERNAL};
    destroy(handle);
    return status;
  });
}

TEST(Allocation, MayFailAnywhereInMakingAHandle) {
  const Context context = make_context(1, "scalar");
  const std::string table = tuning_table_of(
      context,
      "matmul int4:group=32,zeros=no,scale=f16 plain int8 4 64 64 matmul.reference measured\n");
  auto desc = sized<lowbit_context_desc>();
  EXPECT_GT(starve_creation(lowbit_context_destroy, lowbit_context_create, &desc), 0);
  desc.threads = 4;
  desc.max_isa = "scalar";
  desc.tuning_table = table.data();
  desc.tuning_table_bytes = table.size();
  EXPECT_GT(starve_creation(lowbit_context_destroy, lowbit_context_create, &desc), 0);

  const lowbit_format_desc int4 = {sizeof int4, LOWBIT_SCHEME_INT, 4, 0, 0, 0, 0, 0, 0, 0, 0, 0};
  EXPECT_GT(starve_creation(lowbit_format_destroy, lowbit_format_create, &int4), 0);
  EXPECT_GT(starve_creation(lowbit_format_destroy, lowbit_format_parse,
                            "torchao: bits = 3, group = 32, zeros = yes"),
            0);
  const Quantized q("int4", 16, 128);
  const lowbit_tensor_desc tensor = q.desc();
  EXPECT_GT(starve_creation(lowbit_tensor_destroy, lowbit_tensor_create, &tensor), 0);
  const lowbit_feature features[] = {feature_of(q), feature_of(q)};
  EXPECT_GT(starve_creation(lowbit_table_set_destroy, lowbit_table_set_create, context.get(),
                            features, 2),
            0);
  std::vector<uint8_t> buffer(4096);
  const lowbit_prepack_args prepack = {sizeof prepack, q.handle.get(), buffer.data(), buffer.size(),
                                       nullptr};
  EXPECT_GT(starve_creation(lowbit_tensor_destroy, lowbit_prepack, context.get(), &prepack), 0);
}

TEST(Allocation, MayFailAnywhereInACall) {
  const Context context = make_context(2);
  int refusals = 0;
  const auto starving = [&](lowbit_context* on, auto /*query*/, auto operation, auto args) {
    refusals += starve([&](lowbit_error* error) { return operation(on, &args, error); });
  };
  for (const char* format : {"int4:group=32", "fp8_e4m3:group=tensor", "nvfp4", "fbgemm"}) {
    const Workload workload = workload_of(context, format);
    EXPECT_EQ(
        differences(workload.results(context, starving), workload.results(context, kDirectly)), "");
  }
  EXPECT_GT(refusals, 0);
  EXPECT_GT(starve([&](lowbit_error* error) {
              void* memory = nullptr;
              const lowbit_status status = lowbit_alloc(context.get(), 100, &memory, error);
              lowbit_free(context.get(), memory);
              return status;
            }),
            0);
  // It has thousands of cases, and each allocates as the first does.
  const lowbit_selftest_args some = {sizeof some, "packed_embedding", nullptr, nullptr};
  const auto selftest = [&](lowbit_error* error) {
    return lowbit_selftest(context.get(), &some, error);
  };
  EXPECT_GT(starve(selftest, 20), 0);
}

TEST(Allocation, ARefusalKeepsItsCauseWithNoMemoryLeft) {
  lowbit_error error;
  const auto args = sized<lowbit_matmul_args>();
  fail_allocations(0, LONG_MAX);
  const lowbit_status status = lowbit_matmul(nullptr, &args, &error);
  fail_allocations(0, 0);
  EXPECT_EQ(status, LOWBIT_INVALID_ARGUMENT) << error.message;
}

// The child makes its threads anew, or does without.
TEST(Allocation, AForkedChildFreesItsContextWhateverFails) {
  const Plain x = normal(LOWBIT_F32, 512, 1024);
  const Quantized q("mx4", x.rows, x.cols);
  const auto args = quantize_args(x, q);
  make_context(3);
  for (long allowed = 0; allowed < 6; ++allowed) {
    const long live = live_blocks();
    Context context = make_context(3);
    must(lowbit_quantize, context.get(), &args);
    const pid_t child = fork();
    if (child == 0) {
      alarm(60);
      fail_allocations(allowed, LONG_MAX);
      const lowbit_status status = lowbit_quantize(context.get(), &args, nullptr);
      context.reset();
      _exit(status != LOWBIT_OK ? 1 : live_blocks() > live ? 2 : 0);
    }
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0) << allowed;
  }
}

}  // namespace
}  // namespace support
