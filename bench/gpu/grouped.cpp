// A mixture of experts' products, with the experts stacked in one tensor.
#include <numeric>
#include <set>

#include "bench/gpu/product.h"

namespace bench {
namespace {

constexpr Operation<lowbit_grouped_matmul_args> kGrouped = {
    "grouped_matmul.", lowbit_grouped_matmul, lowbit_grouped_matmul_query};

// No token chooses an expert twice.
std::vector<int64_t> random_ids(const Sizes& sizes, int64_t tokens) {
  std::mt19937 random(1);
  std::vector<int64_t> experts(sizes.experts);
  std::iota(experts.begin(), experts.end(), 0);
  std::vector<int64_t> ids;
  for (int64_t token = 0; token < tokens; ++token) {
    std::shuffle(experts.begin(), experts.end(), random);
    ids.insert(ids.end(), experts.begin(), experts.begin() + sizes.choices);
  }
  return ids;
}

void multiply(const Bench& bench, const char* format, const Input& input, int64_t tokens) {
  const Gpu::Scope scope(bench.gpu);
  const Sizes& sizes = bench.sizes;
  const Shape stack = {sizes.experts * sizes.expert.n, sizes.expert.k};
  const Quantized weights = period_of_weights(bench.cpu, format, stack);
  const ProductPeriod period(bench.cpu, input, weights);
  const std::vector<int64_t> ids = random_ids(sizes, tokens);
  const int64_t chosen_bytes = std::ssize(std::set(ids.begin(), ids.end())) * sizes.expert.n *
                               bytes_of(weights) / weights.rows;

  auto args = sized<lowbit_grouped_matmul_args>();
  args.x = repeated(bench.gpu, period.x, tokens);
  args.ids = bench.gpu.upload(index_list(ids, LOWBIT_I32));
  args.ids.rows = tokens;
  args.ids.cols = sizes.choices;
  args.expert_count = sizes.experts;
  args.out = bench.gpu.empty(input.dtype, std::ssize(ids), sizes.expert.n);
  args.activations = input.activations;
  std::vector<lowbit_grouped_matmul_args> copies(bench.copies_of(chosen_bytes), args);
  for (auto& copy : copies) copy.stacked = repeated(bench.gpu, weights, stack.n).handle;

  const Result result = within(kProductTolerance, args.out, [&](int64_t slot) {
    return period.row(slot / sizes.choices, ids[slot] * sizes.expert.n);
  });
  const Problem problem = {std::to_string(sizes.choices) + " of " + std::to_string(sizes.experts) +
                               " experts of " + describe(format, sizes.expert) +
                               ", T = " + std::to_string(tokens) + " of " + input.name,
                           chosen_bytes + int64_t(args.x.bytes + args.out.bytes),
                           {}};
  bench.run(problem, kGrouped.entrants(bench.gpu, copies, {result}));
}

}  // namespace

void run_grouped(const Bench& bench) {
  const std::pair<const char*, Input> kinds[] = {{"q4_k", kF16Input},
                                                 {"q4_k", kInt8Input},
                                                 {"gguf_mxfp4", kF16Input},
                                                 {"int4", kF16Input},
                                                 {"fp8_e4m3", kFp8Input}};
  for (const auto& [format, input] : kinds) {
    for (const int64_t tokens : bench.sizes.tokens) multiply(bench, format, input, tokens);
  }
}

}  // namespace bench
