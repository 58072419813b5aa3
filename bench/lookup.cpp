// The fixed cost of a lookup through the C ABI, and how bags scale with the batch.
#include <cstdio>

#include "bench/timing.h"
#include "tests/support/operands.h"

namespace bench {
namespace {

using namespace support;

constexpr int64_t kRows = 1024;

double one_row_nanoseconds(const Context& context, const char* format, int64_t cols) {
  constexpr int64_t kCalls = 10000;
  const Quantized table = quantized(context, normal(LOWBIT_F32, kRows, cols), format);
  const Plain index = index_list({0});
  const Plain out(LOWBIT_F32, 1, cols);
  const auto args = embedding_args(table, index, out);
  int64_t row = 0;
  const auto look_up = [&](size_t /*round*/) {
    for (int64_t call = 0; call < kCalls; ++call) {
      row = (row + 389) % kRows;
      lowbit::store(index.memory.data(), row);
      must(lowbit_embedding, context.get(), &args);
    }
  };
  const double seconds = time_in_turns({look_up}, 1)[0].median();
  if (out.get(0, cols - 1) != dequantized(context, table).get(row, cols - 1)) {
    throw std::runtime_error("a row is wrong");
  }
  return seconds / kCalls * 1e9;
}

void one_row(const Context& context) {
  std::printf("\nOne row through the C ABI: ns a call\n\n");
  std::printf("| format | D = 64 | D = 128 | D = 256 |\n|---|---|---|---|\n");
  for (const char* format :
       {"fbgemm", "fbgemm:bits=8", "torchao", "mx4", "fp8_e4m3", "deepspeed"}) {
    std::printf("| `%s` |", format);
    for (const int64_t cols : {64, 128, 256}) {
      std::printf(" %.0f |", one_row_nanoseconds(context, format, cols));
    }
    std::printf("\n");
  }
}

void scaling(const Context& context) {
  constexpr int64_t kBag = 40;
  constexpr int64_t kCols = 128;
  constexpr int64_t kBatches[] = {1000, 10000};
  const Quantized table = quantized(context, normal(LOWBIT_F32, kRows, kCols), "fbgemm");
  const lowbit_feature feature = feature_of(table);
  std::mt19937 random;
  std::vector<Contender> contenders;
  std::vector<uint64_t> workspaces;
  for (const int64_t batch : kBatches) {
    std::vector<int64_t> rows(batch * kBag);
    std::vector<int64_t> starts(batch + 1);
    for (int64_t& row : rows) row = int64_t(random() % kRows);
    for (int64_t bag = 0; bag <= batch; ++bag) starts[bag] = bag * kBag;
    const Plain operands[] = {index_list(rows), index_list(starts), {LOWBIT_F32, batch, kCols}};
    const auto args = embedding_bag_args({&feature, 1}, operands[0], operands[1], operands[2]);
    auto plan = sized<lowbit_plan>();
    must(lowbit_embedding_bag_query, context.get(), &args, &plan);
    workspaces.push_back(plan.workspace_bytes);
    contenders.emplace_back([&context, args, owned = std::vector(operands, operands + 3)](size_t) {
      must(lowbit_embedding_bag, context.get(), &args);
    });
  }
  const auto timings = time_in_turns(contenders, 3);
  std::printf("\n4-bit bags of 40, D = 128\n\n| batch | ms | workspace bytes |\n|---|---|---|\n");
  for (size_t i = 0; i < timings.size(); ++i) {
    std::printf("| %d | %.2f | %d |\n", int(kBatches[i]), timings[i].median() * 1e3,
                int(workspaces[i]));
  }
}

}  // namespace
}  // namespace bench

int main() {
  try {
    const support::Context context = support::make_context();
    bench::one_row(context);
    bench::scaling(context);
  } catch (const std::exception& failure) {
    std::fprintf(stderr, "lookup: %s\n", failure.what());
    return 1;
  }
}
