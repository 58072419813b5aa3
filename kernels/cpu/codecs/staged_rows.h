// Rows unpacked for summing.
#pragma once

#include "kernels/cpu/simd/simd.h"
#include "kernels/formats/codecs/codec.h"

namespace lowbit::LOWBIT_ISA {

// What an element is, and what a value is in its group's parameters.
enum class StagedElements {
  kBytesLessZero,  // (unsigned byte - offset) * scale
  kBytesPlusBias,  // unsigned byte * scale + offset
  kSignedBytes,    // signed byte * scale
  kHalves,         // f16 * scale
};

// What a codec is asked to unpack: at most kChunk columns, from a multiple of kChunk.
struct RowsToStage {
  const Matrix* table;
  int64_t col;
  int64_t cols;
  const int64_t* rows;   // kStagedRowsAhead more follow, which are only prefetched
  const float* weights;  // for each row, or null
  int64_t count;
};

constexpr int64_t kStagedRowsAhead = 24;

// Each group is whole steps of 32 columns, or the row.
struct StagedRows {
  uint8_t* elements;  // a row every `stride` bytes; kSlack more may be written
  int64_t stride;
  Params* params;  // with the weight in them; for each row, of each group that the columns touch
};

struct RowStager {
  // Null if the format has none.
  void (*stage)(const RowsToStage& rows, const StagedRows& staged) = nullptr;
  StagedElements elements = StagedElements::kBytesLessZero;
};

// The groups that some columns touch.
struct GroupRange {
  int64_t first;
  int64_t count;

  LOWBIT_INLINE GroupRange(const Matrix& table, int64_t col, int64_t cols)
      : first(group_at(table, col)), count(group_at(table, col + cols - 1) - first + 1) {}
};

// The loop that every stager has. unpack(codec, to) writes a row's elements, and
// params_of(codec, group, weight) gives a group's parameters.
template <class Codec, class Unpack, class ParamsOf>
LOWBIT_INLINE void stage_with(const RowsToStage& given, const StagedRows& staged, Unpack unpack,
                              ParamsOf params_of) {
  const RowsToStage own = given;  // copies, which the stores of bytes cannot be taken to change
  const StagedRows to = staged;
  const Matrix& table = *own.table;
  const RowPrefetcher prefetcher(table);
  const GroupRange groups(table, own.col, own.cols);
  Params* params = to.params;
  for (int64_t i = 0; i < own.count; ++i) {
    prefetcher.fetch(own.rows[i + kStagedRowsAhead]);
    const Codec codec(table, own.rows[i]);
    const float weight = own.weights != nullptr ? own.weights[i] : 1;
    *params++ = params_of(codec, groups.first, weight);
#pragma GCC unroll 1
    for (int64_t g = 1; g < groups.count; ++g)
      *params++ = params_of(codec, groups.first + g, weight);
    unpack(codec, to.elements + i * to.stride);
  }
}

}  // namespace lowbit::LOWBIT_ISA
