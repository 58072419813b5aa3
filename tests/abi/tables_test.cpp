// Many tables in one call: what only a C caller can get wrong, or ask for.
#include "tests/abi/catch.h"

namespace support {
namespace {

struct Tables {
  Context context = make_context();
  Quantized wide = quantized(context, normal(LOWBIT_F32, 32, 8), "fbgemm");
  Quantized narrow = quantized(context, normal(LOWBIT_F32, 4, 3), "int8");
  std::vector<lowbit_feature> features = {feature_of(narrow), feature_of(wide)};
  Plain indices = index_list({3, 0, 31, 7});
  Plain offsets = index_list({0, 1, 2, 2, 4}, LOWBIT_I32);
  Plain out{LOWBIT_F16, 2, 11, {6, 0}};
  lowbit_embedding_bag_args args = embedding_bag_args(features, indices, offsets, out);

  void refuses(const char* cause, lowbit_status status = LOWBIT_INVALID_ARGUMENT) const {
    refused(status, cause, lowbit_embedding_bag, context.get(), &args);
    CHECK(out.memory.untouched());
  }
};

TEST_CASE_METHOD(Tables, "results land side by side in a strided output, with no workspace") {
  must(lowbit_embedding_bag, context.get(), &args);
  CHECK(out.get(0, 2) == dequantized(context, narrow, LOWBIT_F16).get(3, 2));
  CHECK(out.get(0, 3) == 0);
  const Plain values = dequantized(context, wide);
  CHECK(out.get(1, 10) == round_to(out.dtype, values.get(31, 7) + values.get(7, 7)));
  CHECK(out.memory.untouched_outside_rows());

  auto plan = sized<lowbit_plan>();
  args.indices.data = args.offsets.data = args.out.data = nullptr;
  must(lowbit_embedding_bag_query, context.get(), &args, &plan);
  CHECK(std::string(plan.kernel).starts_with("embedding_bag."));
  CHECK(plan.workspace_bytes == 0);
}

TEST_CASE_METHOD(Tables, "bad arguments to embedding_bag") {
  const Plain floats = normal(LOWBIT_F32, 1, 4);
  const Quantized packed("fbgemm", 4, 8);
  SECTION("features") {
    features[1].padding_idx = 32;
    refuses("features[1]: padding_idx is set, but has_padding_idx is not");
    features[1].has_padding_idx = 1;
    refuses("padding_idx is 32, but there are 32 rows");
    features[0].remap = floats.dense();
    refuses("features[0]: remap.dtype");
    features[0].table = nullptr;
    refuses("features[0]: table is NULL");
    args.features = nullptr;
    refuses("features is NULL");
    args.feature_count = 0;
    refuses("feature_count is 0");
  }
  SECTION("shapes") {
    args.out.cols = 10;
    refuses("out is [2, 10], but must be [2, 11]");
    args.weights = floats.dense();
    --args.weights.cols;
    refuses("weights is [1, 3], but must be [1, 4]");
    --args.offsets.cols;
    refuses("offsets has 4 entries");
    args.offsets.bytes = 15;
    refuses("offsets has 15 bytes", LOWBIT_BUFFER_TOO_SMALL);
  }
  SECTION("options") {
    args.pooling = LOWBIT_POOLING_NONE;
    refuses("one width");
    args.weights = floats.dense();
    refuses("only a sum or a mean");
    args.pooling = 5;
    refuses("pooling is 5");
    args.skipped = offsets.dense();
    refuses("skipped.dtype");
    args.bad_indices = 3;
    refuses("bad_indices is 3");
  }
  SECTION("packed") {
    args.packed_out = packed.handle.get();
    refuses("both out and packed_out");
    args.out = {};
    refuses("pooled rows cannot stay packed");
  }
  SECTION("overlap") {
    const Plain skipped = index_list({0});
    args.skipped = features[1].remap = skipped.dense();
    refuses("features[1]: skipped overlaps remap");
  }
}

}  // namespace
}  // namespace support
