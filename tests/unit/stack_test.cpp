// How much stack a call takes, found by filling one with a pattern beforehand.
#include <pthread.h>

#include <functional>

#include "tests/support/workload.h"
#include "tests/unit/walk.h"

namespace support {
namespace {

// A stack of 64 KB also holds the thread's own records, and its caller's frames.
constexpr int64_t kMostBytes = 58 << 10;

int64_t stack_bytes_of(const std::function<void()>& call) {
  constexpr uint8_t kPattern = 0xA5;
  struct alignas(1 << 16) Stack {
    uint8_t bytes[256 << 10];
  };
  struct Job {
    const std::function<void()>& call;
    const void* first_frame;
  } job = {call, nullptr};
  const auto stack = std::make_unique<Stack>();
  std::fill_n(stack->bytes, sizeof stack->bytes, kPattern);
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstack(&attributes, stack->bytes, sizeof stack->bytes);
  const auto body = [](void* given) -> void* {
    static_cast<Job*>(given)->first_frame = __builtin_frame_address(0);
    static_cast<Job*>(given)->call();
    return nullptr;
  };
  pthread_t thread;
  if (pthread_create(&thread, &attributes, body, &job) != 0) throw std::runtime_error("no thread");
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
  const uint8_t* deepest = std::find_if(std::begin(stack->bytes), std::end(stack->bytes),
                                        [](uint8_t byte) { return byte != kPattern; });
  return static_cast<const uint8_t*>(job.first_frame) - deepest;
}

class Stack : public KernelTest {
 protected:
  void SetUp() override {
    if (std::getenv("LOWBIT_TEST_DEVICE") != nullptr) GTEST_SKIP() << "the shim has its own stacks";
#ifdef LOWBIT_QUICK_COMPILE
    GTEST_SKIP() << "a sanitizer's frames are larger than users' are";
#endif
    KernelTest::SetUp();
  }
};

TEST_P(Stack, Of64KbIsEnoughForMatmul) {
  if (GetParam().starts_with("matmul.onednn")) GTEST_SKIP() << "oneDNN's frames are its own";
  for (const char* format :
       {"int3:group=16,zeros=yes", "int4:group=32", "int8", "q4_k", "q6_k", "q5_1", "fp8_e4m3",
        "mxfp8_e4m3", "deepspeed:group=4,axis=0", "deepspeed"}) {
    for (const int64_t k : {64, 512}) {
      if (!can_hold(format, 32, k)) continue;
      const Quantized source = quantized(scalar, normal(LOWBIT_F32, 32, k), format);
      for (const Quantized& weights : {source, prepacked(context, source)}) {
        for (const int64_t m : {1, 9}) {
          const Plain x = normal(LOWBIT_BF16, m, k);
          const Plain out(LOWBIT_F16, m, weights.rows);
          const auto multiply = [&] {
            for (const int32_t activations : {LOWBIT_ACTIVATIONS_FLOAT, LOWBIT_ACTIVATIONS_INT8}) {
              run(lowbit_matmul, matmul_args(x, weights, out, activations));
            }
          };
          EXPECT_LE(stack_bytes_of(multiply), kMostBytes) << format << ", M " << m;
        }
      }
    }
  }
}

WALK_REGISTRY(Stack, lowbit::MatmulProblem);

TEST(Stacks, Of64KbAreEnoughForEveryOperation) {
#ifdef LOWBIT_QUICK_COMPILE
  GTEST_SKIP() << "a sanitizer's frames are larger than users' are";
#endif
  const Context context = make_context(1);
  const Plain values = normal(LOWBIT_F16, 32, 256);
  for (int64_t i = 0; const char* format = lowbit_known_format_name(i); ++i) {
    Workload(context, format, values).results(context, [&](auto... call) {
      EXPECT_LE(stack_bytes_of([&] { kDirectly(call...); }), kMostBytes) << format;
    });
  }
}

}  // namespace
}  // namespace support
