// Loops that do nothing but use one resource, for bench/limits.py to time beside the kernels. They
// are built for the processor at hand, which needs at least AVX2.
#include <immintrin.h>

#include <cstdint>
#include <cstring>

namespace {

constexpr int64_t kLine = 64;

#ifdef __AVX512BW__
using Integers = __m512i;
Integers multiply_add(Integers operand, Integers sum) {
#ifdef __AVX512VNNI__
  asm("vpdpbusd %1, %1, %0" : "+v"(sum) : "v"(operand));
  return sum;
#else
  return _mm512_add_epi16(sum, _mm512_maddubs_epi16(operand, operand));
#endif
}
#else
using Integers = __m256i;
Integers multiply_add(Integers operand, Integers sum) {
#ifdef __AVXVNNI__
  return _mm256_dpbusd_avx_epi32(sum, operand, operand);
#else
  return _mm256_add_epi16(sum, _mm256_maddubs_epi16(operand, operand));
#endif
}
#endif

void multiply(int64_t vectors, Integers operand) {
  constexpr int64_t kChains = 12;
  Integers sums[kChains] = {};
  for (int64_t done = 0; done < vectors; done += kChains) {
#pragma GCC unroll 12
    for (Integers& sum : sums) {
      asm volatile("" : "+v"(operand));
      sum = multiply_add(operand, sum);
      asm volatile("" : "+v"(sum));
    }
  }
}

void read_streams(const uint8_t* bytes, int64_t count, int streams, int ahead) {
  const int64_t length = count / streams / kLine * kLine;
  Integers seen = {};
  for (int64_t at = 0; at < length; at += kLine) {
    for (int64_t stream = 0; stream < streams; ++stream) {
      const uint8_t* line = bytes + stream * length + at;
      if (ahead > 0) __builtin_prefetch(line + ahead);
      for (size_t i = 0; i < kLine; i += sizeof seen) {
        Integers part;
        std::memcpy(&part, line + i, sizeof part);
        seen |= part;
      }
    }
  }
  asm volatile("" : : "v"(seen));
}

}  // namespace

extern "C" {
#pragma GCC visibility push(default)

// Each thread reads its share as `streams` ranges side by side, prefetching `ahead` bytes on if
// that is not 0.
void read_bytes(int threads, const uint8_t* bytes, int64_t count, int streams, int ahead) {
  const int64_t share = count / threads;
#pragma omp parallel for num_threads(threads)
  for (int i = 0; i < threads; ++i) read_streams(bytes + i * share, share, streams, ahead);
}

// Does `count` multiply-adds in registers, with vpdpbusd, or else vpmaddubsw and an add.
void multiply_int8(int threads, int64_t count) {
#pragma omp parallel num_threads(threads)
  multiply(count / threads / int64_t{sizeof(Integers)}, Integers{} + 3);
}

// Reads a byte of each cache line of some rows, asking for each 32 rows ahead.
int touch_rows(const uint8_t* table, int64_t row_bytes, const int64_t* rows, int64_t count) {
  int seen = 0;
  for (int64_t i = 0; i < count; ++i) {
    const uint8_t* coming = table + rows[i + 32 < count ? i + 32 : i] * row_bytes;
    const uint8_t* row = table + rows[i] * row_bytes;
    for (int64_t at = 0; at < row_bytes - 1; at += kLine) {
      __builtin_prefetch(coming + at);
      seen += row[at];
    }
    __builtin_prefetch(coming + row_bytes - 1);
    seen += row[row_bytes - 1];
  }
  return seen;
}

#pragma GCC visibility pop
}
