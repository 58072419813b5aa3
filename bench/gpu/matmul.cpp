// Products with one matrix of weights, beside the vendor's f16 GEMM.
#include "bench/gpu/product.h"
#include "bench/gpu/vendor_gemm.h"

namespace bench {
namespace {

constexpr Operation<lowbit_matmul_args> kMatmul = {"matmul.", lowbit_matmul, lowbit_matmul_query};

constexpr int64_t kMostMatvecRows = 8;
constexpr int64_t kMostRowsOfInt4Goal = 16;

struct Family {
  const char* format;
  std::vector<Input> inputs;
  int64_t least_m = 1;
  int64_t most_m = std::numeric_limits<int64_t>::max();
  bool on_every_matrix = false;
  bool prepacked_too = true;
};

Goals goals_of(const Family& family, int64_t m) {
  const bool is_int4 = std::string_view(family.format).starts_with("int4");
  return {m == 1 ? kGoalShareOfCopy : 0,
          is_int4 && m <= kMostRowsOfInt4Goal ? kGoalInt4TimesF16 : 0};
}

struct Weights {
  std::string name;
  int64_t rows;
  int64_t bytes;  // in place, so that a larger prepacked layout earns nothing
  std::vector<const lowbit_tensor*> copies;
};

std::vector<Weights> layouts_of(const Bench& bench, const Family& family, const Quantized& period,
                                const Shape& shape) {
  const std::string name = describe(family.format, shape);
  const DeviceTensor first = repeated(bench.gpu, period, shape.n);
  Weights in_place = {name + ", in place", shape.n, first.bytes, {first.handle}};
  while (in_place.copies.size() < bench.copies_of(first.bytes))
    in_place.copies.push_back(repeated(bench.gpu, period, shape.n).handle);
  if (!family.prepacked_too) return {in_place};
  Weights packed = {name + ", prepacked", shape.n, first.bytes, in_place.copies};
  for (const lowbit_tensor*& copy : packed.copies) copy = prepacked(bench.gpu, copy);
  return {in_place, packed};
}

void multiply(const Bench& bench, const Weights& weights, const Input& input,
              const ProductPeriod& period, int64_t m, const Goals& goals,
              const std::optional<DenseWeights>& dense) {
  const Gpu::Scope scope(bench.gpu);
  auto args = sized<lowbit_matmul_args>();
  args.out = bench.gpu.empty(input.dtype, m, weights.rows);
  args.activations = input.activations;
  int64_t x_bytes = 0;
  if (period.x_quantized) {
    const DeviceTensor x = repeated(bench.gpu, *period.x_quantized, m);
    args.x_quantized = x.handle;
    x_bytes = x.bytes;
  } else {
    args.x = repeated(bench.gpu, period.x, m);
    x_bytes = int64_t(args.x.bytes);
  }
  std::vector<lowbit_matmul_args> copies(weights.copies.size(), args);
  for (size_t i = 0; i < copies.size(); ++i) copies[i].weights = weights.copies[i];
  const Result result =
      within(kProductTolerance, args.out, [&](int64_t row) { return period.row(row); });
  std::vector<Entrant> entrants = kMatmul.entrants(bench.gpu, copies, {result});
  if (dense) entrants.push_back(dense->entrant(m));
  bench.run({weights.name + ", M = " + std::to_string(m) + " of " + input.name,
             weights.bytes + x_bytes + int64_t(args.out.bytes), goals},
            entrants);
}

void run_family(const Bench& bench, const Family& family, const Shape& shape,
                const std::optional<DenseWeights>& dense) {
  const Gpu::Scope scope(bench.gpu);
  const Quantized weights = period_of_weights(bench.cpu, family.format, shape);
  const std::vector<Weights> layouts = layouts_of(bench, family, weights, shape);
  for (const Input& input : family.inputs) {
    const ProductPeriod period(bench.cpu, input, weights);
    for (const Weights& layout : layouts) {
      for (const int64_t m : bench.sizes.batches) {
        if (m < family.least_m || m > family.most_m) continue;
        multiply(bench, layout, input, period, m, goals_of(family, m), dense);
      }
    }
  }
}

void run_families(const Bench& bench, const std::vector<Family>& families) {
  // Where nothing is timed, the vendor's kernels would only be in a sanitizer's way.
  const auto vendor = bench.sizes.rounds > 0 ? VendorGemm::load(bench) : nullptr;
  for (const Shape& shape : bench.sizes.matrices) {
    const Gpu::Scope scope(bench.gpu);
    std::optional<DenseWeights> dense;
    for (const Family& family : families) {
      if (!family.on_every_matrix && &shape != bench.sizes.matrices.data()) continue;
      if (vendor != nullptr && !dense) dense.emplace(bench, *vendor, shape);
      run_family(bench, family, shape, dense);
    }
  }
}

}  // namespace

void run_matvec(const Bench& bench) {
  std::vector<Family> families;
  for (const char* format :
       {"q4_k", "q6_k",          "q5_k",   "q3_k",   "q2_k",  "q4_0",       "q4_1", "q5_0",
        "q5_1", "q8_0",          "iq4_nl", "iq4_xs", "tq2_0", "gguf_mxfp4", "int1", "int2",
        "int3", "int4:group=32", "int5",   "int6",   "int7",  "int8",       "mx4"}) {
    families.push_back({.format = format,
                        .inputs = {kF16Input, kInt8Input},
                        .most_m = kMostMatvecRows,
                        .prepacked_too = false});
  }
  for (const char* format : {"fp8_e4m3", "fp8_e4m3:group=128x128"}) {
    families.push_back({.format = format,
                        .inputs = {kF16Input},
                        .most_m = kMostMatvecRows,
                        .prepacked_too = false});
  }
  run_families(bench, families);
}

void run_weight_only(const Bench& bench) {
  std::vector<Family> families = {
      {.format = "int4", .inputs = {kF16Input}, .on_every_matrix = true},
      {.format = "int4:zeros=yes", .inputs = {{"bf16", LOWBIT_BF16}}}};
  for (const char* format : {"int8", "mx4", "q4_k", "q6_k", "fp8_e4m3"})
    families.push_back({.format = format, .inputs = {kF16Input}, .least_m = kMostMatvecRows + 1});
  run_families(bench, families);
}

void run_fp8(const Bench& bench) {
  const Input rowwise = {"FP8, to bf16", LOWBIT_BF16, 0, "fp8_e4m3"};
  const Input in_groups = {"FP8 in groups, to bf16", LOWBIT_BF16, 0, "fp8_e4m3:group=128"};
  run_families(bench, {{.format = "fp8_e4m3",
                        .inputs = {kFp8Input},
                        .on_every_matrix = true,
                        .prepacked_too = false},
                       {.format = "fp8_e4m3", .inputs = {rowwise}, .prepacked_too = false},
                       {.format = "fp8_e4m3fnuz", .inputs = {kFp8Input}, .prepacked_too = false},
                       {.format = "fp8_e4m3:group=128x128",
                        .inputs = {kFp8Input, in_groups},
                        .prepacked_too = false}});
}

}  // namespace bench
