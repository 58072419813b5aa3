#include "bench/limits.h"

#include <immintrin.h>

#include <cstring>

namespace bench {
namespace {

#ifdef __AVX512BW__
using Integers = __m512i;
using Floats = __m512;
Floats multiply_add(Floats operand, Floats sum) { return _mm512_fmadd_ps(operand, operand, sum); }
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
using Floats = __m256;
Floats multiply_add(Floats operand, Floats sum) { return _mm256_fmadd_ps(operand, operand, sum); }
Integers multiply_add(Integers operand, Integers sum) {
#ifdef __AVXVNNI__
  return _mm256_dpbusd_avx_epi32(sum, operand, operand);
#else
  return _mm256_add_epi16(sum, _mm256_maddubs_epi16(operand, operand));
#endif
}
#endif

template <class Vector>
void multiply(int64_t vectors, Vector operand) {
  constexpr int64_t kChains = 12;
  Vector sums[kChains] = {};
  for (int64_t done = 0; done < vectors; done += kChains) {
#pragma GCC unroll 12
    for (Vector& sum : sums) {
      asm volatile("" : "+v"(operand));
      sum = multiply_add(operand, sum);
      asm volatile("" : "+v"(sum));
    }
  }
}

}  // namespace

// Eight streams, each prefetched: the fastest way found for one core to read.
void read_bytes(const uint8_t* bytes, int64_t count) {
  constexpr int64_t kStreams = 8;
  const int64_t length = count / kStreams;
  Integers seen = {};
  for (int64_t at = 0; at < length; at += 64) {
    for (int64_t stream = 0; stream < kStreams; ++stream) {
      const uint8_t* line = bytes + stream * length + at;
      if (at + 512 < length) __builtin_prefetch(line + 512);
      for (size_t i = 0; i < 64; i += sizeof seen) {
        Integers part;
        std::memcpy(&part, line + i, sizeof part);
        seen |= part;
      }
    }
  }
  asm volatile("" : : "v"(seen));
}

void multiply_int8(int64_t count) { multiply(count / int64_t{sizeof(Integers)}, Integers{} + 3); }

void multiply_f32(int64_t count) {
  multiply(count / int64_t{sizeof(Floats) / sizeof(float)}, Floats{} + 1e-3F);
}

}  // namespace bench
