// Comparing what a call left in a GPU's memory with what the CPU gives.
#pragma once

#include <cmath>
#include <functional>
#include <optional>

#include "bench/gpu/operands.h"

namespace bench {

struct Result {
  lowbit_dense buffer;
  // Gives the first column of a row that is wrong, if one is.
  std::function<std::optional<int64_t>(int64_t row, const uint8_t* found)> wrong_column;
};

inline int64_t row_bytes(const lowbit_dense& buffer) { return int64_t(buffer.bytes) / buffer.rows; }

inline Result exactly(const lowbit_dense& buffer, std::function<const uint8_t*(int64_t)> row_at) {
  return {buffer,
          [buffer, row_at = std::move(row_at)](int64_t row,
                                               const uint8_t* found) -> std::optional<int64_t> {
            const uint8_t* end = found + row_bytes(buffer);
            const uint8_t* wrong = std::mismatch(found, end, row_at(row)).first;
            if (wrong == end) return std::nullopt;
            return (wrong - found) / size_of(lowbit::DType(buffer.dtype));
          }};
}

// For sums, whose order is the kernel's. row_at gives one period of a row. A value may be out by
// `share` of its own size plus its row's RMS: the second is for sums that nearly cancel.
inline Result within(float share, const lowbit_dense& buffer,
                     std::function<std::vector<float>(int64_t)> row_at) {
  return {buffer,
          [share, buffer, row_at = std::move(row_at)](
              int64_t row, const uint8_t* found) -> std::optional<int64_t> {
            const std::vector<float> period = row_at(row);
            float squares = 0;
            for (const float value : period) squares += value * value;
            const float rms = std::sqrt(squares / float(period.size()));
            for (int64_t col = 0; col < buffer.cols; ++col) {
              const float expected = period[uint32_t(col) % uint32_t(period.size())];
              const float error = load_float(lowbit::DType(buffer.dtype), found, col) - expected;
              if (!(std::abs(error) <= share * (std::abs(expected) + rms))) return col;
            }
            return std::nullopt;
          }};
}

// Throws at the first wrong value. Of a result with more than `most_values` it reads a sample of
// rows, which has the first and the last.
inline void verify(const Gpu& gpu, const Result& result, int64_t most_values) {
  constexpr int64_t kMostSampledRows = 200;  // each is a copy of its own
  const lowbit_dense& buffer = result.buffer;
  const int64_t stride = row_bytes(buffer);
  const auto verify_rows = [&](int64_t first, int64_t count) {
    std::vector<uint8_t> found(count * stride);
    gpu.copy(found.data(), static_cast<char*>(buffer.data) + first * stride, count * stride);
    for (int64_t i = 0; i < count; ++i) {
      if (const auto col = result.wrong_column(first + i, &found[i * stride])) {
        throw std::runtime_error("wrong value at row " + std::to_string(first + i) + ", column " +
                                 std::to_string(*col));
      }
    }
  };
  if (buffer.rows * buffer.cols <= most_values) return verify_rows(0, buffer.rows);
  const int64_t samples = std::clamp<int64_t>(most_values / buffer.cols, 2, kMostSampledRows);
  for (int64_t i = 0; i < samples; ++i) verify_rows(i * (buffer.rows - 1) / (samples - 1), 1);
}

}  // namespace bench
