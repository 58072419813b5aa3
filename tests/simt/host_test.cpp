// A GPU module's host code, on the shim: its contexts, memory, events and fault records.
#include <gtest/gtest.h>

#include <thread>

#include "tests/simt/runtime.h"
#include "tests/support/operands.h"

namespace support {
namespace {

lowbit_status open_device(int32_t index, Context& context, lowbit_error* error = nullptr) {
  auto desc = sized<lowbit_context_desc>();
  desc.device = LOWBIT_DEVICE_CUDA;
  desc.device_index = index;
  desc.module_path = LOWBIT_SIMT_FOLDER;
  lowbit_context* made = nullptr;
  const lowbit_status status = lowbit_context_create(&desc, &made, error);
  context = {made, lowbit_context_destroy};
  return status;
}

void use_second_device() {
  Context context;
  ASSERT_EQ(open_device(1, context), LOWBIT_OK);
  void* memory = nullptr;
  must(lowbit_alloc, context.get(), 1, &memory);
  must(lowbit_synchronize, context.get(), nullptr);
  lowbit_free(context.get(), memory);
}

// These two need a thread that has chosen no device.
TEST(GpuDevices, UsingTheSecondMakesNoContextOnTheFirst) {
  simtProbe()->contexts = 0;
  std::thread(use_second_device).join();
  EXPECT_EQ(simtProbe()->contexts, 0b10);
}

TEST(GpuDevices, TheCallersChoiceIsPutBack) {
  std::thread([] {
    for (const int chosen : {0, 1}) {
      simtSetDevice(chosen);
      use_second_device();
      int current = -1;
      simtGetDevice(&current);
      EXPECT_EQ(current, chosen);
    }
  }).join();
}

TEST(GpuDevices, OneThatCannotBeSelectedSaysWhy) {
  Context opened, refused;
  ASSERT_EQ(open_device(1, opened), LOWBIT_OK);
  simtProbe()->busy_devices = 0b10;
  lowbit_error error = {};
  EXPECT_EQ(open_device(1, refused, &error), LOWBIT_DEVICE_UNAVAILABLE);
  EXPECT_STREQ(std::strstr(error.message, "cuda:1"), "cuda:1 says: the device is busy");
  void* memory = nullptr;
  EXPECT_EQ(lowbit_alloc(opened.get(), 1, &memory, nullptr), LOWBIT_DEVICE_ERROR);
  simtProbe()->busy_devices = 0;
}

class GpuStreams : public testing::Test {
 protected:
  static constexpr int64_t kRows = 4;
  static constexpr int64_t kCols = 64;

  GpuStreams() {
    first = new_stream();
    second = new_stream();
  }
  ~GpuStreams() override {
    simtDeviceSynchronize();
    for (simtStream_t stream : streams_) simtStreamDestroy(stream);
  }

  simtStream_t new_stream() {
    simtStreamCreate(&streams_.emplace_back());
    return streams_.back();
  }

  // The shim's memory is the host's, so these operands serve as they are.
  void look_up(int64_t row, simtStream_t stream) {
    auto args = embedding_args(table_, lists_.emplace_back(index_list({row})), row_);
    const lowbit_exec exec = on(stream);
    args.exec = &exec;
    must(lowbit_embedding, context.get(), &args);
  }

  // An update needs a workspace, and is given none.
  void update_a_row(simtStream_t stream) {
    auto args = quantize_args(row_, table_);
    const lowbit_exec exec = on(stream);
    args.rows = lists_.emplace_back(index_list({0})).dense();
    args.exec = &exec;
    must(lowbit_quantize, context.get(), &args);
  }

  lowbit_status synchronize(simtStream_t stream) const {
    return lowbit_stream_synchronize(context.get(), stream, nullptr);
  }

  uint64_t capture_id(simtStream_t stream) const {
    uint64_t id = 0;
    must(lowbit_stream_capture_id, context.get(), stream, &id);
    return id;
  }

  Context context = make_gpu_context(LOWBIT_DEVICE_CUDA, LOWBIT_SIMT_FOLDER);
  simtStream_t first = nullptr;
  simtStream_t second = nullptr;

 private:
  static lowbit_exec on(simtStream_t stream) {
    auto exec = sized<lowbit_exec>();
    exec.stream = stream;
    return exec;
  }

  std::vector<simtStream_t> streams_;
  std::vector<Plain> lists_;
  const Quantized table_{"int4", kRows, kCols, {}, LOWBIT_DEVICE_CUDA};
  const Plain row_ = normal(LOWBIT_F32, 1, kCols);
};

TEST_F(GpuStreams, EachReportsItsOwnFault) {
  look_up(kRows, first);
  look_up(0, second);
  must(lowbit_wait_for_device, context.get());
  EXPECT_EQ(synchronize(second), LOWBIT_OK);
  EXPECT_EQ(synchronize(first), LOWBIT_OUT_OF_RANGE);
  EXPECT_EQ(synchronize(first), LOWBIT_OK);
}

TEST_F(GpuStreams, PlainSynchronizeReportsAnotherStreamsFault) {
  look_up(kRows, first);
  look_up(0, second);
  must(lowbit_wait_for_device, context.get());
  EXPECT_EQ(lowbit_synchronize(context.get(), second, nullptr), LOWBIT_OUT_OF_RANGE);
  EXPECT_EQ(synchronize(first), LOWBIT_OK);
}

TEST_F(GpuStreams, TheDefaultOneReportsAndForgetsThemAll) {
  look_up(kRows, first);
  look_up(kRows, second);
  must(lowbit_wait_for_device, context.get());
  EXPECT_EQ(synchronize(nullptr), LOWBIT_OUT_OF_RANGE);
  for (simtStream_t stream : {first, second, simtStream_t{}}) {
    EXPECT_EQ(synchronize(stream), LOWBIT_OK);
  }
}

TEST_F(GpuStreams, AGraphsFaultIsReportedWhereItIsLaunched) {
  simtGraph_t graph = nullptr;
  simtStreamBeginCapture(first, simtStreamCaptureModeGlobal);
  look_up(kRows, first);
  EXPECT_NE(capture_id(first), 0U);
  EXPECT_EQ(capture_id(second), 0U);
  ASSERT_EQ(simtStreamEndCapture(first, &graph), simtSuccess);
  simtGraphLaunch(graph, second);
  EXPECT_EQ(synchronize(second), LOWBIT_OUT_OF_RANGE);
  simtGraphDestroy(graph);
}

TEST_F(GpuStreams, NoFaultIsLostWhenTheyOutnumberTheRecords) {
  for (int i = 0; i < 300; ++i) {
    simtStream_t stream = new_stream();
    look_up(kRows, stream);
    ASSERT_EQ(synchronize(stream), LOWBIT_OUT_OF_RANGE) << i;
  }
  EXPECT_EQ(synchronize(nullptr), LOWBIT_OK);
}

TEST_F(GpuStreams, ABorrowedWorkspaceIsKeptAcrossWaits) {
  void* in_use = nullptr;
  must(lowbit_alloc_async, context.get(), 1 << 20, first, &in_use);
  const int64_t before = simtProbe()->pool_growths;
  for (int step = 0; step < 3; ++step) {
    update_a_row(first);
    ASSERT_EQ(synchronize(first), LOWBIT_OK);
  }
  EXPECT_EQ(simtProbe()->pool_growths - before, 1);
  must(lowbit_free_async, context.get(), in_use, first);
}

TEST_F(GpuStreams, BorrowingBesideACaptureDoesNotSpoilIt) {
  simtGraph_t graph = nullptr;
  simtStreamBeginCapture(first, simtStreamCaptureModeGlobal);
  EXPECT_NO_THROW(update_a_row(second));
  EXPECT_EQ(simtStreamEndCapture(first, &graph), simtSuccess);
  simtGraphDestroy(graph);
}

TEST_F(GpuStreams, AllocationsAreWholeWords) {
  void* memory = nullptr;
  must(lowbit_alloc, context.get(), 17, &memory);
  EXPECT_EQ(simtProbe()->last_bytes, 32);
  lowbit_free(context.get(), memory);
  must(lowbit_alloc_async, context.get(), 0, first, &memory);
  EXPECT_EQ(simtProbe()->last_bytes, 16);
  must(lowbit_free_async, context.get(), memory, first);
}

TEST_F(GpuStreams, MemoryIsFreedInStreamOrderWithOrWithoutPools) {
  for (const bool lacks_pools : {false, true}) {
    simtProbe()->lacks_pools = lacks_pools ? 1 : 0;
    context = make_gpu_context(LOWBIT_DEVICE_CUDA, LOWBIT_SIMT_FOLDER);
    simtProbe()->lacks_pools = 0;
    const SimtProbe before = *simtProbe();
    void* memory = nullptr;
    uint8_t byte = 0;
    must(lowbit_alloc_async, context.get(), 1, first, &memory);
    simtMemsetAsync(memory, 7, 1, first);
    simtMemcpyAsync(&byte, memory, 1, simtMemcpyDefault, first);
    must(lowbit_free_async, context.get(), memory, first);
    EXPECT_EQ(byte, lacks_pools ? 7 : 0);  // only then has anything waited
    ASSERT_EQ(synchronize(first), LOWBIT_OK);
    EXPECT_EQ(byte, 7);
    EXPECT_EQ(simtProbe()->allocations, before.allocations);
  }
}

TEST_F(GpuStreams, AnEventPutsOneAfterAnother) {
  uint8_t written = 0, read = 0;
  void* event = nullptr;
  int32_t is_done = -1;
  simtMemsetAsync(&written, 7, 1, first);
  must(lowbit_event_record, context.get(), first, &event);
  must(lowbit_stream_wait_event, context.get(), second, event);
  simtMemcpyAsync(&read, &written, 1, simtMemcpyDefault, second);
  must(lowbit_event_is_done, context.get(), event, &is_done);
  EXPECT_EQ(is_done, 0);
  ASSERT_EQ(synchronize(second), LOWBIT_OK);
  EXPECT_EQ(read, 7);
  must(lowbit_event_is_done, context.get(), event, &is_done);
  EXPECT_EQ(is_done, 1);
  lowbit_event_destroy(context.get(), event);
  EXPECT_EQ(lowbit_stream_wait_event(context.get(), second, nullptr, nullptr),
            LOWBIT_INVALID_ARGUMENT);
}

TEST_F(GpuStreams, ACpuTakesTheirCallsOnlyWithoutOne) {
  context = make_context();
  void* made = nullptr;
  must(lowbit_alloc_async, context.get(), 1, nullptr, &made);
  EXPECT_EQ(lowbit_free_async(context.get(), made, first, nullptr), LOWBIT_INVALID_ARGUMENT);
  must(lowbit_free_async, context.get(), made, nullptr);
  must(lowbit_wait_for_device, context.get());
  EXPECT_EQ(capture_id(nullptr), 0U);
  EXPECT_EQ(lowbit_event_record(context.get(), nullptr, &made, nullptr), LOWBIT_UNSUPPORTED);
  EXPECT_EQ(made, nullptr);
}

}  // namespace
}  // namespace support
