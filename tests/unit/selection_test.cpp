// The registry's choices among matmul kernels, and what prepack chooses for them.
#include "kernels/formats/elements/element.h"
#include "kernels/formats/fit/activations.h"
#include "src/platform/cpu.h"
#include "tests/unit/walk.h"

namespace support {
namespace {

// Whose kernels an instruction set should get.
struct Isa {
  std::string name;
  std::string floats;
  std::string few_rows;  // of int8
  std::string many_rows;
  std::string in_place = few_rows;
};

void PrintTo(const Isa& isa, std::ostream* out) {  // NOLINT(*-identifier-naming): GoogleTest's name
  *out << isa.name;
}

class Selection : public testing::TestWithParam<Isa> {
 protected:
  void SetUp() override {
    if (isa_of(context) != isa.name) GTEST_SKIP() << "this CPU has no " << isa.name;
  }

  // The kernel's name, or the message of the refusal.
  std::string choice(const Quantized& weights, int64_t m, int32_t activations,
                     const lowbit_exec* exec = nullptr, int32_t batch_invariant = 0) const {
    auto args = sized<lowbit_matmul_args>();
    args.x = {nullptr, 0, m, weights.cols, 0, LOWBIT_F32, 0};
    args.out = {nullptr, 0, m, weights.rows, 0, LOWBIT_F32, 0};
    args.weights = weights.handle.get();
    args.activations = activations;
    args.exec = exec;
    args.batch_invariant = batch_invariant;
    auto plan = sized<lowbit_plan>();
    lowbit_error error;
    const bool refused = lowbit_matmul_query(context.get(), &args, &plan, &error) != LOWBIT_OK;
    return refused ? error.message : plan.kernel;
  }

  bool has(lowbit::IsaMask isas) const { return (context->registry.isas() & isas) == isas; }

  bool has_fast_bf16() const { return has(lowbit::kBf16 | lowbit::kVbmi | lowbit::kAmdAvx512); }

  const Isa& isa = GetParam();
  Context context = make_context(1, isa.name.c_str());
};

TEST_P(Selection, PicksSimdForEveryFormat) {
  for_each_case(9, [&](const Case& c) {
    if (c.cols == 0) return;
    const Quantized weights(c.format, c.rows, c.cols);
    EXPECT_TRUE(choice(weights, 1 + c.seed % 200, 0).ends_with("." + isa.floats));
    const Plain out(LOWBIT_F32, c.rows, c.cols);
    const auto args = dequantize_args(weights, out);
    auto plan = sized<lowbit_plan>();
    must(lowbit_dequantize_query, context.get(), &args, &plan);
    EXPECT_EQ(plan.kernel, "dequantize." + isa.floats);
  });
}

TEST_P(Selection, PicksByShape) {
  const Quantized int4("int4:group=32", 192, 1000);
  const Quantized packed = prepacked(context, int4);
  const Quantized fp8("fp8_e4m3", 160, 1000);
  EXPECT_EQ(choice(packed, 1, LOWBIT_ACTIVATIONS_INT8), "matmul.i8_tiles." + isa.few_rows);
  const bool has_fast_tiles = isa.name == "avx512_vnni" && !has(lowbit::kIntelAvx512);
  EXPECT_EQ(choice(packed, 128, LOWBIT_ACTIVATIONS_INT8),
            (has_fast_tiles ? "matmul.i8_tiles." : "matmul.i8_staged.") + isa.many_rows);
  EXPECT_EQ(choice(int4, 2, LOWBIT_ACTIVATIONS_INT8), "matmul.i8_rows." + isa.in_place);
  EXPECT_EQ(choice(int4, 128, LOWBIT_ACTIVATIONS_INT8), "matmul.i8_staged." + isa.many_rows);
  EXPECT_EQ(
      choice(Quantized("q8_0", 192, 1024), 128, LOWBIT_ACTIVATIONS_INT8),
      (isa.many_rows == "avx2" ? "matmul.i8_winograd." : "matmul.i8_staged.") + isa.many_rows);
  for (const char* format :
       {"q5_0", "q2_k", "q5_k", "iq4_xs", "int4:group=16", "nvfp4:swizzled=yes"}) {
    EXPECT_EQ(choice(Quantized(format, 160, 1024), 1, LOWBIT_ACTIVATIONS_INT8),
              "matmul.i8_rows." + isa.in_place)
        << format;
  }
  EXPECT_EQ(choice(Quantized("deepspeed:axis=0", 192, 1024), 1, LOWBIT_ACTIVATIONS_INT8),
            "matmul.i8_columns." + isa.floats);
  EXPECT_EQ(choice(Quantized("int4", 8, 8), 20000, LOWBIT_ACTIVATIONS_FLOAT),
            "matmul.f32_narrow." + isa.floats);
  EXPECT_EQ(choice(packed, 1, LOWBIT_ACTIVATIONS_FLOAT), "matmul.f32_tiles." + isa.floats);
  EXPECT_EQ(choice(packed, 16, LOWBIT_ACTIVATIONS_FLOAT), "matmul.f32_staged." + isa.floats);
  const Quantized nf4 = prepacked(context, Quantized("nf4", 160, 1024));
  EXPECT_EQ(choice(nf4, 1, LOWBIT_ACTIVATIONS_INT8), "matmul.f32_tiles." + isa.floats);
  EXPECT_EQ(choice(nf4, 16, LOWBIT_ACTIVATIONS_INT8), "matmul.f32_staged." + isa.floats);
  for (const char* format : {"fp8_e4m3", "fp8_e4m3:group=128x128", "mxfp8_e4m3"}) {
    EXPECT_TRUE(choice(Quantized(format, 160, 1024), 3, LOWBIT_ACTIVATIONS_FP8)
                    .starts_with(has_fast_bf16() ? "matmul.bf16_rows" : "matmul.fp8_"))
        << format;
  }
  EXPECT_EQ(choice(fp8, 64, LOWBIT_ACTIVATIONS_FLOAT), "matmul.f32_panels." + isa.floats);
  context = make_context(1, "scalar");
  EXPECT_EQ(choice(packed, 1, LOWBIT_ACTIVATIONS_INT8), "matmul.reference");
}

TEST_P(Selection, EveryIntegerFormatPrepacksIntoTilesWithinATenthOfItsSize) {
  std::vector<std::string> formats = {"executorch:zeros=yes", "fbgemm:bits=2",
                                      "fbgemm:bits=8,params=front",
                                      "deepspeed:bits=4,group=128,scale=bf16"};
  for (int64_t i = 0; const char* name = lowbit_known_format_name(i); ++i) {
    if (has_integer_operands(lowbit::parse_format(name))) formats.emplace_back(name);
  }
  for (int bits = 1; bits <= 8; ++bits) {
    formats.push_back("int" + std::to_string(bits) + ":group=32,zeros=yes");
    formats.push_back("torchao:bits=" + std::to_string(bits));
  }
  for (const std::string& format : formats) {
    for (const int64_t rows : {3, 17, 170}) {
      const Quantized source(format, rows, 512);
      const Quantized packed = prepacked(context, source);
      int64_t bytes = 0;
      for (const Rows& plane : source.memory) bytes += plane.bytes();
      EXPECT_LE(packed.memory[0].bytes(), bytes + bytes / 10) << format;
      if (rows < 170) continue;
      const bool has_long_blocks = activation_block_cols(source.handle->matrix.format) > 32;
      EXPECT_EQ(choice(packed, 1, LOWBIT_ACTIVATIONS_INT8),
                (has_long_blocks ? "matmul.i8_blocks." : "matmul.i8_tiles.") + isa.few_rows)
          << format;
    }
  }
}

TEST_P(Selection, MultipliesLargeFp8BatchesInBf16WhereItCan) {
  const Quantized weights("fp8_e4m3", 384, 1000);
  const std::string ours =
      has_fast_bf16() ? "matmul.bf16_staged.avx512_bf16" : "matmul.f32_panels." + isa.floats;
  EXPECT_EQ(choice(weights, 512, LOWBIT_ACTIVATIONS_FP8),
            kHasOneDnn && has(lowbit::kBf16) ? "matmul.onednn.avx512" : ours);
  if (has_fast_bf16()) {
    EXPECT_EQ(choice(weights, 96, LOWBIT_ACTIVATIONS_FP8), ours);
  }
}

TEST_P(Selection, GivesBatchesToAmxWhereThereIsOne) {
  context = make_context(1, "amx");
  if (isa.name != "avx512_vnni" || !has(lowbit::kAmx)) GTEST_SKIP() << "this has no AMX";
  EXPECT_EQ(isa_of(context), "avx512_vnni");  // as in 0.1's tuning tables
  const Quantized q4_0 = prepacked(context, Quantized("q4_0", 192, 1024));
  const Quantized q4_k("q4_k", 192, 1024);
  const Quantized fp8("fp8_e4m3", 192, 1024);
  EXPECT_EQ(choice(q4_0, 4, LOWBIT_ACTIVATIONS_INT8), "matmul.i8_tiles.avx512_vnni");
  EXPECT_EQ(choice(q4_0, 16, LOWBIT_ACTIVATIONS_INT8), "matmul.i8_staged.amx");
  EXPECT_EQ(choice(q4_k, 128, LOWBIT_ACTIVATIONS_INT8), "matmul.i8_blocks_staged.amx");
  EXPECT_EQ(choice(fp8, 4, LOWBIT_ACTIVATIONS_FP8), "matmul.bf16_rows.amx");
  EXPECT_EQ(choice(fp8, 512, LOWBIT_ACTIVATIONS_FP8), "matmul.bf16_staged.amx");
}

TEST_P(Selection, KeepsOneDnnFromCallsThatOwnTheirThreadsOrMemory) {
  const Quantized weights("fp8_e4m3", 160, 1000);
  const std::string kernel = "matmul.onednn." + isa.floats;
  const auto with = [&](auto change, int32_t batch_invariant = 0) {
    auto exec = sized<lowbit_exec>();
    exec.kernel = kernel.c_str();
    change(exec);
    return choice(weights, 512, LOWBIT_ACTIVATIONS_FP8, &exec, batch_invariant);
  };
  const auto says = [](const std::string& text, const char* part) {
    return text.find(part) != std::string::npos;
  };
  const auto nothing = [](lowbit_exec& /*exec*/) {};
  EXPECT_PRED2(says, with(nothing), kHasOneDnn ? "matmul.onednn" : "did not load");
  EXPECT_PRED2(says, with(nothing, 1), "depend on the batch");
  EXPECT_PRED2(says, with([](auto& exec) { exec.slice_count = 2; }), "threads are the caller's");
  EXPECT_PRED2(says, with([](auto& exec) { exec.parallel_for = [](auto...) {}; }),
               "threads are the caller's");
  EXPECT_PRED2(says, with([](auto& exec) { exec.workspace = &exec; }), "it allocates");

  auto desc = sized<lowbit_context_desc>();
  desc.module_path = "no-such-folder";
  lowbit_context* bare = nullptr;
  must(lowbit_context_create, &desc, &bare);
  context.reset(bare, lowbit_context_destroy);
  EXPECT_PRED2(says, with(nothing), "did not load: no-such-folder/liblowbit_onednn.so");
}

INSTANTIATE_TEST_SUITE_P(, Selection,
                         testing::Values(Isa{"avx2", "avx2", "avx2", "avx2"},
                                         Isa{"avx_vnni", "avx2", "avx_vnni", "avx_vnni"},
                                         Isa{"avx512", "avx512", "avx512", "avx512", "avx2"},
                                         Isa{"avx512_vnni", "avx512", "avx512_vnni", "avx512_vnni"},
                                         Isa{"neon", "neon", "neon", "neon"},
                                         Isa{"dotprod", "neon", "dotprod", "dotprod"},
                                         Isa{"i8mm", "neon", "dotprod", "i8mm"}),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace support
