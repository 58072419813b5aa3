// Bad arguments to the operations: each gets a status and a cause, and nothing is written.
#include "tests/abi/catch.h"

namespace support {
namespace {

struct Operands {
  Context context = make_context();
  Plain x = normal(LOWBIT_F32, 4, 64);
  Quantized weights = quantized(context, x, "int4:group=32");
  Plain indices = index_list({3, 0, 1, 2});
  Quantized quantized_out{"int4:group=32", 4, 64};
  Plain rows_out{LOWBIT_F32, 4, 64};
  Plain product_out{LOWBIT_F32, 4, 4};

  void check_untouched() const {
    for (const Rows& plane : quantized_out.memory) CHECK(plane.untouched());
    CHECK(rows_out.memory.untouched());
    CHECK(product_out.memory.untouched());
  }

  template <class Args>
  using Operation = lowbit_status (*)(lowbit_context*, const Args*, lowbit_error*);

  // Every way to spoil one lowbit_dense of a good call.
  template <class Args>
  void spoil(Operation<Args> operation, const Args& good, lowbit_dense Args::*member,
             const std::string& name) const {
    const auto with = [&](lowbit_status status, const std::string& cause, auto change) {
      Args args = good;
      change(args.*member);
      refused(status, cause, operation, context.get(), &args);
    };
    constexpr lowbit_status kInvalid = LOWBIT_INVALID_ARGUMENT;
    with(kInvalid, name + " is NULL", [](lowbit_dense& d) { d.data = nullptr; });
    with(LOWBIT_BUFFER_TOO_SMALL, name + " has", [](lowbit_dense& d) { --d.bytes; });
    with(kInvalid, name + ".dtype is 6", [](lowbit_dense& d) { d.dtype = LOWBIT_U8; });
    with(kInvalid, name + ".dtype is -1", [](lowbit_dense& d) { d.dtype = -1; });
    with(kInvalid, name + ".reserved", [](lowbit_dense& d) { d.reserved = 1; });
    with(kInvalid, "negative", [](lowbit_dense& d) { d.rows = -1; });
    with(kInvalid, "overflows", [](lowbit_dense& d) { d.rows = d.cols = int64_t{1} << 32; });
    with(kInvalid, "row_stride", [](lowbit_dense& d) { d.row_stride = -256; });
    with(kInvalid, ", but ", [](lowbit_dense& d) { --d.cols; });
  }

  template <class Args>
  void spoil_call(Operation<Args> operation, Args args, const lowbit_tensor* Args::*tensor,
                  const std::string& name) const {
    invalid("context is NULL", operation, nullptr, &args);
    invalid("args is NULL", operation, context.get(), nullptr);
    args.*tensor = nullptr;
    invalid(name + " is NULL", operation, context.get(), &args);
    args.struct_size = 0;
    invalid("struct_size is 0", operation, context.get(), &args);
  }
};

TEST_CASE_METHOD(Operands, "null, short, mistyped and misshapen operands") {
  const auto quantize = quantize_args(x, quantized_out);
  spoil_call(lowbit_quantize, quantize, &lowbit_quantize_args::out, "out");
  spoil(lowbit_quantize, quantize, &lowbit_quantize_args::x, "x");

  const auto dequantize = dequantize_args(weights, rows_out);
  spoil_call(lowbit_dequantize, dequantize, &lowbit_dequantize_args::tensor, "tensor");
  spoil(lowbit_dequantize, dequantize, &lowbit_dequantize_args::out, "out");

  const auto embedding = embedding_args(weights, indices, rows_out);
  spoil_call(lowbit_embedding, embedding, &lowbit_embedding_args::table, "table");
  spoil(lowbit_embedding, embedding, &lowbit_embedding_args::indices, "indices");
  spoil(lowbit_embedding, embedding, &lowbit_embedding_args::out, "out");

  const Plain bias = normal(LOWBIT_F32, 1, 4);
  auto matmul = matmul_args(x, weights, product_out);
  matmul.bias = bias.dense();
  spoil_call(lowbit_matmul, matmul, &lowbit_matmul_args::weights, "weights");
  spoil(lowbit_matmul, matmul, &lowbit_matmul_args::x, "x");
  spoil(lowbit_matmul, matmul, &lowbit_matmul_args::bias, "bias");
  spoil(lowbit_matmul, matmul, &lowbit_matmul_args::out, "out");
  invalid("plan is NULL", lowbit_matmul_query, context.get(), &matmul, nullptr);
  check_untouched();
}

TEST_CASE_METHOD(Operands, "an output may share no byte with another buffer") {
  auto matmul = matmul_args(x, weights, product_out);
  matmul.out.data = x.memory.row(3) + 192;
  invalid("out overlaps x", lowbit_matmul, context.get(), &matmul);
  matmul.out.data = weights.memory[0].data();
  invalid("out overlaps weights.data", lowbit_matmul, context.get(), &matmul);

  auto exec = sized<lowbit_exec>();
  exec.workspace = x.memory.data();
  exec.workspace_bytes = x.memory.bytes();
  matmul.out = product_out.dense();
  matmul.exec = &exec;
  invalid("exec.workspace overlaps x", lowbit_matmul, context.get(), &matmul);

  auto embedding = embedding_args(weights, indices, rows_out);
  embedding.indices.data = rows_out.memory.row(1);
  invalid("out overlaps indices", lowbit_embedding, context.get(), &embedding);

  quantized_out.planes[1].data = quantized_out.planes[0].data;
  const lowbit_tensor_desc desc = quantized_out.desc();
  lowbit_tensor* tensor = nullptr;
  must(lowbit_tensor_create, &desc, &tensor);
  auto quantize = quantize_args(x, quantized_out);
  quantize.out = tensor;
  invalid("out.data overlaps out.scales", lowbit_quantize, context.get(), &quantize);
  lowbit_tensor_destroy(tensor);
  check_untouched();
}

TEST_CASE_METHOD(Operands, "two column ranges of one array do not overlap") {
  const Plain both = normal(LOWBIT_F32, 4, 68);
  auto args = matmul_args(both, weights, product_out);
  args.x.cols = 64;
  must(lowbit_matmul, context.get(), &args);
  args.out = both.dense();
  args.out.cols = 4;
  args.out.data = both.memory.data() + 63 * sizeof(float);
  invalid("out overlaps x", lowbit_matmul, context.get(), &args);
  args.out.data = both.memory.data() + 64 * sizeof(float);
  must(lowbit_matmul, context.get(), &args);
  CHECK(both.get(3, 67) == product_out.get(3, 3));
}

TEST_CASE_METHOD(Operands, "an option that cannot be honoured is not ignored") {
  const auto quantize_with = [&](const char* cause, const char* format, auto change) {
    const Quantized out(format, 4, 64);
    auto args = quantize_args(x, out);
    change(args);
    invalid(cause, lowbit_quantize, context.get(), &args);
  };
  quantize_with("rounding is set", "int4", [](auto& a) { a.rounding = LOWBIT_ROUNDING_CEIL; });
  quantize_with("rounding is 7", "mx4", [](auto& a) { a.rounding = 7; });
  quantize_with("this rounding", "mx4", [](auto& a) { a.rounding = LOWBIT_ROUNDING_RCEIL; });
  quantize_with("search is set", "mx4", [](auto& a) { a.search = LOWBIT_SEARCH_MSE; });
  quantize_with("tensor_scale is set", "mx4", [](auto& a) { a.tensor_scale = 1; });
  quantize_with("seed is set", "mx4", [](auto& a) { a.seed = 1; });
  quantize_with("scale_ub is set", "mx4", [](auto& a) { a.scale_ub = 1; });
  quantize_with("scale_ub is -1", "fp8_e4m3", [](auto& a) { a.scale_ub = -1; });
  quantize_with("recipe", "fp8_e4m3", [](auto& a) { a.recipe = LOWBIT_RECIPE_SYMMETRIC; });
  quantize_with("recipe", "torchao", [](auto& a) { a.recipe = -1; });
  quantize_with("zeros=yes", "torchao:zeros=no",
                [](auto& a) { a.recipe = LOWBIT_RECIPE_ASYMMETRIC; });

  auto args = matmul_args(x, weights, product_out, LOWBIT_ACTIVATIONS_FP8);
  invalid("fp8 activations", lowbit_matmul, context.get(), &args);
  args.activations = 4;
  invalid("activations is 4", lowbit_matmul, context.get(), &args);
  args.activations = 0;
  args.scale_ub = 1;
  invalid("scale_ub", lowbit_matmul, context.get(), &args);
  args.x_quantized = weights.handle.get();
  invalid("both x and x_quantized", lowbit_matmul, context.get(), &args);
  check_untouched();
}

TEST_CASE_METHOD(Operands, "a fault in the data is named with its place") {
  x.set(2, 17, lowbit::kNaN);
  const auto quantize = quantize_args(x, quantized_out);
  refused(LOWBIT_UNREPRESENTABLE, "quantize: x[2, 17] is NaN", lowbit_quantize, context.get(),
          &quantize);
  const Plain bad = index_list({0, 1, 4, 2}, LOWBIT_I32);
  const auto embedding = embedding_args(weights, bad, rows_out);
  refused(LOWBIT_OUT_OF_RANGE, "embedding: indices[2] is 4, but table has 4 rows", lowbit_embedding,
          context.get(), &embedding);
}

TEST_CASE_METHOD(Operands, "prepack checks its buffer, and its result cannot be written") {
  lowbit_prepack_args args = {sizeof args, weights.handle.get(), nullptr, 0, nullptr};
  auto plan = sized<lowbit_plan>();
  must(lowbit_prepack_query, context.get(), &args, &plan);
  lowbit_tensor* packed = nullptr;
  invalid("buffer is NULL", lowbit_prepack, context.get(), &args, &packed);
  args.buffer = rows_out.memory.data();
  args.buffer_bytes = plan.output_bytes - 1;
  refused(LOWBIT_BUFFER_TOO_SMALL, "buffer has", lowbit_prepack, context.get(), &args, &packed);
  ++args.buffer_bytes;
  invalid("packed is NULL", lowbit_prepack, context.get(), &args, nullptr);
  args.buffer = weights.memory[0].data();
  invalid("buffer overlaps tensor.data", lowbit_prepack, context.get(), &args, &packed);
  check_untouched();

  const Quantized result = prepacked(context, weights);
  const auto quantize = quantize_args(x, result);
  invalid("read-only", lowbit_quantize, context.get(), &quantize);
}

TEST_CASE_METHOD(Operands, "structs of an older or newer size") {
  struct {
    lowbit_dequantize_args known;
    uint64_t future;
  } newer = {dequantize_args(weights, rows_out), 1};
  newer.known.struct_size = sizeof newer;
  refused(LOWBIT_UNSUPPORTED, "does not know", lowbit_dequantize, context.get(), &newer.known);
  check_untouched();
  newer.future = 0;
  must(lowbit_dequantize, context.get(), &newer.known);
  CHECK(rows_out.values() == dequantized(context, weights).values());

  // It ends against a guard page, so reading the field that it lacks would crash.
  constexpr uint64_t kOlderSize = offsetof(lowbit_dequantize_args, exec);
  const Rows older(1, kOlderSize);
  newer.known.struct_size = kOlderSize;
  std::memcpy(older.data(), &newer.known, kOlderSize);
  lowbit_plan plan = {};
  plan.struct_size = offsetof(lowbit_plan, workspace_bytes);
  plan.workspace_bytes = 77;
  must(lowbit_dequantize_query, context.get(),
       reinterpret_cast<const lowbit_dequantize_args*>(older.data()), &plan);
  CHECK(std::string(plan.kernel).starts_with("dequantize."));
  CHECK(plan.workspace_bytes == 77);
}

}  // namespace
}  // namespace support
