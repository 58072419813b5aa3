// The operations that move rows without decoding them: packed lookup and update. A team of
// threads has a row.
#include "kernels/formats/rows.h"

#include "kernels/gpu/codecs/quantize.h"
#include "kernels/gpu/codecs/slab_copies.h"
#include "kernels/gpu/common/records.h"
#include "kernels/gpu/embedding/lookup.h"

namespace lowbit::gpu {
namespace {

constexpr int kTeam = 8;

int64_t blocks_for(int64_t rows) { return ceil_div(rows * kTeam, kThreads); }

LOWBIT_DEVICE int member() { return thread_index() % kTeam; }

LOWBIT_DEVICE void copy_together(const Matrix& from, int64_t from_row, const Matrix& to,
                                 int64_t to_row) {
  copy_untiled_row(from, from_row, to, to_row, member() == 0,
                   [](uint8_t* target, const uint8_t* source, int64_t bytes) {
                     copy_bytes(target, source, bytes, member(), kTeam);
                   });
}

struct PackedEmbedding : PlainBlocks {
  DeviceLookup lookup;
  Matrix out;

  LOWBIT_DEVICE void operator()(int64_t block) const {
    lookup.check_offset(thread_of(block));
    if (thread_of(block) == 0) copy_tensor_scale(lookup.feature(0).table.matrix, out);
    const int64_t place = thread_of(block) / kTeam;
    if (place >= out.rows) return;
    const DeviceBinding& feature = lookup.feature_of_place(place);
    const int64_t row = lookup.row_at(feature, place, member() == 0);
    const Matrix& table = feature.table.matrix;
    if (row >= 0 && !is_in_slabs(table)) copy_together(table, row, out, place);
    if (row >= 0 && is_in_slabs(table) && member() == 0) copy_from_slabs(table, row, out, place);
    if (row < 0 && member() == 0) clear_row(out, place);
  }
};

Schedule schedule_packed(const PackedEmbeddingProblem& p) {
  return {.run = {1, nanoseconds_to_move(2 * double(total_bytes(p.out)))},
          .workspace_bytes = feature_workspace_bytes(p.lookup)};
}

const char* packed_embedding(const PackedEmbeddingProblem& p, const Launch& launch) {
  Queue queue(launch);
  LookupLaunches only(queue, p.lookup, LookupLaunches::kOneForAll, 0, 1);
  only.next();
  queue.run(PackedEmbedding{{}, only.features(), p.out},
            max(only.blocks(), blocks_for(max(p.out.rows, p.out.outer.rows))));
  return queue.failure();
}

// An update's workspace. The new rows are quantized into it, and reach the table only if its own
// fault record stays clear. Of repeats the last wins: a hash table, by row, keeps that place.
struct Staging {
  static constexpr Atomic kEmpty = ~Atomic{0};

  Dense rows;
  FaultRecord* faults;
  Atomic* latest;  // places counted from the end, so that the least is the last
  int64_t slots;
  Matrix staged;

  Staging(const UpdateProblem& p, uint8_t* workspace)
      : rows(p.rows),
        faults(reinterpret_cast<FaultRecord*>(workspace)),
        latest(reinterpret_cast<Atomic*>(faults + 1)),
        slots(2 * p.rows.cols),
        staged(placed_at(p.staged.out, workspace + header_bytes(p))) {}

  static int64_t header_bytes(const UpdateProblem& p) {
    return int64_t(sizeof(FaultRecord) + 2 * p.rows.cols * sizeof(Atomic));
  }

  LOWBIT_DEVICE Atomic from_end(int64_t place) const { return rows.cols - 1 - place; }

  // The slot of a place's row, which it claims if it is the first.
  LOWBIT_DEVICE Atomic* slot_of(int64_t place) const {
    const int64_t row = rows.integer(place);
    for (auto slot = int64_t((uint64_t(row) * 0x9E3779B97F4A7C15U >> 16) % slots);;
         slot = (slot + 1) % slots) {
      const Atomic holder = atomic_swap_if(latest + slot, kEmpty, from_end(place));
      if (holder == kEmpty || rows.integer(int64_t(from_end(int64_t(holder)))) == row) {
        return latest + slot;
      }
    }
  }
};

struct ClaimRows : PlainBlocks {
  Staging staging;
  int64_t table_rows;

  LOWBIT_DEVICE void operator()(int64_t block) const {
    const int64_t place = thread_of(block);
    if (place >= staging.rows.cols) return;
    const int64_t row = staging.rows.integer(place);
    if (row < 0 || row >= table_rows) report(staging.faults, FaultKind::kUpdatedRow, place, row);
    atomic_min(staging.slot_of(place), staging.from_end(place));
  }
};

struct ReplaceRows : PlainBlocks {
  Staging staging;
  Matrix table;
  FaultRecord* faults;

  LOWBIT_DEVICE void operator()(int64_t block) const {
    if (thread_of(block) == 0) report(faults, *staging.faults);
    const int64_t place = thread_of(block) / kTeam;
    if (place >= staging.rows.cols || staging.faults->key != FaultRecord::kClear) return;
    if (*staging.slot_of(place) != staging.from_end(place)) return;
    copy_together(staging.staged, place, table, staging.rows.integer(place));
  }
};

Schedule schedule_update(const UpdateProblem& p) {
  return {.run = {1, nanoseconds_to_move(4 * element_count(p.staged.x))},
          .workspace_bytes = Staging::header_bytes(p) + total_bytes(p.staged.out)};
}

const char* update(const UpdateProblem& p, const Launch& launch) {
  const Staging staging(p, launch.workspace);
  Queue queue(launch);
  queue.fill(launch.workspace, 0xFF, Staging::header_bytes(p));
  enqueue_quantize(queue, {p.staged.x, staging.staged, p.staged.options}, staging.faults);
  return queue.run(ClaimRows{{}, staging, p.table.rows}, ceil_div(p.rows.cols, kThreads))
      .run(ReplaceRows{{}, staging, p.table, launch.faults}, blocks_for(p.rows.cols))
      .failure();
}

}  // namespace

Kernel<PackedEmbeddingProblem> packed_embedding_kernel(const char* name) {
  return {.name = name, .schedule = schedule_packed, .launch = packed_embedding};
}

Kernel<UpdateProblem> update_kernel(const char* name) {
  return {.name = name,
          .why_not = [](const UpdateProblem& p) { return why_not_quantize(p.staged); },
          .schedule = schedule_update,
          .launch = update};
}

}  // namespace lowbit::gpu
