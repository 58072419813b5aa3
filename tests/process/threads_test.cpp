// One context in a process that has threads, signals and children of its own.
#include <gtest/gtest.h>
#include <sys/wait.h>

#include <atomic>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <thread>

#include "tests/support/workload.h"

namespace support {
namespace {

constexpr const char* kFormats[] = {"int4:group=32",
                                    "fbgemm",
                                    "fp8_e4m3:group=128x128",
                                    "fp8_e5m2:group=tensor",
                                    "nvfp4",
                                    "nvfp4:swizzled=yes",
                                    "deepspeed:bits=4,group=3,axis=0"};

struct Threads : testing::Test {
  // The value of one line of /proc's status, for each thread with lowbit's name.
  static std::vector<std::string> workers(const std::string& key) {
    std::vector<std::string> values;
    for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
      std::ifstream status(task.path() / "status");
      std::string line;
      if (!std::getline(status, line) || line != "Name:\tlowbit") continue;
      while (std::getline(status, line)) {
        if (line.starts_with(key)) values.push_back(line.substr(key.size() + 2));
      }
    }
    return values;
  }

  const Context alone = make_context(1);
  const Context shared = make_context(3);
  const Plain values = normal(LOWBIT_BF16, 132, 512);
};

TEST_F(Threads, ManyShareAContextAndItsTensors) {
  for (const char* format : kFormats) {
    const Workload workload(shared, format, values);
    const Results expected = workload.results(alone, kDirectly);
    std::vector<std::jthread> callers(3);
    for (std::jthread& caller : callers) {
      caller = std::jthread([&] {
        EXPECT_EQ(differences(workload.results(shared, kDirectly), expected), "") << format;
      });
    }
  }
}

TEST_F(Threads, SlicesRunAtOnce) {
  const auto at_once = [](lowbit_context* on, auto /*query*/, auto operation, auto args) {
    std::vector<std::jthread> slices(3);
    for (int32_t index = 0; index < 3; ++index) {
      slices[index] = std::jthread([=]() mutable {
        auto exec = sized<lowbit_exec>();
        exec.slice_index = index;
        exec.slice_count = 3;
        args.exec = &exec;
        must(operation, on, &args);
      });
    }
  };
  for (const char* format : kFormats) {
    const Workload workload(shared, format, values);
    EXPECT_EQ(differences(workload.results(shared, at_once), workload.results(alone, kDirectly)),
              "")
        << format;
  }
}

TEST_F(Threads, EachGetsItsOwnError) {
  const Quantized table = quantized(shared, values, "mx4");
  std::vector<std::jthread> callers(4);
  for (int64_t place = 0; place < 4; ++place) {
    callers[place] = std::jthread([&, place] {
      std::vector<int64_t> rows(2000);
      std::fill(rows.begin() + 500 * place, rows.end(), table.rows);
      const Plain indices = index_list(rows);
      const Plain out(LOWBIT_F16, indices.cols, table.cols);
      const auto args = embedding_args(table, indices, out);
      for (int round = 0; round < 5; ++round) {
        lowbit_error error;
        EXPECT_EQ(lowbit_embedding(make_context(2).get(), &args, nullptr), LOWBIT_OUT_OF_RANGE);
        EXPECT_EQ(lowbit_embedding(shared.get(), &args, &error), LOWBIT_OUT_OF_RANGE);
        EXPECT_EQ(error.position, 500 * place);
      }
    });
  }
}

// A thread that spins or polls is switched out again and again.
TEST_F(Threads, IdleOnesSleep) {
  quantized(shared, values, "mx4");
  const std::vector<std::string> asleep(2, "S (sleeping)");
  for (int look = 0; look < 600; ++look) {
    const auto switches = workers("voluntary_ctxt_switches");
    const bool were_asleep = workers("State") == asleep;
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    if (were_asleep && workers("State") == asleep && workers("voluntary_ctxt_switches") == switches)
      return;
  }
  FAIL() << "they are still busy after a minute";
}

TEST_F(Threads, TheHostsSignalsAreLeftToItsOwn) {
  std::vector<std::string> masks;
  for (int look = 0; look < 600 && masks.size() < 2; ++look) {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    masks = workers("SigBlk");
  }
  ASSERT_EQ(masks.size(), 2);
  for (const std::string& mask : masks) {
    const auto blocks = [&](int signal) {
      return std::stoull(mask, nullptr, 16) >> (signal - 1) & 1;
    };
    EXPECT_TRUE(blocks(SIGINT) && blocks(SIGTERM) && !blocks(SIGBUS)) << mask;
  }
}

TEST_F(Threads, AChildThatIsForkedInTheMiddleOfACallCanWork) {
#if defined(LOWBIT_SANITIZED)
  GTEST_SKIP() << "a sanitizer's own locks may be held across the fork";
#endif
  const Workload workload(shared, "int4:group=32", values);
  const Results expected = workload.results(alone, kDirectly);
  const std::jthread busy([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) quantized(shared, values, "q4_k");
  });
  for (int round = 0; round < 20; ++round) {
    const pid_t child = fork();
    if (child == 0) {
      alarm(60);
      const bool same = differences(workload.results(shared, kDirectly), expected).empty();
      lowbit_context_destroy(shared.get());
      _exit(same ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    ASSERT_EQ(status, 0);
  }
}

}  // namespace
}  // namespace support
