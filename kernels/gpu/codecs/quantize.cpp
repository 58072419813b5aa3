// Quantize to any format, with the scalar codecs' own fit() and encode(). The commonest formats go
// to quantize_tuned.cpp instead.
//
// Where groups are whole steps, x is read once. A thread takes a step, and a thread block takes
// whole groups and whole runs of packing_cols(). A row that is one group, and too long for a thread
// block, is read twice. Row padding comes from the zeros that a short step is loaded with. Other
// shapes get a thread for each group.
#include "kernels/gpu/codecs/quantize.h"

#include <numeric>

#include "kernels/formats/code_places.h"
#include "kernels/formats/fit/quantize_group.h"
#include "kernels/formats/rows.h"
#include "kernels/gpu/common/floats.h"
#include "kernels/gpu/common/records.h"

namespace lowbit::gpu {
namespace {

// Outside GGUF, these orders are both in torchao's table of fields.
LOWBIT_INLINE bool is_packed_by_table(const Format& format) {
  return format.code_order == CodeOrder::kShuffled || format.code_order == CodeOrder::kHalves;
}

// Whether a row's last group is stored at full size, however few columns it has.
LOWBIT_INLINE bool pads_groups(const Format& format) {
  return format.param_place == ParamPlace::kAfterGroup;
}

// How many columns' codes may share bytes, or share a search.
int64_t packing_cols(const Format& format) {
  if (has_blocks(format)) return format.block.cols;
  if (pads_groups(format)) return 2;  // a group starts on a byte
  return is_packed_by_table(format) ? 128 : 8;
}

// A thread block has `rows` rows, and `steps` steps of each at a time.
struct Cut {
  int rows;
  int steps;
  int group_steps;  // in a thread block
  int64_t blocks_in_row;
  int64_t rounds;
};

// Whether a group's least and greatest values are all that fitting it needs, and it is whole
// steps.
bool fits_by_steps(const Matrix& out) {
  return out.format.fit == Fit::kByCodec && !has_sign_bits(out.format) && has_whole_steps(out) &&
         !shares_parameters(out) && !out.format.groups_run_down && out.groups > 0;
}

// Gives `rows` = 0 if the groups are not whole steps, or do not fit.
Cut cut_for(const Matrix& out) {
  if (!fits_by_steps(out)) {
    return {};
  }
  const int64_t group = steps_in(out.group_cols);
  if (pads_groups(out.format) && (out.group_cols % kCols != 0 || group > kThreads)) return {};
  const int64_t in_row = pads_groups(out.format) ? out.groups * group : steps_in(out.cols);
  if (in_row <= kThreads)
    return {int(kThreads / in_row), int(in_row), int(min(group, in_row)), 1, 1};
  if (out.groups == 1) return {1, kThreads, kThreads, 1, ceil_div(in_row, kThreads)};
  const int64_t unit = std::lcm(group, ceil_div(packing_cols(out.format), kCols));
  if (unit > kThreads) return {};
  const auto steps = int(kThreads / unit * unit);
  return {1, steps, int(group), ceil_div(in_row, steps), 1};
}

struct QuantizeAnySteps : PlainBlocks {
  QuantizeProblem p;
  Cut cut;
  FaultRecord* faults;

  struct Memory {
    SharedStep slots[kThreads];
    union {
      float extremes[kThreads][3];  // low, high, and whether there was a NaN
      Encoder encoders[kThreads];
    };
    uint32_t codes[kThreads][kCols / 4 + 1];
  };

  // This thread's step in one round.
  struct OwnStep {
    int64_t row;
    int64_t col;
    int count;
    bool exists;  // even if it is all padding
  };

  LOWBIT_DEVICE void operator()(int64_t block) const {
    LOWBIT_SHARED Memory memory;
    const int thread = thread_index();
    const int in_group = thread % cut.steps % cut.group_steps;
    GroupStats stats;
    for (int64_t round = 0; round < cut.rounds; ++round) {
      const OwnStep step = load(memory, block, round);
      stats.add(stats_of_group(memory, step, in_group));
    }
    const OwnStep first = step_at(block, 0);
    barrier();
    if (in_group == 0 && first.exists) memory.encoders[thread] = fit(first, stats);
    barrier();
    for (int64_t round = 0; round < cut.rounds; ++round) {
      const OwnStep step = cut.rounds > 1 ? load(memory, block, round) : first;
      if (step.exists) encode(memory, step, memory.encoders[thread - in_group]);
      barrier();
      if (step.exists) pack(memory, step);
    }
  }

  LOWBIT_DEVICE OwnStep step_at(int64_t block, int64_t round) const {
    const int row_in_block = thread_index() / cut.steps;
    const int64_t row = block / cut.blocks_in_row * cut.rows + row_in_block;
    const int64_t first = (block % cut.blocks_in_row + round) * cut.steps;
    const int64_t col = (first + thread_index() % cut.steps) * kCols;
    const int64_t stored = pads_groups(p.out.format) ? p.out.groups * p.out.group_cols : p.out.cols;
    const bool exists = row_in_block < cut.rows && row < p.out.rows && (col == 0 || col < stored);
    return {row, col, exists ? int(clamp<int64_t>(p.out.cols - col, 0, kCols)) : 0, exists};
  }

  LOWBIT_DEVICE OwnStep load(Memory& memory, int64_t block, int64_t round) const {
    const OwnStep step = step_at(block, round);
    Values values;
    load_step(values, p.x, step.row, step.col / kCols, step.count);
    barrier();  // the last round may still be packing from other threads' codes
    memory.slots[thread_index()].put(values);
    return step;
  }

  // Only the group's first thread gets all of it.
  LOWBIT_DEVICE GroupStats stats_of_group(Memory& memory, const OwnStep& step, int in_group) const {
    const int thread = thread_index();
    GroupStats stats;
    LOWBIT_UNROLL
    for (int first = 0; first < kCols; first += 4) {
      float four[4];
      memory.slots[thread].get(first, four);
      for (int i = 0; i < 4; ++i) {
        if (first + i < step.count) stats.add(four[i]);
      }
    }
    const int size = min(cut.group_steps, cut.steps - (thread % cut.steps - in_group));
    for (int reach = 1; reach < cut.group_steps; reach *= 2) {
      // A thread writes once, just before its neighbour reads.
      if ((in_group & (2 * reach - 1)) == reach) {
        float* own = memory.extremes[thread];
        own[0] = stats.low;
        own[1] = stats.high;
        own[2] = stats.has_nan ? 1 : 0;
      }
      barrier();
      if ((in_group & (2 * reach - 1)) == 0 && in_group + reach < size &&
          thread + reach < kThreads) {
        const float* other = memory.extremes[thread + reach];
        stats.add(GroupStats{other[0], other[1], other[2] != 0});
      }
    }
    return stats;
  }

  LOWBIT_DEVICE Encoder fit(const OwnStep& step, const GroupStats& stats) const {
    const Encoder encoder = with_source_codec(p.out.format, [&](auto tag) {
      const typename decltype(tag)::Type codec(p.out, step.row);
      if (step.col == 0 && !pads_groups(p.out.format)) codec.clear_padding();
      return codec.fit(group_at(p.out, step.col), p.out.cols > 0 ? stats : GroupStats{0, 0},
                       p.options);
    });
    if (!encoder.valid) report(faults, FaultKind::kUnrepresentable, step.row, 0);
    return encoder;
  }

  LOWBIT_DEVICE void encode(Memory& memory, const OwnStep& step, const Encoder encoder) const {
    with_source_codec(p.out.format, [&](auto tag) {
      const typename decltype(tag)::Type codec(p.out, step.row);
      LOWBIT_NO_UNROLL
      for (int first = 0; first < kCols; first += 4) {
        float four[4];
        memory.slots[thread_index()].get(first, four);
        uint32_t quad = 0;
        for (int i = 0; i < 4; ++i) {
          if (first + i < step.count) quad |= uint32_t{codec.encode(four[i], encoder)} << 8 * i;
        }
        memory.codes[thread_index()][first / 4] = quad;
      }
    });
  }

  // The step's share of the row's bytes is put together in its slot, whose floats are no longer
  // needed.
  LOWBIT_DEVICE void pack(Memory& memory, const OwnStep& step) const {
    auto* bytes = reinterpret_cast<uint8_t*>(memory.slots[thread_index()].bits);
    if (is_packed_by_table(p.out.format)) {
      pack_by_table(memory, step, bytes);
    } else {
      pack_stream(memory.codes[thread_index()], bytes);
    }
    const int count = pads_groups(p.out.format) ? kCols : step.count;
    copy_bytes(codes_at(p.out, step.row, step.col), bytes, stream_bytes(count, p.out.format.bits));
  }

  LOWBIT_DEVICE void pack_stream(const uint32_t* quads, uint8_t* bytes) const {
    const int bits = p.out.format.bits;
    const int first = p.out.format.code_order == CodeOrder::kSwappedPairs ? 8 : 0;
    uint64_t pending = 0;
    int filled = 0;
    LOWBIT_UNROLL
    for (int quad = 0; quad < kCols / 4; ++quad) {
      const uint32_t codes = quads[quad] ^ p.out.format.flipped_bits * kEachByte;
      const uint32_t pairs = (codes >> first & 0x00FF00FFU) | (codes >> (8 - first) & 0x00FF00FFU)
                                                                  << bits;
      pending |= uint64_t{(pairs & 0xFFFFU) | pairs >> 16 << 2 * bits} << filled;
      filled += 4 * bits;
      if (filled < 32) continue;
      store_aligned(bytes, uint32_t(pending));
      bytes += 4;
      pending >>= 32;
      filled -= 32;
    }
  }

  // Its bytes draw on the codes of the other steps of its shuffle block.
  LOWBIT_DEVICE void pack_by_table(const Memory& memory, const OwnStep& step,
                                   uint8_t* bytes) const {
    const int bits = p.out.format.bits;
    const int block = torchao_block(p.out.cols, step.col);
    const TorchaoUnit unit = torchao_unit(bits, block);
    const int step_in_block = int(step.col % block) / kCols;
    const int unit_bytes = unit.value_runs * unit.lanes / 8 * bits;
    const int width = min(unit.lanes, 4);
    for (int at = 0; at < 4 * bits; at += width) {
      const int byte = step_in_block * 4 * bits + at;
      const int first = byte / unit_bytes * unit.value_runs * unit.lanes + byte % unit.lanes;
      const int run = byte % unit_bytes / unit.lanes;
      uint32_t word = 0;
      for (int i = 0, position = 0; position < 8 * (run + 1); ++i) {
        const TorchaoField field = unit.field(i);
        if (position / 8 == run) {
          const int col = first + field.value_run * unit.lanes;
          const uint32_t* quads = memory.codes[thread_index() - step_in_block + col / kCols];
          const uint32_t codes = quads[col % kCols / 4] >> col % 4 * 8;
          word |= (codes >> field.from & ((1U << field.width) - 1) * kEachByte) << position % 8;
        }
        position += field.width;
      }
      if (width == 4) store_aligned(bytes + at, word);
      if (width == 1) bytes[at] = uint8_t(word);
    }
  }
};

struct ClearRows : PlainBlocks {
  Plane plane;

  LOWBIT_DEVICE void operator()(int64_t row) const {
    for (int64_t at = thread_index(); at < plane.row_bytes; at += kThreads) plane.row(row)[at] = 0;
  }
};

// The workspace holds the peak's bits inverted, because the platforms offer only an atomic minimum.
struct FindPeak : PlainBlocks {
  Dense x;
  Atomic* inverted;

  LOWBIT_DEVICE void operator()(int64_t row) const {
    float peak = 0;
    for (int64_t col = thread_index(); col < x.cols; col += kThreads) {
      peak = max(abs(x.get(row, col)), peak);
    }
    if (~Atomic{bits_of(peak)} < *inverted) atomic_min(inverted, ~Atomic{bits_of(peak)});
  }
};

LOWBIT_DEVICE QuantizeOptions settled(const QuantizeProblem& p, const Atomic* inverted_peak) {
  if (inverted_peak == nullptr) return p.options;
  return with_tensor_peak(p.out, p.options, float_of(uint32_t(~*inverted_peak)));
}

struct StoreTensorScale : PlainBlocks {
  QuantizeProblem p;
  const Atomic* inverted_peak;

  LOWBIT_DEVICE void operator()(int64_t /*block*/) const {
    if (thread_index() == 0) store_tensor_scale(p.out, settled(p, inverted_peak));
  }
};

// A thread has a cell: the fewest groups of a band whose codes share no byte with others'. The
// search of GGUF's blocks has a kernel to itself, because it keeps its trials in local memory.
template <bool Searches>
struct QuantizeCells : PlainBlocks {
  QuantizeProblem p;
  const Atomic* inverted_peak;
  int64_t cell_groups;
  FaultRecord* faults;

  LOWBIT_DEVICE void operator()(int64_t block) const {
    const int64_t cells = ceil_div(p.out.groups, cell_groups);
    const int64_t top = thread_of(block) / cells * band_rows(p.out);
    const int64_t first = thread_of(block) % cells * cell_groups;
    if (top >= p.out.rows) return;
    const QuantizeOptions options = settled(p, inverted_peak);
    if (first == 0) clear_scale_padding(p.out, top);
    for (int64_t group = first; group < min(first + cell_groups, p.out.groups); ++group) {
      if (!quantize_group(options, top, group)) {
        report(faults, FaultKind::kUnrepresentable, first_bad_row(top, group), 0);
      }
    }
  }

  LOWBIT_DEVICE bool quantize_group(const QuantizeOptions& options, int64_t top,
                                    int64_t group) const {
    const ScalarValues values = {p.x};
    if constexpr (Searches) {
      const Encoder encoder = fit_by_block_search(values, p.out, top, group);
      if (encoder.valid) encode_group<GgufCodec>(p.x, p.out, encoder, top, group);
      return encoder.valid;
    } else {
      return with_source_codec(p.out.format, [&](auto tag) {
        using Codec = typename decltype(tag)::Type;
        const Encoder encoder = fit_by_stats<Codec>(values, p.out, options, top, group);
        if (encoder.valid) encode_group<Codec>(p.x, p.out, encoder, top, group);
        return encoder.valid;
      });
    }
  }

  LOWBIT_DEVICE int64_t first_bad_row(int64_t top, int64_t group) const {
    for (int64_t row = top; row < top + p.out.group_rows && p.out.group_rows > 1; ++row) {
      if (!is_finite(p.x.get(row, group))) return row;
    }
    return top;
  }
};

Schedule schedule(const QuantizeProblem& p) {
  return {.run = {1, nanoseconds_to_move(4 * element_count(p.x))},
          .workspace_bytes = needs_tensor_peak(p.out, p.options) ? int64_t{sizeof(Atomic)} : 0};
}

const char* run(const QuantizeProblem& p, const Launch& launch) {
  Queue queue(launch);
  enqueue_quantize(queue, p, launch.faults);
  return queue.failure();
}

}  // namespace

void enqueue_quantize(Queue& queue, const QuantizeProblem& p, FaultRecord* faults) {
  const Matrix& out = p.out;
  Atomic* peak = nullptr;
  if (needs_tensor_peak(out, p.options)) {
    peak = reinterpret_cast<Atomic*>(queue.launch().workspace);
    queue.fill(peak, 0xFF, sizeof *peak).run(FindPeak{{}, p.x, peak}, p.x.rows);
  }
  if (peak != nullptr || p.options.tensor_scale > 0) queue.run(StoreTensorScale{{}, p, peak}, 1);
  if (enqueue_tuned_quantize(queue, p, faults)) return;
  if (const Cut cut = cut_for(out); cut.rows > 0) {
    queue.run(QuantizeAnySteps{{}, p, cut, faults},
              ceil_div(out.rows, cut.rows) * cut.blocks_in_row);
  } else if (out.groups > 0) {
    const int64_t cell_groups =
        packing_cols(out.format) / std::gcd(packing_cols(out.format), out.group_cols);
    const int64_t blocks = ceil_div(band_count(out) * ceil_div(out.groups, cell_groups), kThreads);
    queue.run(ClearRows{{}, out.data}, out.rows);
    if (out.format.fit == Fit::kBlockSearch) {
      queue.run(QuantizeCells<true>{{}, p, peak, cell_groups, faults}, blocks);
    } else {
      queue.run(QuantizeCells<false>{{}, p, peak, cell_groups, faults}, blocks);
    }
  }
}

const char* why_not_quantize(const QuantizeProblem& p) {
  return p.options.searches && p.out.format.fit != Fit::kBlockSearch
             ? "search=mse runs only on a CPU"
             : nullptr;
}

Kernel<QuantizeProblem> quantize_kernel(const char* name) {
  return {.name = name, .why_not = why_not_quantize, .schedule = schedule, .launch = run};
}

}  // namespace lowbit::gpu
