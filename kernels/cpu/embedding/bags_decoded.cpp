// Sums and maximums of rows that are decoded one by one, in any format.
#include "kernels/cpu/codecs/chunk_codec.h"
#include "kernels/cpu/embedding/bags.h"

namespace lowbit::LOWBIT_ISA {
namespace {

template <bool IsMax>
void pool_decoded(const BagRun& run) {
  const Matrix& table = *run.table;
  const Decoder decode = chunk_codec(table).decode;
  const RowPrefetcher prefetcher(table);
  alignas(kVectorBytes) float values[kChunk + kLanes];
  store(values + run.cols, F32{});
  for (int64_t bag = 0; bag < run.count && run.cols > 0; ++bag) {
    uint8_t* const out = run.out + bag * run.out_stride;
    for (int64_t col = 0; col < run.cols; col += kLanes) {
      store(out + col * sizeof(float), splat(IsMax ? -kInfinity : 0.0F));
    }
    for (int64_t i = run.starts[bag]; i < run.starts[bag + 1]; ++i) {
      if (run.col == 0) prefetcher.fetch(run.rows[i + kRowsAhead / 3]);
      decode(table, run.rows[i], run.col, run.cols, values);
      const F32 weight = splat(run.weights != nullptr ? run.weights[i] : 1.0F);
      for (int64_t col = 0; col < run.cols; col += kLanes) {
        const auto value = load<F32>(values + col);
        const auto so_far = load<F32>(out + col * sizeof(float));
        store(out + col * sizeof(float),
              IsMax ? greater_or_nan(value, so_far) : fma(value, weight, so_far));
      }
    }
  }
}

}  // namespace

Pooler decoding_pooler(int64_t cols, bool is_max) {
  return {is_max ? pool_decoded<true> : pool_decoded<false>, 1, round_up(cols, kLanes)};
}

}  // namespace lowbit::LOWBIT_ISA
