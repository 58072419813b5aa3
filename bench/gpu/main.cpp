// Checks and times every kernel of a GPU that takes each of a list of problems.
// docs/gpu-check.md gives the method.
//
//   bench cuda|rocm full|ragged|small|tiny [SECTION...]
#include <cstdio>

#include "bench/gpu/bench.h"
#include "bench/gpu/stopwatch.h"

namespace bench {
namespace {

struct Section {
  std::string name;
  void (*run)(const Bench&);
};

const std::vector<Section> kSections = {{"tables", run_tables},
                                        {"matvec", run_matvec},
                                        {"weight_only", run_weight_only},
                                        {"fp8", run_fp8},
                                        {"grouped", run_grouped}};

// Bytes read and written in a second.
double copy_bandwidth(Gpu& gpu, const Sizes& sizes) {
  constexpr int64_t kCols = 512;
  const Gpu::Scope scope(gpu);
  const Plain period = normal(LOWBIT_F32, period_of("f32"), kCols);
  const int64_t rows = 2 * sizes.streamed_bytes / period.memory.row_bytes();
  const lowbit_dense from = repeated(gpu, period, rows);
  const lowbit_dense to = gpu.empty(LOWBIT_F32, rows, kCols);
  const auto copy = [&](size_t /*copy*/) {
    MUST(MemcpyAsync, to.data, from.data, from.bytes, RUNTIME(MemcpyDefault), gpu.stream());
  };
  const Result result =
      exactly(to, [&](int64_t row) { return period.memory.row(row % period.rows); });
  const Outcome in_a_graph =
      race(gpu, sizes, {{"a copy", Entrant::Role::kBaseline, 1, copy, {result}}})[0];
  if (!in_a_graph.seconds) throw std::runtime_error("a copy failed: " + in_a_graph.failure);
  // A graph may give a copy to a slower engine than a stream does, which would flatter every share.
  double seconds = *in_a_graph.seconds;
  for (int round = 0; round < sizes.rounds; ++round) {
    copy(0);
    seconds = std::min(seconds, seconds_on_stream(gpu, [&] { copy(0); }));
  }
  return 2 * double(from.bytes) / seconds;
}

std::vector<Section> sections_named(std::span<const std::string> names) {
  std::vector<Section> chosen;
  for (const std::string& name : names) {
    const auto found = std::find_if(kSections.begin(), kSections.end(),
                                    [&](const Section& section) { return section.name == name; });
    if (found == kSections.end()) throw std::runtime_error("there is no section " + name);
    chosen.push_back(*found);
  }
  return chosen.empty() ? kSections : chosen;
}

bool run(const std::vector<std::string>& arguments) {
  if (arguments.size() < 2 || !kSizes.contains(arguments[1]))
    throw std::runtime_error("usage: bench cuda|rocm full|ragged|small|tiny [SECTION...]");
  const std::vector<Section> sections = sections_named(std::span(arguments).subspan(2));
  const Sizes& sizes = kSizes.at(arguments[1]);
  Gpu gpu(arguments[0]);
  std::printf("%s, %s sizes.\n", lowbit_context_device_name(gpu.context()), arguments[1].c_str());
#ifdef LOWBIT_ON_SHIM
  std::printf("This is the shim: its times say nothing about a GPU.\n");
#endif
  Report report(sizes.rounds > 0 ? std::optional(copy_bandwidth(gpu, sizes)) : std::nullopt);
  const Bench bench = {gpu, make_context(/*threads=*/0), sizes, report};
  for (const Section& section : sections) {
    try {
      const Gpu::Scope scope(gpu);
      section.run(bench);
    } catch (const std::runtime_error& failure) {
      report.add_failure("the rest of " + section.name, failure.what());
    }
  }
  return report.finish();
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  try {
    return bench::run({argv + 1, argv + argc}) ? 0 : 1;
  } catch (const std::exception& failure) {
    std::fprintf(stderr, "bench: %s\n", failure.what());
    return 1;
  }
}
