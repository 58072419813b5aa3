// Dequantize and embedding, which differ only in the rows they pick. A thread has the same step of
// four or eight rows of the output, and has up to four in flight.
#include "kernels/gpu/common/records.h"
#include "kernels/gpu/common/step_writer.h"
#include "kernels/gpu/embedding/lookup.h"
#include "kernels/gpu/readers/readers.h"

namespace lowbit::gpu {
namespace {

constexpr int kMostRows = 4;
constexpr int64_t kMostTurns = 2;
constexpr int64_t kThreadsToFill = 1 << 17;

struct DecodeArguments : PlainBlocks {
  DeviceLookup lookup;  // with no indices, a place is its own row
  Dense out;
  int band_rows;  // that a thread has
};

template <StepReader Reader, DType Type>
struct Decode : DecodeArguments {
  static constexpr int kRows = Reader::kRowsInFlight;
  static constexpr int kResidentBlocks = resident_blocks_with<Reader>();

  LOWBIT_DEVICE void operator()(int64_t block) const {
    LOWBIT_SHARED typename StepWriter<Type>::Memory staged;
    lookup.check_offset(thread_of(block));
    const DeviceBinding& feature = lookup.share_feature(block);
    if constexpr (Reader::Step::kHasLevels) share_levels(feature.table.matrix.format);
    const int64_t own_block = block - feature.first_block;
    if (own_block >= feature.blocks) return;

    // Only the device knows how many places a feature has, so its blocks take turns at them.
    const int64_t begin = lookup.start(feature.first_bag);
    const int64_t end = lookup.start(feature.first_bag + lookup.lookup.batch);
    const int64_t steps = steps_in(out.cols);
    const int64_t items =
        divide(max<int64_t>(end - begin, 0) + band_rows - 1, band_rows).whole * steps;
    LOWBIT_NO_UNROLL
    for (int64_t first = own_block * kThreads; first < items; first += feature.blocks * kThreads) {
      const auto [band, step] = divide(first + thread_index(), steps);
      const int64_t top = begin + band * band_rows;
      const auto count = int(clamp<int64_t>(end - top, 0, band_rows));
      const Target target = {out.row(count > 0 ? top : 0) + step * kCols * StepWriter<Type>::kSize,
                             cols_in_step(out.cols, step), count};
      StepWriter<Type> writer(staged, target, out.stride, is_in_packets(out, 0, out.cols));
      LOWBIT_NO_UNROLL
      for (int row = 0; row < band_rows; row += kRows) {
        decode(writer, feature, top + row, count - row, int(step));
      }
    }
  }

  // Of the places from `place` on, `count` exist, which may be 0 or less.
  LOWBIT_DEVICE void decode(StepWriter<Type>& writer, const DeviceBinding& feature, int64_t place,
                            int count, int step) const {
    int64_t rows[kRows];
    uint32_t absent = 0;
    if (!lookup.lookup.indices.present()) {
      LOWBIT_UNROLL
      for (int i = 0; i < kRows; ++i) rows[i] = i < count ? place + i : 0;
    } else if (!lookup.read_plain_rows(feature, place, place + count, rows)) {
      lookup.read_any_rows(feature, place, place + count, /*counts=*/step == 0, rows);
      absent = stand_in_for_absent(rows);
    }
    typename Reader::Step steps[kRows];
    Reader::read(feature.table, step, rows, steps);

    LOWBIT_NO_UNROLL
    for (int i = 0; i < kRows; ++i, absent >>= 1) {
      writer.stage([&](int word) { return word_of_values<Type>(steps[0], word); });
      if ((absent & 1) != 0) writer.stage_zeros();
      writer.write();
      shift_in(steps, steps[kRows - 1]);
    }
  }
};

template <class Reader>
using DecodeToF32 = Decode<Reader, DType::kF32>;
template <class Reader>
using DecodeToF16 = Decode<Reader, DType::kF16>;
template <class Reader>
using DecodeToBf16 = Decode<Reader, DType::kBF16>;

const char* decode(const Lookup& lookup, const Dense& out, const Launch& launch) {
  Queue queue(launch);
  // Twice an even share, so that a feature with more than that is not far behind.
  const int64_t places = min(out.rows, 2 * ceil_div(out.rows, lookup.feature_count));
  const int64_t steps = steps_in(out.cols);
  const auto band_rows =
      int(kMostRows * clamp<int64_t>(out.rows * steps / kMostRows / kThreadsToFill, 1, kMostTurns));
  const auto run = out.dtype == DType::kF32   ? run_with_reader<DecodeToF32, DecodeArguments>
                   : out.dtype == DType::kF16 ? run_with_reader<DecodeToF16, DecodeArguments>
                                              : run_with_reader<DecodeToBf16, DecodeArguments>;
  LookupLaunches each(queue, lookup, LookupLaunches::kOneForEachReader, ceil_div(places, band_rows),
                      kThreads);
  while (each.next())
    run(queue, each.reader(), {{}, each.features(), out, band_rows}, each.blocks(), 0);
  return queue.failure();
}

const char* dequantize(const DequantizeProblem& p, const Launch& launch) {
  if (p.out.cols == 0) return nullptr;
  Lookup every_row = {};
  every_row.features = &p.tensor;
  every_row.read_feature = [](const void* tensor, int64_t /*index*/) {
    return TableBinding{static_cast<const Matrix*>(tensor), {}, kNoPadding};
  };
  every_row.feature_count = every_row.batch = 1;
  every_row.indices.cols = p.out.rows;
  return decode(every_row, p.out, launch);
}

Phase writing(const Dense& out) { return {1, nanoseconds_to_move(4 * element_count(out))}; }

}  // namespace

Kernel<DequantizeProblem> dequantize_kernel(const char* name) {
  return {.name = name,
          .why_not = [](const DequantizeProblem& p) { return why_not_row_of(p.out.cols); },
          .schedule = [](const DequantizeProblem& p) { return Schedule{writing(p.out)}; },
          .launch = dequantize};
}

Kernel<EmbeddingProblem> embedding_kernel(const char* name) {
  return {.name = name,
          .why_not = [](const EmbeddingProblem& p) { return why_not_row_of(p.out.cols); },
          .schedule =
              [](const EmbeddingProblem& p) {
                return Schedule{.run = writing(p.out),
                                .workspace_bytes = feature_workspace_bytes(p.lookup)};
              },
          .launch = [](const EmbeddingProblem& p,
                       const Launch& launch) { return decode(p.lookup, p.out, launch); }};
}

}  // namespace lowbit::gpu
