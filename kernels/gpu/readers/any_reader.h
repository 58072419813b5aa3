// The reader of whatever the others turn down. It asks the scalar codec for one value at a time.
#pragma once

#include "kernels/formats/dispatch.h"
#include "kernels/gpu/readers/source.h"
#include "kernels/gpu/readers/steps.h"

namespace lowbit::gpu {

// Values past the row's end are zeros, and so are all of a row that the matrix lacks.
LOWBIT_DEVICE void decode_any(const Matrix& matrix, int64_t row, int64_t step, Values& values) {
  const bool in_slabs = is_in_slabs(matrix);
  const auto value_at = [&](int64_t col) LOWBIT_ALWAYS_INLINE {
    return with_source_codec(matrix.format, [&](auto tag) LOWBIT_ALWAYS_INLINE {
      // In slabs the codec's pointers are never followed, so it is given a row that all planes
      // have.
      const typename decltype(tag)::Type codec(matrix, in_slabs ? 0 : row);
      if (!in_slabs) return codec.decode(codec.code(col), codec.params(group_at(matrix, col)));
      const SlabRow stored(matrix, row);
      return codec.decode(stored.code(col), codec.params_from(stored.params(col)));
    });
  };
  // Shifting in a quad at a time takes fewer moves.
  LOWBIT_UNROLL
  for (float& value : values) value = 0;
  LOWBIT_NO_UNROLL
  for (int64_t first = step * kCols; first < (step + 1) * kCols; first += 4) {
    float quad[4] = {};
    LOWBIT_NO_UNROLL
    for (int64_t col = first; col < first + 4; ++col) {
      shift_in(quad, col < matrix.cols && row < matrix.rows ? value_at(col) : 0);
    }
    LOWBIT_UNROLL
    for (const float value : quad) shift_in(values, value);
  }
}

// For each value, roughly.
constexpr double kAnyReaderInstructions = 100;

struct AnyReader {
  using Step = DecodedStep;
  static constexpr int kRowsInFlight = 1;

  static bool suits(const Matrix& /*matrix*/) { return true; }

  LOWBIT_DEVICE static void read(const StepSource& source, int step, const int64_t (&rows)[1],
                                 Step (&steps)[1]) {
    decode_any(source.matrix, rows[0], step, steps[0].values);
  }
};

}  // namespace lowbit::gpu
