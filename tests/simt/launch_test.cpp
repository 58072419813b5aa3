// What a call launches, on the shim: how many kernels, and the grids that only large problems get.
#include <gtest/gtest.h>

#include "tests/simt/runtime.h"
#include "tests/support/operands.h"

namespace support {
namespace {

class Launches : public testing::Test {
 protected:
  // The shim's memory is the host's, so the same bytes serve both contexts.
  static Quantized on_gpu(const Quantized& source) {
    Quantized tensor = source;
    lowbit_tensor_desc desc = source.desc();
    desc.device = LOWBIT_DEVICE_CUDA;
    lowbit_tensor* handle = nullptr;
    must(lowbit_tensor_create, &desc, &handle);
    tensor.handle.reset(handle, lowbit_tensor_destroy);
    return tensor;
  }

  template <class Operation, class Args>
  void run(Operation operation, const Args& args) const {
    must(operation, gpu.get(), &args);
    must(lowbit_synchronize, gpu.get(), nullptr);
  }

  // Counts the nodes of a graph of the call. Then it runs that twice, on a workspace that starts
  // dirty.
  size_t launches_of(lowbit_matmul_args args, const char* kernel, const Plain& out,
                     const Plain& expected) const {
    const Rows workspace(1, 1 << 20);
    auto exec = sized<lowbit_exec>();
    simtStream_t stream = nullptr;
    simtStreamCreate(&stream);
    exec.stream = stream;
    exec.kernel = kernel;
    exec.workspace = workspace.data();
    exec.workspace_bytes = workspace.bytes();
    args.exec = &exec;
    simtGraph_t graph = nullptr;
    simtStreamBeginCapture(stream, simtStreamCaptureModeGlobal);
    must(lowbit_matmul, gpu.get(), &args);
    simtStreamEndCapture(stream, &graph);
    size_t nodes = 0;
    simtGraphGetNodes(graph, nullptr, &nodes);
    simtGraphExec_t runnable = nullptr;
    simtGraphInstantiateWithFlags(&runnable, graph, 0);
    for (int turn = 0; turn < 2; ++turn) {
      std::fill_n(out.memory.data(), out.memory.bytes(), 0xFF);
      simtGraphLaunch(runnable, stream);
      must(lowbit_synchronize, gpu.get(), stream);
      expect_near(out, expected, 1e-3F);
    }
    simtGraphExecDestroy(runnable);
    simtGraphDestroy(graph);
    simtStreamDestroy(stream);
    return nodes;
  }

  size_t launches_of(const char* format, int64_t m, int32_t activations, const char* kernel) const {
    const Quantized weights = quantized(cpu, normal(LOWBIT_F32, 16, 4608), format);
    const Plain x = normal(LOWBIT_BF16, m, weights.cols);
    const Plain expected(LOWBIT_F32, m, weights.rows);
    const auto on_cpu = matmul_args(x, weights, expected, activations);
    must(lowbit_matmul, cpu.get(), &on_cpu);
    const Quantized packed = prepacked(gpu, on_gpu(weights));
    must(lowbit_synchronize, gpu.get(), nullptr);
    const Plain out(LOWBIT_F32, m, weights.rows);
    return launches_of(matmul_args(x, packed, out, activations), kernel, out, expected);
  }

  static void expect_near(const Plain& found, const Plain& expected, float tolerance) {
    const std::vector<float> ours = found.values();
    const std::vector<float> theirs = expected.values();
    for (size_t i = 0; i < ours.size(); ++i) ASSERT_NEAR(ours[i], theirs[i], tolerance) << i;
  }

  const Context gpu = make_gpu_context(LOWBIT_DEVICE_CUDA, LOWBIT_SIMT_FOLDER);
  const Context cpu = make_context(1, "scalar");
};

TEST_F(Launches, UpToEightRowsOfXTakeOne) {
  EXPECT_EQ(launches_of("q4_k", 8, LOWBIT_ACTIVATIONS_INT8, "matmul.matvec.cuda"), 1U);
  EXPECT_EQ(launches_of("fp8_e4m3", 3, LOWBIT_ACTIVATIONS_FP8, "matmul.matvec.cuda"), 1U);
}

TEST_F(Launches, SplitsAreAddedWithinTheLaunch) {
  EXPECT_EQ(launches_of("int4", 16, LOWBIT_ACTIVATIONS_FLOAT, "matmul.slabs_m16_split.cuda"), 1U);
}

TEST_F(Launches, Fp8TakesOneMoreToQuantizeX) {
  EXPECT_EQ(launches_of("fp8_e4m3", 16, LOWBIT_ACTIVATIONS_FP8, "matmul.fp8_m16n64_split.cuda"),
            2U);
  EXPECT_EQ(launches_of("fp8_e4m3:group=128x128", 16, LOWBIT_ACTIVATIONS_FP8,
                        "matmul.fp8_blocks_m16n64_split.cuda"),
            2U);
}

// A block then has two bands of rows, and the last is short.
TEST_F(Launches, AMatvecOfManyRowsIsRight) {
  for (const char* format : {"int4:group=32", "fp8_e4m3"}) {
    const Quantized weights = quantized(cpu, normal(LOWBIT_F32, 16384 + 21, 32), format);
    const Plain x = normal(LOWBIT_F16, 3, weights.cols);
    const Plain expected(LOWBIT_F32, x.rows, weights.rows);
    const auto on_cpu = matmul_args(x, weights, expected);
    must(lowbit_matmul, cpu.get(), &on_cpu);
    const Quantized there = on_gpu(weights);
    const Plain out(LOWBIT_F32, x.rows, weights.rows);
    auto args = matmul_args(x, there, out);
    auto exec = sized<lowbit_exec>();
    exec.kernel = "matmul.matvec.cuda";
    args.exec = &exec;
    run(lowbit_matmul, args);
    expect_near(out, expected, 1e-4F);
  }
}

// A thread then has several rows in turn, and the last thread has fewer.
TEST_F(Launches, QuantizingAndDecodingAMillionRowsIsRight) {
  const Plain x = normal(LOWBIT_F16, (1 << 20) + 3, 2);
  const Quantized expected = quantized(cpu, x, "fbgemm");
  const Quantized found = on_gpu(Quantized("fbgemm", x.rows, x.cols));
  run(lowbit_quantize, quantize_args(x, found));
  EXPECT_TRUE(found.memory[0].contents() == expected.memory[0].contents());
  const Plain out(LOWBIT_F16, x.rows, x.cols);
  run(lowbit_dequantize, dequantize_args(found, out));
  EXPECT_TRUE(out.memory.contents() == dequantized(cpu, expected, LOWBIT_F16).memory.contents());
}

}  // namespace
}  // namespace support
