// Races ExecuTorch's stock embedding kernels against lowbit's, on one thread, each called as the
// runtime calls it. Their results must be the same bytes.
//
//   executorch_embedding [LIBRARY]
//
// LIBRARY registers torchao's kernels for ExecuTorch. No package has one for x86-64, so without it
// those races are left out.
#include <dlfcn.h>
#include <executorch/extension/tensor/tensor.h>
#include <executorch/extension/threadpool/threadpool_guard.h>
#include <executorch/runtime/kernel/kernel_runtime_context.h>
#include <executorch/runtime/platform/runtime.h>
#include <lowbit/executorch.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <random>
#include <string>

#include "bench/timing.h"

namespace {

using namespace executorch::runtime;
using executorch::aten::ScalarType;
using executorch::extension::TensorPtr;

constexpr int kRows = 49152;  // SmolLM2's vocabulary
constexpr int kTokens[] = {1, 32, 512};
constexpr size_t kIndexCount = 1 << 16;  // calls rotate through these, so that rows are not cached
constexpr double kSecondsPerRace = 0.3;

std::mt19937_64 random_bits(1);

[[noreturn]] void give_up(const std::string& why) {
  std::fprintf(stderr, "%s\n", why.c_str());
  std::exit(1);
}

TensorPtr random_bytes(const std::vector<int>& sizes, ScalarType type) {
  TensorPtr tensor = executorch::extension::empty(sizes, type);
  auto* bytes = tensor->mutable_data_ptr<uint8_t>();
  std::generate_n(bytes, tensor->nbytes(), [] { return uint8_t(random_bits()); });
  return tensor;
}

// A kernel's arguments, with the indices and the output still to come.
struct Table {
  std::string kernel;
  std::string settings;
  int cols;
  ScalarType out_type;
  std::vector<TensorPtr> tensors;  // which `arguments` point to
  std::vector<EValue> arguments;

  void add(const TensorPtr& tensor) {
    tensors.push_back(tensor);
    arguments.emplace_back(*tensor);
  }
  void add(int64_t number) { arguments.emplace_back(number); }
};

std::string settings_of(int cols, int group) {
  return std::to_string(cols) + " columns, " +
         (group == cols ? "one group" : "groups of " + std::to_string(group));
}

Table decomposed_table(int bits, int cols, int group, ScalarType type, bool has_zeros) {
  const std::string width = bits == 8 ? "byte" : std::to_string(bits) + "bit";
  Table table = {"quantized_decomposed::embedding_" + width + ".out",
                 settings_of(cols, group) + ", " + toString(type) + (has_zeros ? ", zeros" : ""),
                 cols,
                 type,
                 {},
                 {}};
  table.add(
      random_bytes({kRows, cols * bits / 8}, bits == 8 ? ScalarType::Char : ScalarType::Byte));
  table.add(executorch::extension::randint(1, 100, {kRows, cols / group}, type));
  if (has_zeros) {
    table.add(executorch::extension::randint(-2, 2, {kRows, cols / group}, type));
  } else {
    table.arguments.emplace_back();
  }
  table.add(-(1 << (bits - 1)));
  table.add((1 << (bits - 1)) - 1);
  return table;
}

TensorPtr with_header(int bytes, std::vector<int32_t> header) {
  header.resize(16);
  TensorPtr packed = random_bytes({64 + bytes}, ScalarType::Char);
  std::memcpy(packed->mutable_data_ptr(), header.data(), 64);
  return packed;
}

Table torchao_table(const std::string& operation, int bits, int cols, int group) {
  const std::string kernel = "torchao::" + operation + std::to_string(bits) + "bit.out";
  return {kernel, settings_of(cols, group), cols, ScalarType::Float, {}, {}};
}

Table plain_torchao_table(int bits, int cols, int group) {
  Table table = torchao_table("_embedding_", bits, cols, group);
  table.add(with_header(kRows * (cols * bits / 8), {6712, 2, 1, bits, 32, 128}));
  table.add(kRows);
  table.add(cols);
  table.add(executorch::extension::rand({kRows, cols / group}));
  table.add(random_bytes({kRows, cols / group}, ScalarType::Char));
  return table;
}

// For each 8 rows and each group, a record of codes, scales, sums and zero points.
Table tied_torchao_table(int bits, int cols, int group) {
  const int records = kRows / 8 * (cols / group);
  const int record_bytes = group * bits + 96;
  const TensorPtr packed = with_header(records * record_bytes, {6712, 1, bits, 1, 0, 8, 16, 2});
  const TensorPtr scales = executorch::extension::rand({records, 8});
  for (int i = 0; i < records; ++i) {
    std::memcpy(packed->mutable_data_ptr<uint8_t>() + 64 + i * record_bytes + group * bits,
                scales->const_data_ptr<float>() + 8 * i, 32);
  }
  Table table = torchao_table("_shared_embedding_", bits, cols, group);
  table.add(packed);
  table.add(group);
  table.add(kRows);
  table.add(cols);
  return table;
}

// One kernel, with its own indices and output.
class Caller {
 public:
  Caller(OpFunction kernel, const Table& table, int tokens)
      : kernel_(kernel),
        all_indices_(kIndexCount),
        indices_(executorch::extension::from_blob(all_indices_.data(), {tokens}, ScalarType::Long)),
        out_(executorch::extension::empty({tokens, table.cols}, table.out_type)),
        arguments_(table.arguments) {
    for (int64_t& index : all_indices_) index = int64_t(random_bits() % kRows);
    // The last is the place for the result.
    arguments_.insert(arguments_.end(), {EValue(*indices_), EValue(*out_), EValue(*out_)});
    for (EValue& argument : arguments_) stack_.push_back(&argument);
  }

  void call(size_t number) {
    call_with(all_indices_.data() + number * indices_->numel() % kIndexCount);
  }

  bool agrees_with(Caller& other) {
    call_with(all_indices_.data());
    other.call_with(all_indices_.data());
    return std::memcmp(out_->const_data_ptr(), other.out_->const_data_ptr(), out_->nbytes()) == 0;
  }

 private:
  void call_with(int64_t* indices) {
    indices_->unsafeGetTensorImpl()->set_data(indices);
    KernelRuntimeContext context;
    kernel_(context, {stack_.data(), stack_.size()});
    if (context.failure_state() != Error::Ok) give_up("a kernel failed");
  }

  OpFunction kernel_;
  std::vector<int64_t> all_indices_;
  TensorPtr indices_;
  TensorPtr out_;
  std::vector<EValue> arguments_;
  std::vector<EValue*> stack_;
};

void race(const Table& table) {
  const auto stock_kernel = get_op_function_from_registry(table.kernel.c_str());
  const auto our_kernel =
      get_op_function_from_registry(table.kernel.c_str(), {}, lowbit_executorch::kernels());
  if (!stock_kernel.ok() || !our_kernel.ok()) give_up(table.kernel + " is missing");
  std::printf("| %s | %s |", table.kernel.c_str(), table.settings.c_str());
  for (const int tokens : kTokens) {
    Caller stock(*stock_kernel, table, tokens);
    Caller ours(*our_kernel, table, tokens);
    if (!ours.agrees_with(stock)) give_up("the results differ");
    const auto timings = bench::time_in_turns(
        {[&](size_t call) { stock.call(call); }, [&](size_t call) { ours.call(call); }},
        kSecondsPerRace, /*turn_seconds=*/0.002);
    std::printf(" %.2f | %.2f | %.1fx |", timings[0].median() * 1e6, timings[1].median() * 1e6,
                timings[0].median() / timings[1].median());
  }
  std::puts("");
  std::fflush(stdout);
}

}  // namespace

int main(int count, char** arguments) {
  runtime_init();
  const bool has_torchao = count > 1;
  if (has_torchao && dlopen(arguments[1], RTLD_NOW) == nullptr) give_up(dlerror());
  const executorch::extension::threadpool::NoThreadPoolGuard one_thread;

  std::printf("Median microseconds for a call, in a table of %d rows\n\n| kernel | table |", kRows);
  for (const int tokens : kTokens) std::printf(" stock, %d rows | lowbit | gain |", tokens);
  std::printf("\n|---|---|");
  for (size_t i = 0; i < std::size(kTokens); ++i) std::printf("---|---|---|");
  std::puts("");
  for (const int bits : {8, 4, 2}) {
    race(decomposed_table(bits, 576, 576, ScalarType::Float, false));
    race(decomposed_table(bits, 576, 32, ScalarType::Float, true));
    race(decomposed_table(bits, 576, 32, ScalarType::Half, false));
    race(decomposed_table(bits, 2048, 32, ScalarType::Float, false));
    race(decomposed_table(bits, 2048, 128, ScalarType::BFloat16, true));
  }
  if (!has_torchao) return 0;
  for (int bits = 1; bits <= 8; ++bits) race(plain_torchao_table(bits, 576, 32));
  for (int bits = 1; bits <= 8; ++bits) race(tied_torchao_table(bits, 576, 32));
}
