// Rows unpacked for summing, with  value = element * scale + bias  in each 32 columns.
#pragma once

#include "kernels/cpu/simd/simd.h"
#include "kernels/formats/codecs/codec.h"

namespace lowbit::LOWBIT_ISA {

enum class StagedElements { kUnsignedBytes, kSignedBytes, kHalves };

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
  float* scales;  // times their weights; for each row, one for each group that the columns touch
  float* biases;  // for each of those groups, the rows' weighted sum
};

struct RowStager {
  // Null if the format has none.
  void (*stage)(const RowsToStage& rows, const StagedRows& staged) = nullptr;
  StagedElements elements = StagedElements::kUnsignedBytes;
};

// The groups that some columns touch.
struct GroupRange {
  int64_t first;
  int64_t count;

  LOWBIT_INLINE GroupRange(const Matrix& table, int64_t col, int64_t cols)
      : first(group_at(table, col)), count(group_at(table, col + cols - 1) - first + 1) {}
};

// The loop that every stager has. unpack(codec, to) writes a row's elements, and
// scale_and_bias(codec, group) gives what they are multiplied by and what is added.
template <class Codec, class Unpack, class ScaleAndBias>
LOWBIT_INLINE void stage_with(const RowsToStage& given, const StagedRows& staged, Unpack unpack,
                              ScaleAndBias scale_and_bias) {
  const RowsToStage own = given;  // copies, which the stores of bytes cannot be taken to change
  const StagedRows to = staged;
  const Matrix& table = *own.table;
  const RowPrefetcher prefetcher(table);
  const GroupRange groups(table, own.col, own.cols);
  float first_bias = 0;
  for (int64_t g = 1; g < groups.count; ++g) to.biases[g] = 0;
  float* scales = to.scales;
  for (int64_t i = 0; i < own.count; ++i) {
    prefetcher.fetch(own.rows[i + kStagedRowsAhead]);
    const Codec codec(table, own.rows[i]);
    const float weight = own.weights != nullptr ? own.weights[i] : 1;
    const Params first = scale_and_bias(codec, groups.first);
    *scales++ = first.scale * weight;
    first_bias += first.offset * weight;
    for (int64_t g = 1; g < groups.count; ++g) {
      const Params params = scale_and_bias(codec, groups.first + g);
      *scales++ = params.scale * weight;
      to.biases[g] += params.offset * weight;
    }
    unpack(codec, to.elements + i * to.stride);
  }
  to.biases[0] = first_bias;
}

}  // namespace lowbit::LOWBIT_ISA
