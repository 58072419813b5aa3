// Quantize, dequantize, lookup and bags. Each call goes through the whole of one large table.
#include <numeric>

#include "bench/gpu/bench.h"

namespace bench {
namespace {

struct TableKind {
  const char* format;
  int64_t cols;
};

constexpr TableKind kTables[] = {
    {"fbgemm:params=front,align=16", 128},
    {"fbgemm:params=front,align=16", 1024},
    {"mx4", 120},  // the last group of each row is padded
    {"mx4", 4081},
    {"deepspeed:bits=4", 128},
    {"deepspeed:bits=4", 4096},
    {"deepspeed:bits=8", 4096},
    {"torchao:group=32", 128},
    {"torchao:group=32", 4096},
    {"int4", 128},
    {"int4", 4096},
    {"q4_k", 256},
    {"q4_k", 4096},
};
constexpr int64_t kBagSize = 40;
constexpr float kBagTolerance = 1e-3F;  // twice the rounding of the sum to f16

constexpr Operation<lowbit_quantize_args> kQuantize = {"quantize.", lowbit_quantize,
                                                       lowbit_quantize_query};
constexpr Operation<lowbit_dequantize_args> kDequantize = {"dequantize.", lowbit_dequantize,
                                                           lowbit_dequantize_query};
constexpr Operation<lowbit_embedding_args> kLookup = {"embedding.", lowbit_embedding,
                                                      lowbit_embedding_query};
constexpr Operation<lowbit_embedding_bag_args> kBags = {"embedding_bag.", lowbit_embedding_bag,
                                                        lowbit_embedding_bag_query};

// A small table has fewer rows than a period, and the CPU is spared the rest.
int64_t period_for(const TableKind& kind, const Sizes& sizes) {
  return std::min(period_of(kind.format), 1 + 2 * sizes.streamed_bytes / kind.cols);
}

// Each row once, so that none is found in a cache.
std::vector<int64_t> shuffled_rows(int64_t count) {
  std::vector<int64_t> rows(count);
  std::iota(rows.begin(), rows.end(), 0);
  std::shuffle(rows.begin(), rows.end(), std::mt19937(1));
  return rows;
}

class Table {
 public:
  Table(const Bench& bench, const TableKind& kind)
      : bench_(bench),
        kind_(kind),
        period_(period_for(kind, bench.sizes)),
        values_(normal(LOWBIT_F16, period_, kind.cols)),
        packed_(quantized(bench.cpu, values_, kind.format)),
        decoded_(dequantized(bench.cpu, packed_, LOWBIT_F16)),
        rows_(1 + bench.sizes.streamed_bytes * period_ / bytes_of(packed_)),
        table_(repeated(bench.gpu, packed_, rows_)),
        picks_(shuffled_rows(rows_)),
        indices_(bench.gpu.upload(index_list(picks_, LOWBIT_I32))) {}

  void quantize() const {
    const Gpu::Scope scope(bench_.gpu);
    const DeviceTensor out = bench_.gpu.empty(kind_.format, rows_, kind_.cols);
    auto args = sized<lowbit_quantize_args>();
    args.x = repeated(bench_.gpu, values_, rows_);
    args.out = out.handle;
    std::vector<Result> planes;
    planes.reserve(out.planes.size());
    for (size_t i = 0; i < out.planes.size(); ++i) {
      planes.push_back(exactly(
          out.planes[i], [this, i](int64_t row) { return packed_.memory[i].row(row % period_); }));
    }
    bench_.run(problem("quantize", args.x.bytes), kQuantize.entrants(bench_.gpu, {args}, planes));
  }

  void dequantize() const {
    const Gpu::Scope scope(bench_.gpu);
    const lowbit_dense out = bench_.gpu.empty(LOWBIT_F16, rows_, kind_.cols);
    const lowbit_dequantize_args args = {sizeof args, table_.handle, out, nullptr};
    const Result result = exactly(out, [this](int64_t row) { return decoded_row(row); });
    bench_.run(problem("dequantize", out.bytes),
               kDequantize.entrants(bench_.gpu, {args}, {result}));
  }

  void look_up() const {
    const Gpu::Scope scope(bench_.gpu);
    auto args = sized<lowbit_embedding_args>();
    args.table = table_.handle;
    args.indices = indices_;
    args.out = bench_.gpu.empty(LOWBIT_F16, rows_, kind_.cols);
    const Result result = exactly(args.out, [this](int64_t i) { return decoded_row(picks_[i]); });
    bench_.run(problem("lookup", indices_.bytes + args.out.bytes),
               kLookup.entrants(bench_.gpu, {args}, {result}));
  }

  void pool() const {
    const Gpu::Scope scope(bench_.gpu);
    std::vector<int64_t> offsets;
    for (int64_t start = 0; start < rows_; start += kBagSize) offsets.push_back(start);
    offsets.push_back(rows_);
    const lowbit_feature feature = {table_.handle, {}, 0, 0, 0};
    auto args = sized<lowbit_embedding_bag_args>();
    args.features = &feature;
    args.feature_count = 1;
    args.indices = indices_;
    args.offsets = bench_.gpu.upload(index_list(offsets, LOWBIT_I32));
    args.out = bench_.gpu.empty(LOWBIT_F16, std::ssize(offsets) - 1, kind_.cols);
    const Plain exact = dequantized(bench_.cpu, packed_);
    const Result result = within(kBagTolerance, args.out, [&](int64_t bag) {
      std::vector<float> sums(kind_.cols);
      for (int64_t i = offsets[bag]; i < offsets[bag + 1]; ++i) {
        const int64_t row = picks_[i] % period_;
        for (int64_t col = 0; col < kind_.cols; ++col) sums[col] += exact.get(row, col);
      }
      return sums;
    });
    bench_.run(problem("bags of " + std::to_string(kBagSize) + ",",
                       indices_.bytes + args.offsets.bytes + args.out.bytes),
               kBags.entrants(bench_.gpu, {args}, {result}));
  }

 private:
  const uint8_t* decoded_row(int64_t row) const { return decoded_.memory.row(row % period_); }

  Problem problem(const std::string& operation, uint64_t other_bytes) const {
    return {operation + " " + kind_.format + ", " + std::to_string(kind_.cols) + " columns",
            table_.bytes + int64_t(other_bytes),
            {.share_of_copy = kGoalShareOfCopy}};
  }

  const Bench& bench_;
  TableKind kind_;
  int64_t period_;
  Plain values_;
  Quantized packed_;
  Plain decoded_;
  int64_t rows_;
  DeviceTensor table_;
  std::vector<int64_t> picks_;
  lowbit_dense indices_;
};

}  // namespace

void run_tables(const Bench& bench) {
  for (const TableKind& kind : kTables) {
    const Gpu::Scope scope(bench.gpu);
    const Table table(bench, kind);
    table.quantize();
    table.dequantize();
    table.look_up();
    table.pool();
  }
}

}  // namespace bench
