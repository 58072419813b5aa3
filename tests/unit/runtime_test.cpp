// The thread pool, and the registry's choices.
#include <sys/wait.h>

#include <atomic>
#include <cfenv>
#include <latch>
#include <thread>

#include "src/runtime/thread_pool.h"
#include "tests/unit/walk.h"

namespace support {
namespace {

using lowbit::ThreadPool;

template <class Task>
void run_on(ThreadPool& pool, int32_t count, Task task) {
  pool.run(
      count, [](void* data, int32_t index) { (*static_cast<Task*>(data))(index); }, &task);
}

// Returns only if each of the pool's threads takes a task.
template <class Task>
void run_on_every_thread(ThreadPool& pool, Task task) {
  std::latch everyone(pool.threads());
  run_on(pool, pool.threads(), [&](int32_t /*index*/) {
    everyone.arrive_and_wait();
    task();
  });
}

TEST(ThreadPool, RunsEachTaskOnceForManyCallersAtOnce) {
  ThreadPool pool(3);
  const auto call_often = [&] {
    for (int round = 0; round < 2000; ++round) {
      std::vector<int> runs(1 + round % 5);
      run_on(pool, int32_t(runs.size()), [&](int32_t index) { ++runs[index]; });
      ASSERT_EQ(runs, std::vector<int>(runs.size(), 1));
    }
  };
  const std::jthread callers[] = {std::jthread(call_often), std::jthread(call_often)};
  call_often();
}

TEST(ThreadPool, WakesFromSleepWithTheCallersRoundingMode) {
  ThreadPool pool(3);
  for (const int mode : {FE_UPWARD, FE_TONEAREST}) {
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    std::fesetround(mode);
    run_on_every_thread(pool, [&] { EXPECT_EQ(std::fegetround(), mode); });
  }
}

TEST(ThreadPool, HasThreadsAgainAfterFork) {
  auto pool = std::make_unique<ThreadPool>(3);
  std::atomic<int> runs = 0;
  run_on_every_thread(*pool, [&] { ++runs; });
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    run_on_every_thread(*pool, [&] { ++runs; });
    pool.reset();
    _exit(runs);
  }
  int status = 0;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  ASSERT_TRUE(WIFEXITED(status));
  EXPECT_EQ(WEXITSTATUS(status), 6);
}

std::string matmul_kernel(const Context& context, const Quantized& weights, int64_t m,
                          int32_t activations) {
  const Plain x(LOWBIT_F32, m, weights.cols);
  const Plain out(LOWBIT_F32, m, weights.rows);
  const auto args = matmul_args(x, weights, out, activations);
  auto plan = sized<lowbit_plan>();
  must(lowbit_matmul_query, context.get(), &args, &plan);
  return plan.kernel;
}

TEST(Registry, PicksSimdForEveryFormatAndTheTunedKernelForInt4) {
  const Context context = make_context(1, "avx2");
  if (!std::string_view(lowbit_context_kernel(context.get(), 0)).ends_with("avx2")) {
    GTEST_SKIP() << "this CPU has no AVX2";
  }
  for_each_case(9, [&](const Case& c) {
    if (c.cols == 0) return;
    const Quantized weights(c.format, c.rows, c.cols);
    EXPECT_EQ(matmul_kernel(context, weights, 1 + c.seed % 200, 0), "matmul.f32_panels.avx2");
  });
  const Quantized packed = prepacked(context, Quantized("int4:group=32", 100, 1000));
  for (const int64_t m : {1, 5, 128, 1000}) {
    EXPECT_EQ(matmul_kernel(context, packed, m, LOWBIT_ACTIVATIONS_INT8), "matmul.i8_u4.avx2");
  }
  EXPECT_EQ(matmul_kernel(make_context(1, "scalar"), packed, 1, LOWBIT_ACTIVATIONS_INT8),
            "matmul.reference");
}

}  // namespace
}  // namespace support
