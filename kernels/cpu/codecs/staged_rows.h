// Rows unpacked into L1, several at a time, to be summed or written out.
#pragma once

#include "kernels/cpu/simd/simd.h"
#include "kernels/formats/codecs/codec.h"

namespace lowbit::LOWBIT_ISA {

// What an element is, and what a value is in its group's parameters.
enum class StagedElements {
  kBytesLessZero,  // (unsigned byte - offset) * scale
  kBytesPlusBias,  // unsigned byte * scale + offset
  kSignedBytes,    // signed byte * scale
  kHalves,         // f16 * offset * scale, where the offset is a power of two
};

// What a codec is asked to unpack: at most kChunk columns, from a multiple of kChunk.
struct RowsToStage {
  const Matrix* table;
  int64_t col;
  int64_t cols;
  const int64_t* rows;   // kStagedRowsAhead more follow, whose codes are only prefetched
  const float* weights;  // for each row, or null
  int64_t count;
};

constexpr int64_t kStagedRowsAhead = 32;

// For rows that far ahead. An Intel core can wait for more lines in L2 than in L1.
using FarPrefetcher = RowPrefetcher<kLanes == 16 ? Cache::kL2 : Cache::kL1>;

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
  bool is_exact = true;  // the formula of its elements gives the decoder's bits
};

// The groups that some columns touch.
struct GroupRange {
  int64_t first;
  int64_t count;

  LOWBIT_INLINE GroupRange(const Matrix& table, int64_t col, int64_t cols)
      : first(group_at(table, col)), count(group_at(table, col + cols - 1) - first + 1) {}
};

// The two halves of every stager. Each has a short loop, over copies that the stores cannot be
// taken to change, so that what is the same for every row is done once.

// params_of(codec, group, weight) gives a group's parameters.
template <class Codec, class ParamsOf>
LOWBIT_INLINE void stage_params(const RowsToStage& given, Params* params, ParamsOf params_of) {
  const RowsToStage own = given;
  const Matrix table = *own.table;
  const GroupRange groups(table, own.col, own.cols);
#pragma GCC unroll 1
  for (int64_t i = 0; i < own.count; ++i) {
    const Codec codec(table, own.rows[i]);
    const float weight = own.weights != nullptr ? own.weights[i] : 1;
    *params++ = params_of(codec, groups.first, weight);
#pragma GCC unroll 1
    for (int64_t g = 1; g < groups.count; ++g)
      *params++ = params_of(codec, groups.first + g, weight);
  }
}

// unpack(codec, to) writes a row's elements. `bits` is the format's, as a constant.
template <class Codec, class Unpack>
LOWBIT_INLINE void stage_elements(const RowsToStage& given, const StagedRows& staged, int bits,
                                  Unpack unpack) {
  const RowsToStage own = given;
  const StagedRows to = staged;
  Matrix table = *own.table;
  table.format.bits = bits;
  const FarPrefetcher prefetcher(table);
#pragma GCC unroll 1
  for (int64_t i = 0; i < own.count; ++i) {
    prefetcher.fetch_data(own.rows[i + kStagedRowsAhead] * table.data.stride);
    unpack(Codec(table, own.rows[i]), to.elements + i * to.stride);
  }
}

}  // namespace lowbit::LOWBIT_ISA
