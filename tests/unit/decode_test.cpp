// Dequantize, lookups and prepack, on tensors of arbitrary bytes.
#include <numeric>

#include "tests/unit/walk.h"

namespace support {
namespace {

constexpr int64_t kPanelFilled = 15;  // enough rows that prepack rearranges them

class Dequantize : public KernelTest {};

TEST_P(Dequantize, GivesTheReferencesValues) {
  for_each_case(kPanelFilled, [&](const Case& c) {
    const Quantized source = random_bytes(c);
    const Plain expected = dequantized(scalar, source, c.dtype);
    for (const Quantized& tensor : each_packing(source, c.placement)) {
      const Plain out(c.dtype, c.rows, c.cols, c.placement);
      if (!run(lowbit_dequantize, dequantize_args(tensor, out))) continue;
      EXPECT_TRUE(same_values(out, expected));
    }
  });
}

// Outputs this large are written past the caches.
TEST_P(Dequantize, GivesTheSameValuesToAHugeOutput) {
  if (on_gpu()) GTEST_SKIP() << "a GPU treats every size alike";
  for (const char* format : {"int3:group=40", "int4:group=13", "mx4", "fp8_e4m3:group=128x128",
                             "deepspeed:group=2,axis=0"}) {
    const Quantized tensor = random_bytes({format, 1030, 4082, LOWBIT_F32, {}, 1});
    const Plain out(LOWBIT_F32, tensor.rows, tensor.cols, {8, 8});
    ASSERT_EQ(reinterpret_cast<uintptr_t>(out.memory.data()) % 16, 0U);
    if (!run(lowbit_dequantize, dequantize_args(tensor, out))) continue;
    EXPECT_TRUE(same_values(out, dequantized(scalar, tensor))) << format;
  }
}

// SIMD and GPU kernels avoid DeepSpeed's division.
TEST_P(Dequantize, GivesDeepspeedsQuotientForEveryCodeAnd16BitScale) {
  const auto check = [&](const std::string& type, int64_t infinity, int64_t spread) {
    const Quantized tensor("deepspeed:group=256,scale=" + type, infinity / one_in() + 1, 256);
    for (int64_t row = 0; row < tensor.rows; ++row) {
      std::iota(tensor.memory[0].row(row), tensor.memory[0].row(row) + 256, 0);
      lowbit::store(tensor.memory[1].row(row), uint16_t(row * one_in()));
      lowbit::store(tensor.memory[2].row(row), uint16_t(row * spread));
    }
    const Plain out(LOWBIT_F32, tensor.rows, tensor.cols, {on_gpu() ? 0 : 4, 0});
    run(lowbit_dequantize, dequantize_args(tensor, out));
    EXPECT_TRUE(same_values(out, dequantized(scalar, tensor))) << type;
  };
  check("f16", 0x7C00, 0);
  check("f16", 0x7C00, 40503);
  if (on_gpu()) check("bf16", 0x7F80, 0);  // a CPU divides these
}

WALK_REGISTRY(Dequantize, lowbit::DequantizeProblem);

class Embedding : public KernelTest {};

TEST_P(Embedding, GivesDequantizedRowsAndZerosForPrunedOnes) {
  const std::vector<int64_t> rows = {8, 0, -1, 3, 3, 7, 1, 2, 4, 5, -1, 8, 6};
  for_each_case(kPanelFilled, [&](const Case& c) {
    const Quantized source = random_bytes(c);
    const Plain all = dequantized(scalar, source, c.dtype);
    const Plain indices = index_list(rows, c.seed % 2 == 0 ? LOWBIT_I32 : LOWBIT_I64, c.placement);
    const Plain expected(c.dtype, indices.cols, c.cols);
    for (int64_t i = 0; i < indices.cols; ++i) {
      for (int64_t col = 0; col < c.cols; ++col) {
        expected.set(i, col, rows[i] < 0 ? 0 : all.get(rows[i], col));
      }
    }
    for (const Quantized& table : each_packing(source)) {
      const Plain out(c.dtype, indices.cols, c.cols, c.placement);
      if (!run(lowbit_embedding, embedding_args(table, indices, out))) continue;
      EXPECT_TRUE(same_values(out, expected));
    }
  });
}

// Short rows are staged many at a time, up to each index that is no row.
TEST_P(Embedding, GivesDequantizedRowsFromALongList) {
  std::vector<int64_t> rows(230);
  for (int64_t i = 0; i < std::ssize(rows); ++i) rows[i] = i == 101 ? -1 : i * i % 7;
  const Plain indices = index_list(rows);
  for (const char* format :
       {"int1:group=32", "int3:group=64,zeros=yes", "int8", "torchao:bits=5", "torchao:bits=8",
        "fbgemm:bits=2", "executorch:zeros=yes", "mx4", "fp8_e4m3:group=128", "mxfp8_e5m2"}) {
    for (const int64_t cols : {32, 160, 512}) {
      const Quantized table = quantized(scalar, normal(LOWBIT_F32, 7, cols), format);
      const Plain all = dequantized(scalar, table);
      const Plain expected(LOWBIT_F32, indices.cols, cols);
      for (int64_t i = 0; i < indices.cols * cols; ++i) {
        const int64_t row = rows[i / cols];
        expected.set(i / cols, i % cols, row < 0 ? 0 : all.get(row, i % cols));
      }
      const Plain out(LOWBIT_F32, indices.cols, cols);
      if (!run(lowbit_embedding, embedding_args(table, indices, out))) continue;
      EXPECT_TRUE(same_values(out, expected)) << format << ", " << cols << " columns";
    }
  }
}

TEST_P(Embedding, NeverFollowsABadIndex) {
  for (const int64_t cols : {0, 32}) {
    const Quantized table("fbgemm", 4, cols);
    for (const int64_t bad : {int64_t{4}, int64_t{-2}, int64_t{1} << 32, INT64_MIN, INT64_MAX}) {
      std::vector<int64_t> rows(20, 3);
      rows[11] = rows[15] = bad;
      const Plain out(LOWBIT_F32, 20, cols);
      run(lowbit_embedding, embedding_args(table, index_list(rows), out), LOWBIT_OUT_OF_RANGE);
      EXPECT_EQ(error.position, 11);
      EXPECT_TRUE(out.memory.untouched_outside_rows());
    }
  }
}

WALK_REGISTRY(Embedding, lowbit::EmbeddingProblem);

class PackedEmbedding : public KernelTest {
 protected:
  // `table` is the source, or else that prepacked.
  bool check(const Quantized& source, const Quantized& table, const Quantized& out,
             const Plain& indices) {
    const Plain expected(LOWBIT_F32, out.rows, out.cols);
    auto args = embedding_args(source, indices, expected);
    must(lowbit_embedding, scalar.get(), &args);
    args.table = table.handle.get();
    args.out = {};
    args.packed_out = out.handle.get();
    if (!run(lowbit_embedding, args)) return false;
    EXPECT_TRUE(same_values(dequantized(scalar, out), expected));
    for (const Rows& plane : out.memory) EXPECT_TRUE(plane.untouched_outside_rows());
    return true;
  }
};

TEST_P(PackedEmbedding, GivesRowsThatDecodeAsTheTablesDo) {
  const Plain indices = index_list({8, 0, -1, 3, 3});
  for_each_case(kPanelFilled, [&](const Case& c) {
    if (c.format.ends_with("axis=0")) return;
    const Quantized source = random_bytes(c);
    const std::string type = c.format.substr(0, c.format.find(':'));
    const std::string format = c.format.ends_with("tensor")    ? type
                               : c.format.ends_with("128x128") ? type + ":group=128"
                               : type.ends_with("fp4") && c.seed % 2 == 0 && type[0] != 'g'
                                   ? type + ":swizzled=yes"
                                   : c.format;
    for (const Quantized& table : each_packing(source)) {
      check(source, table, Quantized(format, indices.cols, c.cols, c.placement), indices);
    }
  });
}

TEST_P(PackedEmbedding, RearrangesFbgemmsRows) {
  const Plain x = normal(LOWBIT_F32, 32, 253);
  std::vector<int64_t> all(x.rows);
  std::iota(all.begin(), all.end(), 0);
  const char* formats[] = {"fbgemm", "fbgemm:params=front", "fbgemm:params=front,align=16",
                           "fbgemm:code_align=4,align=5"};
  for (const char* from : formats) {
    for (const char* to : formats) {
      const Quantized source = quantized(scalar, x, from);
      for (const Quantized& table : each_packing(source)) {
        const Quantized out(to, x.rows, x.cols);
        if (!check(source, table, out, index_list(all))) continue;
        EXPECT_EQ(out.memory[0].contents(), quantized(scalar, x, to).memory[0].contents());
      }
    }
  }
}

WALK_REGISTRY(PackedEmbedding, lowbit::PackedEmbeddingProblem);

class Prepack : public KernelTest {};

TEST_P(Prepack, LosesNothing) {
  for (const int64_t rows : {0, 9, 31}) {
    for_each_case(rows, [&](const Case& c) {
      const Quantized source = random_bytes(c);
      source.handle->placement = tested->placement;
      const lowbit_prepack_args args = {sizeof args, source.handle.get(), nullptr, 0, forced()};
      auto plan = sized<lowbit_plan>();
      if (lowbit_prepack_query(tested.get(), &args, &plan, nullptr) == LOWBIT_UNSUPPORTED) return;
      count_case();
      const Quantized packed = prepacked_for(tested, source, c.placement, forced());
      EXPECT_TRUE(packed.memory[0].untouched_outside_rows());
      const Plain expected = dequantized(scalar, source);
      const Context& reader = on_gpu() ? tested : scalar;  // no CPU reads slabs
      for (const Quantized& tensor :
           {packed, prepacked_for(tested, packed), prepacked_for(reader, packed)}) {
        tensor.handle->placement = reader->placement;
        const Plain found = dequantized(reader, tensor);
        must(lowbit_synchronize, reader.get(), nullptr);
        EXPECT_TRUE(same_values(found, expected));
      }
    });
  }
}

WALK_REGISTRY(Prepack, lowbit::PrepackProblem);

}  // namespace
}  // namespace support
