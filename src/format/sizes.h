// Limits on sizes. Within them, no sum or product that a kernel takes can overflow 64 bits.
#pragma once

#include <cstdint>

#include "src/failure.h"

namespace lowbit {

// The most elements in a matrix, or bytes from a buffer's first to its last.
constexpr int64_t kLargestSize = int64_t{1} << 56;

constexpr bool product_fits(int64_t a, int64_t b) {
  int64_t product = 0;
  return a <= kLargestSize && b <= kLargestSize && !__builtin_mul_overflow(a, b, &product) &&
         product <= kLargestSize;
}

inline void check_shape(const char* name, int64_t rows, int64_t cols) {
  if (rows < 0 || cols < 0) {
    fail(LOWBIT_INVALID_ARGUMENT, "%s has a negative size: [%lld, %lld]", name, ll(rows), ll(cols));
  }
  if (!product_fits(rows, cols)) {
    fail(LOWBIT_INVALID_ARGUMENT, "%s is [%lld, %lld], which overflows the limit of 2^56 elements",
         name, ll(rows), ll(cols));
  }
}

}  // namespace lowbit
