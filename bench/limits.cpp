#include "bench/limits.h"

#include <immintrin.h>

namespace bench {

// Eight streams, each prefetched: the fastest way found for one core to read.
void read_bytes(const uint8_t* bytes, int64_t count) {
  constexpr int64_t kStreams = 8;
  const int64_t length = count / kStreams;
  __m256i seen = _mm256_setzero_si256();
  for (int64_t at = 0; at < length; at += 64) {
    for (int64_t stream = 0; stream < kStreams; ++stream) {
      const auto* line = reinterpret_cast<const __m256i*>(bytes + stream * length + at);
      if (at + 512 < length) __builtin_prefetch(line + 16);
      seen |= _mm256_loadu_si256(line) | _mm256_loadu_si256(line + 1);
    }
  }
  asm volatile("" : : "x"(seen));
}

void multiply_int8(int64_t count) {
  constexpr int64_t kChains = 8;
  __m256i sums[kChains] = {};
  __m256i operand = _mm256_set1_epi8(3);
  for (int64_t done = 0; done < count; done += 32 * kChains) {
#pragma GCC unroll 8
    for (__m256i& sum : sums) {
      asm volatile("" : "+x"(operand));
      sum = _mm256_add_epi16(sum, _mm256_maddubs_epi16(operand, operand));
      asm volatile("" : "+x"(sum));
    }
  }
}

void multiply_f32(int64_t count) {
  constexpr int64_t kChains = 12;
  __m256 sums[kChains] = {};
  const __m256 operand = _mm256_set1_ps(1e-3F);
  for (int64_t done = 0; done < count; done += 8 * kChains) {
#pragma GCC unroll 12
    for (__m256& sum : sums) {
      sum = _mm256_fmadd_ps(operand, operand, sum);
      asm volatile("" : "+x"(sum));
    }
  }
}

}  // namespace bench
