// Quantize, with the scalar codecs' own fit() and encode().
//
// Where groups are whole strips, x is read once: a thread has a strip, and a block whole groups and
// whole packing units. A row that is one group and longer than a block is read twice. Row padding
// comes from the zeros that a short strip is loaded with. Other shapes get a thread for each group.
#include <numeric>

#include "kernels/codec/quantize_group.h"
#include "kernels/gpu/kernels.h"
#include "kernels/gpu/strip_codec.h"

namespace lowbit::gpu {
namespace {

// The columns whose codes may share a byte.
int64_t packing_cols(const Matrix& out) {
  return out.layout == Layout::kTorchao ? 128 : out.layout == Layout::kMx4 ? 2 : 8;
}

// A block has `rows` rows, and `strips` strips of each at a time.
struct Cut {
  int rows;
  int strips;
  int group_strips;  // in a block
  int64_t blocks_in_row;
  int64_t rounds;
};

// With no rows if the groups are not whole strips, or do not fit.
Cut cut_for(const Matrix& out) {
  if (!has_whole_steps(out) || out.format.groups_along_columns || uses_mean_magnitude(out.format) ||
      out.groups == 0) {
    return {};
  }
  const int64_t group = strips_in(out.group_cols);
  // mx4 stores whole groups.
  if (out.layout == Layout::kMx4 && (out.group_cols % kStripCols != 0 || group > kThreads))
    return {};
  const int64_t in_row = out.layout == Layout::kMx4 ? out.groups * group : strips_in(out.cols);
  if (in_row <= kThreads)
    return {int(kThreads / in_row), int(in_row), int(min(group, in_row)), 1, 1};
  if (out.groups == 1) return {1, kThreads, kThreads, 1, ceil_div(in_row, kThreads)};
  const int64_t unit = std::lcm(group, ceil_div(packing_cols(out), kStripCols));
  if (unit > kThreads) return {};
  const auto strips = int(kThreads / unit * unit);
  return {1, strips, int(group), ceil_div(in_row, strips), 1};
}

struct QuantizeStrips : PlainBlocks {
  QuantizeProblem p;
  Cut cut;
  FaultRecord* faults;

  struct Memory {
    Strips strips;
    union {
      float extremes[kThreads][3];  // low, high, and whether there was a NaN
      Encoder encoders[kThreads];
    };
    uint32_t codes[kThreads][kStripCols / 4 + 1];
  };

  // This thread's strip in one round.
  struct Strip {
    int64_t row;
    int64_t col;
    int count;
    bool exists;  // even if it is all padding
  };

  LOWBIT_DEVICE void operator()(int64_t block) const {
    LOWBIT_SHARED Memory memory;
    const int thread = thread_index();
    const int in_group = thread % cut.strips % cut.group_strips;
    GroupStats stats;
    for (int64_t round = 0; round < cut.rounds; ++round) {
      const Strip strip = load(memory, block, round);
      stats = merged(stats, stats_of_group(memory, strip, in_group));
    }
    const Strip first = strip_at(block, 0);
    barrier();
    if (in_group == 0 && first.exists) memory.encoders[thread] = fit(first, stats);
    barrier();
    for (int64_t round = 0; round < cut.rounds; ++round) {
      const Strip strip = cut.rounds > 1 ? load(memory, block, round) : first;
      if (strip.exists) encode(memory, strip, memory.encoders[thread - in_group]);
      barrier();
      if (strip.exists) pack(memory, strip);
    }
  }

  LOWBIT_DEVICE Strip strip_at(int64_t block, int64_t round) const {
    const int row_in_block = thread_index() / cut.strips;
    const int64_t row = block / cut.blocks_in_row * cut.rows + row_in_block;
    const int64_t first = (block % cut.blocks_in_row + round) * cut.strips;
    const int64_t col = (first + thread_index() % cut.strips) * kStripCols;
    const int64_t stored =
        p.out.layout == Layout::kMx4 ? p.out.groups * p.out.group_cols : p.out.cols;
    const bool exists = row_in_block < cut.rows && row < p.out.rows && (col == 0 || col < stored);
    return {row, col, exists ? int(clamp<int64_t>(p.out.cols - col, 0, kStripCols)) : 0, exists};
  }

  LOWBIT_DEVICE Strip load(Memory& memory, int64_t block, int64_t round) const {
    const Strip strip = strip_at(block, round);
    memory.strips.load(
        p.x.dtype, strip.count > 0 ? place_in(p.x, strip.row, strip.col, strip.count) : Place{});
    return strip;
  }

  // Of equal values, the first's stay.
  LOWBIT_DEVICE static GroupStats merged(const GroupStats& first, const GroupStats& second) {
    return {min(second.low, first.low), max(second.high, first.high),
            first.has_nan || second.has_nan};
  }

  // Only the group's first thread gets all of it.
  LOWBIT_DEVICE GroupStats stats_of_group(Memory& memory, const Strip& strip, int in_group) const {
    const int thread = thread_index();
    GroupStats stats;
    LOWBIT_UNROLL
    for (int first = 0; first < kStripCols; first += 4) {
      float four[4];
      memory.strips.slots[thread].get(first, four);
      for (int i = 0; i < 4; ++i) {
        if (first + i < strip.count) stats.add(four[i]);
      }
    }
    const int size = min(cut.group_strips, cut.strips - (thread % cut.strips - in_group));
    for (int reach = 1; reach < cut.group_strips; reach *= 2) {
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
        stats = merged(stats, {other[0], other[1], other[2] != 0});
      }
    }
    return stats;
  }

  LOWBIT_DEVICE Encoder fit(const Strip& strip, const GroupStats& stats) const {
    const Encoder encoder = with_public_codec(p.out.format, [&](auto tag) {
      const typename decltype(tag)::Type codec(p.out, strip.row);
      if (strip.col == 0 && p.out.layout == Layout::kFbgemm) codec.clear_padding();
      return codec.fit(group_at(p.out, strip.col), p.out.cols > 0 ? stats : GroupStats{0, 0},
                       p.options);
    });
    if (!encoder.valid) report(faults, FaultKind::kUnrepresentable, strip.row, 0);
    return encoder;
  }

  LOWBIT_DEVICE void encode(Memory& memory, const Strip& strip, const Encoder encoder) const {
    with_public_codec(p.out.format, [&](auto tag) {
      const typename decltype(tag)::Type codec(p.out, strip.row);
      LOWBIT_NO_UNROLL
      for (int first = 0; first < kStripCols; first += 4) {
        float four[4];
        memory.strips.slots[thread_index()].get(first, four);
        uint32_t quad = 0;
        for (int i = 0; i < 4; ++i) {
          if (first + i < strip.count) quad |= uint32_t{codec.encode(four[i], encoder)} << 8 * i;
        }
        memory.codes[thread_index()][first / 4] = quad;
      }
    });
  }

  // The strip's share of the row's bytes is made in its slot, which has served its purpose.
  LOWBIT_DEVICE void pack(Memory& memory, const Strip& strip) const {
    auto* bytes = reinterpret_cast<uint8_t*>(memory.strips.slots[thread_index()].bits);
    if (p.out.layout == Layout::kTorchao) {
      pack_torchao(memory, strip, bytes);
    } else {
      pack_stream(memory.codes[thread_index()], bytes);
    }
    const int count = p.out.layout == Layout::kMx4 ? kStripCols : strip.count;
    copy_bytes(strip_bytes(p.out, strip.row, strip.col), bytes,
               stream_bytes(count, p.out.format.bits));
  }

  LOWBIT_DEVICE void pack_stream(const uint32_t* quads, uint8_t* bytes) const {
    const int bits = p.out.format.bits;
    const int first = has_swapped_nibbles(p.out) ? 8 : 0;
    uint64_t pending = 0;
    int filled = 0;
    LOWBIT_UNROLL
    for (int quad = 0; quad < kStripCols / 4; ++quad) {
      const uint32_t pairs =
          (quads[quad] >> first & 0x00FF00FFU) | (quads[quad] >> (8 - first) & 0x00FF00FFU) << bits;
      pending |= uint64_t{(pairs & 0xFFFFU) | pairs >> 16 << 2 * bits} << filled;
      filled += 4 * bits;
      if (filled < 32) continue;
      store_aligned(bytes, uint32_t(pending));
      bytes += 4;
      pending >>= 32;
      filled -= 32;
    }
  }

  // Its bytes draw on the codes of the other strips of its block of columns.
  LOWBIT_DEVICE void pack_torchao(const Memory& memory, const Strip& strip, uint8_t* bytes) const {
    const int bits = p.out.format.bits;
    const int block = torchao_block(p.out.cols, strip.col);
    const TorchaoUnit unit = torchao_unit(bits, block);
    const int strip_in_block = int(strip.col) % block / kStripCols;
    const int unit_bytes = unit.value_runs * unit.lanes / 8 * bits;
    const int width = min(unit.lanes, 4);
    for (int at = 0; at < 4 * bits; at += width) {
      const int byte = strip_in_block * 4 * bits + at;
      const int first = byte / unit_bytes * unit.value_runs * unit.lanes + byte % unit.lanes;
      const int run = byte % unit_bytes / unit.lanes;
      uint32_t word = 0;
      for (int i = 0, position = 0; position < 8 * (run + 1); ++i) {
        const TorchaoField field = unit.field(i);
        if (position / 8 == run) {
          const int col = first + field.value_run * unit.lanes;
          const uint32_t* quads = memory.codes[thread_index() - strip_in_block + col / kStripCols];
          const uint32_t codes = quads[col % kStripCols / 4] >> col % 4 * 8;
          word |= (codes >> field.from & ((1U << field.width) - 1) * kEachByte) << position % 8;
        }
        position += field.width;
      }
      word ^= TorchaoCodec::flipped_bits(bits) * kEachByte;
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

// A thread has a cell: the fewest groups of a band whose codes share no byte with others'.
struct QuantizeCells : PlainBlocks {
  QuantizeProblem p;
  int64_t cell_groups;
  FaultRecord* faults;

  LOWBIT_DEVICE void operator()(int64_t block) const {
    const int64_t cells = ceil_div(p.out.groups, cell_groups);
    const int64_t top = thread_of(block) / cells * p.out.group_rows;
    const int64_t first = thread_of(block) % cells * cell_groups;
    if (top >= p.out.rows) return;
    for (int64_t group = first; group < min(first + cell_groups, p.out.groups); ++group) {
      const bool fits = with_public_codec(p.out.format, [&](auto tag) {
        return quantize_group<typename decltype(tag)::Type>(p.x, p.out, p.options, top, group);
      });
      if (!fits) report(faults, FaultKind::kUnrepresentable, first_bad_row(top, group), 0);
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
  return {{1, nanoseconds_to_move(4 * element_count(p.x))}};
}

const char* run(const QuantizeProblem& p, const Launch& launch) {
  Queue queue(launch);
  enqueue_quantize(queue, p, launch.gpu.faults);
  return queue.failure();
}

}  // namespace

void enqueue_quantize(Queue& queue, const QuantizeProblem& p, FaultRecord* faults) {
  const Matrix& out = p.out;
  if (const Cut cut = cut_for(out); cut.rows > 0) {
    queue.run(QuantizeStrips{{}, p, cut, faults}, ceil_div(out.rows, cut.rows) * cut.blocks_in_row);
  } else if (out.groups > 0) {
    const int64_t cell_groups = packing_cols(out) / std::gcd(packing_cols(out), out.group_cols);
    const int64_t cells = out.rows / out.group_rows * ceil_div(out.groups, cell_groups);
    queue.run(ClearRows{{}, out.data}, out.rows)
        .run(QuantizeCells{{}, p, cell_groups, faults}, ceil_div(cells, kThreads));
  }
}

constinit Kernel<QuantizeProblem> kQuantize = {
    .name = "quantize." LOWBIT_GPU_NAME, .schedule = schedule, .launch = run};

}  // namespace lowbit::gpu
