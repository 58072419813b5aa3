// Bags of any number of tables, in a launch for each kind of table.
//
// A thread has one step of one bag's output, and neighbouring threads have neighbouring steps, so
// they read a row together. It has up to four rows in flight.
//
// A long bag is dealt into four shares, whose sums are added in order. Where most bags are long, a
// team of four threads, one from each quarter of the block, has a share each. Otherwise one thread
// takes them in turn, so a bag has the same bits whatever else is in the call.
#include "kernels/gpu/common/records.h"
#include "kernels/gpu/common/step_writer.h"
#include "kernels/gpu/embedding/lookup.h"
#include "kernels/gpu/readers/readers.h"

namespace lowbit::gpu {
namespace {

constexpr int kLongBagTeam = 4;
constexpr int64_t kLongBag = 48;

// Biases are summed apart from the codes, and the two sums largely cancel. Joining them after this
// many turns keeps both, and so their rounding, small.
constexpr int kTurnsBetweenJoins = 4;

struct BagArguments : PlainBlocks {
  DeviceLookup lookup;
  Pooling pooling;
  Dense weights;
  Dense out;
  int team;
};

// A team's counts add up to the rows that its bag pools. Each lies in the spare words of a thread's
// share, since only a row that is left out changes it, and registers are short.
LOWBIT_DEVICE int64_t count_in(const SharedStep& share) {
  return load_aligned<int64_t>(share.bits + SharedStep::kSpare);
}

LOWBIT_DEVICE void set_count(SharedStep& share, int64_t count) {
  store_aligned(share.bits + SharedStep::kSpare, count);
}

// One thread's share of a bag.
struct Pool {
  Values values;
  float bias;

  // nvcc leaves a range-for rolled here, and then keeps the whole pool in local memory.
  LOWBIT_DEVICE void join_bias() {
    LOWBIT_UNROLL
    for (int col = 0; col < kCols; ++col) values[col] += bias;
    bias = 0;
  }

  template <class Step>
  LOWBIT_DEVICE void add(const Step& step, float weight) {
    LOWBIT_UNROLL
    for (int col = 0; col < kCols; ++col) {
      values[col] = fused(step.summand(col), step.scale(col) * weight, values[col]);
      if constexpr (Step::kHasBias && Step::kGroups > 1)
        values[col] += step.bias(Step::group_of(col)) * weight;
    }
    if constexpr (Step::kHasBias && Step::kGroups == 1) bias = fused(step.bias(0), weight, bias);
  }

  template <class ValueAt>
  LOWBIT_DEVICE void keep_greater(ValueAt value_at) {
    LOWBIT_UNROLL
    for (int col = 0; col < kCols; ++col) values[col] = max_or_nan(values[col], value_at(col));
  }

  LOWBIT_DEVICE void clear(Pooling pooling) {
    LOWBIT_UNROLL
    for (float& value : values) value = pooling == Pooling::kMax ? -kInfinity : 0;
    bias = 0;
  }

  LOWBIT_DEVICE void merge(const SharedStep& share, Pooling pooling) {
    Values others;
    share.get(others);
    LOWBIT_UNROLL
    for (int col = 0; col < kCols; ++col) {
      float& value = values[col];
      value = pooling == Pooling::kMax ? max_or_nan(value, others[col]) : value + others[col];
    }
  }
};

union BagMemory {
  SharedStep shares[kThreads];
  StepWriter<DType::kF32>::Memory f32;
  StepWriter<DType::kF16>::Memory halves;  // bf16 too
};

template <StepReader Reader>
struct Bags : BagArguments {
  static constexpr int kRows = Reader::kRowsInFlight;
  static constexpr int kResidentBlocks = resident_blocks_with<Reader>();

  LOWBIT_DEVICE void operator()(int64_t block) const {
    LOWBIT_SHARED BagMemory memory;
    lookup.check_offset(thread_of(block));
    const DeviceBinding& feature = lookup.share_feature(block);
    if constexpr (Reader::Step::kHasLevels) share_levels(feature.table.matrix.format);
    const int64_t cols = feature.table.matrix.cols;
    const int teams = team == 1 ? kThreads : kThreads / kLongBagTeam;
    const int member = team == 1 ? 0 : thread_index() / (kThreads / kLongBagTeam);
    const auto [sample, step] = divide(
        (block - feature.first_block) * teams + (thread_index() & (teams - 1)), steps_in(cols));
    const bool has_bag = sample < lookup.lookup.batch;

    const int64_t bag = feature.first_bag + sample;
    const int64_t first = has_bag ? lookup.start(bag) : 0;
    const int64_t end = has_bag ? lookup.start(bag + 1) : 0;
    const int shares = end - first < kLongBag ? 1 : kLongBagTeam;

    Pool pool;
    pool.clear(pooling);
    SharedStep& own = memory.shares[thread_index()];
    set_count(own, member == 0 && first < end ? end - first : 0);  // bad offsets may decrease
    LOWBIT_NO_UNROLL
    for (int share = member; share < shares; share += team) {
      pool.clear(pooling);
      pool_share(feature, first + share * kRows, end, shares * kRows, int(step), pool, own);
      if (share != member) pool.merge(own, pooling);  // with this thread's earlier shares
      if (shares > 1) own.put(pool.values);
    }
    int64_t count = count_in(own);
    if (team > 1) gather_shares(memory.shares, member == 0 ? shares : 0, pool, count);
    barrier();  // the writer has the same memory

    const bool writes = has_bag && member == 0;
    const Target target = {out.at(writes ? sample : 0, feature.out_col + step * kCols),
                           cols_in_step(cols, step), writes ? 1 : 0};
    write(memory, pool, count, target, is_in_packets(out, feature.out_col, feature.out_col + cols));
  }

  LOWBIT_DEVICE void pool_share(const DeviceBinding& feature, int64_t place, int64_t end,
                                int stride, int step, Pool& pool, SharedStep& own) const {
    LOWBIT_NO_UNROLL
    while (place < end) {
      LOWBIT_NO_UNROLL
      for (int turn = 0; turn < kTurnsBetweenJoins && place < end; ++turn, place += stride) {
        pool_rows(feature, place, end, step, pool, own);
      }
      if constexpr (Reader::Step::kHasBias) pool.join_bias();
    }
  }

  LOWBIT_DEVICE void pool_rows(const DeviceBinding& feature, int64_t place, int64_t end, int step,
                               Pool& pool, SharedStep& own) const {
    int64_t rows[kRows];
    uint32_t absent = 0;
    if (!lookup.read_plain_rows(feature, place, end, rows)) {
      lookup.read_any_rows(feature, place, end, /*counts=*/step == 0, rows);
      LOWBIT_UNROLL
      for (int i = 0; i < kRows; ++i) {
        if (rows[i] == kLeftOut && place + i < end) set_count(own, count_in(own) - 1);
        if (rows[i] == kPrunedRow && pooling == Pooling::kMax)
          pool.keep_greater([](int) { return 0.0F; });
      }
      absent = stand_in_for_absent(rows);
    }
    float factors[kRows];
    read_weights(place, end, factors);
    typename Reader::Step steps[kRows];
    Reader::read(feature.table, step, rows, steps);
    if (pooling == Pooling::kMax) {
      LOWBIT_NO_UNROLL
      for (int i = 0; i < kRows; ++i) {
        // Indexing by i would put the steps in local memory. So would shifting them, for Clang.
        auto chosen = steps[0];
        LOWBIT_UNROLL
        for (int j = 1; j < kRows; ++j) {
          if (j == i) chosen = steps[j];
        }
        if ((absent >> i & 1) == 0) pool.keep_greater([&](int col) { return chosen.value(col); });
      }
      return;
    }
    // Most turns have every row, and so one branch. With all its bytes 0, any step adds zeros.
    LOWBIT_NO_UNROLL
    for (; absent != 0; absent &= absent - 1) {
      LOWBIT_UNROLL
      for (int i = 0; i < kRows; ++i) {
        if ((absent & -absent) != 1U << i) continue;
        steps[i] = {};
        factors[i] = 0;
      }
    }
    LOWBIT_UNROLL
    for (int i = 0; i < kRows; ++i) pool.add(steps[i], factors[i]);
  }

  LOWBIT_DEVICE void read_weights(int64_t place, int64_t end, float (&factors)[kRows]) const {
    LOWBIT_UNROLL
    for (float& factor : factors) factor = 1;
    if (!weights.present()) return;
    if (weights.dtype == DType::kF32 && is_aligned(weights.data, 4) && place + kRows <= end) {
      LOWBIT_UNROLL
      for (int i = 0; i < kRows; ++i)
        factors[i] = load_input<float>(weights.data + 4 * (place + i));
      return;
    }
    LOWBIT_NO_UNROLL
    for (int64_t at = place; at < place + kRows; ++at) {
      shift_in(factors, at < end ? weights.get(0, at) : 0);
    }
  }

  // Adds the rest of a team's first `used` shares to the first.
  LOWBIT_DEVICE void gather_shares(const SharedStep (&shares)[kThreads], int used, Pool& pool,
                                   int64_t& count) const {
    barrier();
    LOWBIT_NO_UNROLL
    for (int other = 1; other < used; ++other) {
      const SharedStep& share = shares[thread_index() + other * kThreads / kLongBagTeam];
      pool.merge(share, pooling);
      count += count_in(share);
    }
  }

  LOWBIT_DEVICE void write(BagMemory& memory, Pool& pool, int64_t count, const Target& target,
                           bool in_packets) const {
    float(&values)[kCols] = pool.values;
    if (count == 0 || pooling == Pooling::kMean) {
      const float share = 1 / float(max<int64_t>(count, 1));
      LOWBIT_UNROLL
      for (float& value : values) value = count == 0 ? 0 : value * share;
    }
    if (out.dtype == DType::kF32) {
      StepWriter<DType::kF32> writer(memory.f32, target, 0, in_packets);
      writer.stage([&](int i) { return bits_of(values[i]); });
      return writer.write();
    }
    StepWriter<DType::kF16> writer(memory.halves, target, 0, in_packets);
    if (out.dtype == DType::kF16) {
      writer.stage(
          [&](int i) { return round_pair<DType::kF16>(values[2 * i], values[2 * i + 1]); });
    } else {
      writer.stage(
          [&](int i) { return round_pair<DType::kBF16>(values[2 * i], values[2 * i + 1]); });
    }
    writer.write();
  }
};

Schedule schedule(const EmbeddingBagProblem& p) {
  return {.run = {1, nanoseconds_to_move(p.values_touched())},
          .workspace_bytes = feature_workspace_bytes(p.lookup)};
}

const char* run(const EmbeddingBagProblem& p, const Launch& launch) {
  const Lookup& lookup = p.lookup;
  const bool are_long = lookup.indices.cols / kLongBag >= lookup.feature_count * lookup.batch;
  const int team = are_long ? kLongBagTeam : 1;
  Queue queue(launch);
  LookupLaunches each(queue, lookup, LookupLaunches::kOneForEachReader, lookup.batch,
                      kThreads / team);
  while (each.next()) {
    const BagArguments arguments = {{}, each.features(), p.pooling, p.weights, p.out, team};
    run_with_reader<Bags>(queue, each.reader(), arguments, each.blocks());
  }
  return queue.failure();
}

}  // namespace

Kernel<EmbeddingBagProblem> embedding_bag_kernel(const char* name) {
  return {.name = name,
          .why_not = [](const EmbeddingBagProblem& p) { return why_not_lookup(p.lookup); },
          .schedule = schedule,
          .launch = run};
}

}  // namespace lowbit::gpu
