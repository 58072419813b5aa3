// AVX2's share of the vector vocabulary. Arithmetic, bitwise operators and comparisons come from
// the compiler's vector types; this adds what those cannot say, or say slowly.
#pragma once

#include <immintrin.h>

#include "kernels/kernel.h"

#define LOWBIT_ISA avx2
#define LOWBIT_ISA_NAME "avx2"
#define LOWBIT_INT8_DOT "kernels/cpu/avx2/int8_dot.h"

namespace lowbit::avx2 {

constexpr Features kIsaFeatures = kAvx2;
constexpr int64_t kVectorBytes = 32;
constexpr int64_t kLanes = kVectorBytes / 4;

using F32 = float __attribute__((vector_size(kVectorBytes)));
using I32 = int32_t __attribute__((vector_size(kVectorBytes)));
using U32 = uint32_t __attribute__((vector_size(kVectorBytes)));
using I16 = int16_t __attribute__((vector_size(kVectorBytes)));
using U16 = uint16_t __attribute__((vector_size(kVectorBytes)));
using U64 = uint64_t __attribute__((vector_size(kVectorBytes)));
using U8 = uint8_t __attribute__((vector_size(kVectorBytes)));
using I8 = int8_t __attribute__((vector_size(kVectorBytes)));
using FourFloats = float __attribute__((vector_size(16)));

LOWBIT_INLINE F32 splat(float value) { return _mm256_set1_ps(value); }
LOWBIT_INLINE I32 splat(int32_t value) { return I32(_mm256_set1_epi32(value)); }
LOWBIT_INLINE I32 lane_numbers() { return I32{0, 1, 2, 3, 4, 5, 6, 7}; }

// Hides where a value came from. In a loop that fills every register, this stops the compiler from
// loading it again at each use, or regrouping the sums that lead to it, and spilling as a result.
template <class Vector>
LOWBIT_INLINE Vector in_register(Vector value) {
  asm("" : "+x"(value));
  return value;
}

// Either of the modes that take a subnormal for zero.
LOWBIT_INLINE bool flushes_subnormals() { return (_mm_getcsr() & 0x8040) != 0; }

LOWBIT_INLINE F32 fma(F32 a, F32 b, F32 c) { return _mm256_fmadd_ps(a, b, c); }

// Like their scalar twins, these give `b` on a tie or a NaN.
LOWBIT_INLINE F32 lesser(F32 a, F32 b) { return _mm256_min_ps(a, b); }
LOWBIT_INLINE F32 greater(F32 a, F32 b) { return _mm256_max_ps(a, b); }
LOWBIT_INLINE I32 greater(I32 a, I32 b) { return I32(_mm256_max_epi32(__m256i(a), __m256i(b))); }

LOWBIT_INLINE U8 lesser(U8 a, U8 b) { return U8(_mm256_min_epu8(__m256i(a), __m256i(b))); }
LOWBIT_INLINE U8 greater(U8 a, U8 b) { return U8(_mm256_max_epu8(__m256i(a), __m256i(b))); }

LOWBIT_INLINE I32 either_is_nan(F32 a, F32 b) { return I32(_mm256_cmp_ps(a, b, _CMP_UNORD_Q)); }
LOWBIT_INLINE bool any(I32 mask) { return _mm256_movemask_ps(__m256(mask)) != 0; }

LOWBIT_INLINE F32 to_float(I32 value) { return _mm256_cvtepi32_ps(__m256i(value)); }
LOWBIT_INLINE I32 round_to_int(F32 value) { return I32(_mm256_cvtps_epi32(value)); }
LOWBIT_INLINE I32 truncate_to_int(F32 value) { return I32(_mm256_cvttps_epi32(value)); }

// Widening loads read one element for each lane of the result, and no more.
LOWBIT_INLINE I32 widen_u8(const void* from) {
  return I32(_mm256_cvtepu8_epi32(_mm_loadl_epi64(static_cast<const __m128i*>(from))));
}
LOWBIT_INLINE I32 widen_i8(const void* from) {
  return I32(_mm256_cvtepi8_epi32(_mm_loadl_epi64(static_cast<const __m128i*>(from))));
}
LOWBIT_INLINE U32 widen_u16(const void* from) {
  return U32(_mm256_cvtepu16_epi32(load<__m128i>(from)));
}
LOWBIT_INLINE F32 widen_f16(const void* from) { return _mm256_cvtph_ps(load<__m128i>(from)); }
LOWBIT_INLINE U16 widen_u8_to_16(const void* from) {
  return U16(_mm256_cvtepu8_epi16(load<__m128i>(from)));
}
LOWBIT_INLINE I16 widen_i8_to_16(const void* from) {
  return I16(_mm256_cvtepi8_epi16(load<__m128i>(from)));
}

// kLanes pairs of f16 or f32, as a vector of the first of each and a vector of the second.
struct TwoVectors {
  F32 first;
  F32 second;
};
LOWBIT_INLINE TwoVectors widen_pairs(DType dtype, const uint8_t* from) {
  const auto two_pairs = [&](int64_t i) {
    if (dtype == DType::kF32) return load<__m128>(from + 16 * i);
    return _mm_cvtph_ps(_mm_cvtsi64_si128(load<int64_t>(from + 8 * i)));
  };
  const __m256 a = _mm256_set_m128(two_pairs(2), two_pairs(0));
  const __m256 b = _mm256_set_m128(two_pairs(3), two_pairs(1));
  return {_mm256_shuffle_ps(a, b, 0b10001000), _mm256_shuffle_ps(a, b, 0b11011101)};
}

LOWBIT_INLINE __m128i low_half(__m256i value) { return _mm256_castsi256_si128(value); }
LOWBIT_INLINE __m128i high_half(__m256i value) { return _mm256_extracti128_si256(value, 1); }

// The first half of a vector of f16, or the second.
LOWBIT_INLINE F32 widen_f16(U16 halves, int64_t which) {
  return _mm256_cvtph_ps(which == 0 ? low_half(__m256i(halves)) : high_half(__m256i(halves)));
}

LOWBIT_INLINE I16 even_bytes_times(I8 bytes, uint8_t factor) {
  return I16(_mm256_maddubs_epi16(_mm256_set1_epi16(factor), __m256i(bytes)));
}

LOWBIT_INLINE I32 byte_of_lanes(U32 lanes, int byte) {
  if (byte == 0 || byte == 3) return I32(byte == 0 ? lanes & 0xFFU : lanes >> 24);
  const U32 picks = U32{0, 4, 8, 12, 0, 4, 8, 12} + (0x80808000U + byte);
  return I32(_mm256_shuffle_epi8(__m256i(lanes), __m256i(picks)));
}

// Lane i of words[j] is the j-th 32-bit word at from + i * stride.
LOWBIT_INLINE void load_transposed(const uint8_t* from, int64_t stride, U32 (&words)[4]) {
  __m256i rows[4];
  for (int64_t i = 0; i < 4; ++i) {
    rows[i] =
        _mm256_set_m128i(load<__m128i>(from + (i + 4) * stride), load<__m128i>(from + i * stride));
  }
  const __m256i low[] = {_mm256_unpacklo_epi32(rows[0], rows[1]),
                         _mm256_unpacklo_epi32(rows[2], rows[3])};
  const __m256i high[] = {_mm256_unpackhi_epi32(rows[0], rows[1]),
                          _mm256_unpackhi_epi32(rows[2], rows[3])};
  words[0] = U32(_mm256_unpacklo_epi64(low[0], low[1]));
  words[1] = U32(_mm256_unpackhi_epi64(low[0], low[1]));
  words[2] = U32(_mm256_unpacklo_epi64(high[0], high[1]));
  words[3] = U32(_mm256_unpackhi_epi64(high[0], high[1]));
}

// Narrowing stores write one element for each lane. Integers saturate.
LOWBIT_INLINE void narrow_to_f16(void* to, F32 value) {
  store(to, _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
}
LOWBIT_INLINE void narrow_to_u16(void* to, U32 value) {
  store(to, _mm_packus_epi32(low_half(__m256i(value)), high_half(__m256i(value))));
}
LOWBIT_INLINE void narrow_to_i16(void* to, I32 value) {
  store(to, _mm_packs_epi32(low_half(__m256i(value)), high_half(__m256i(value))));
}
LOWBIT_INLINE void narrow_to_u8(void* to, U16 value) {
  store(to, _mm_packus_epi16(low_half(__m256i(value)), high_half(__m256i(value))));
}
LOWBIT_INLINE void narrow_to_u8(void* to, I32 value) {
  const __m128i words = _mm_packs_epi32(low_half(__m256i(value)), high_half(__m256i(value)));
  _mm_storel_epi64(static_cast<__m128i*>(to), _mm_packus_epi16(words, words));
}
LOWBIT_INLINE void narrow_to_i8(void* to, I32 value) {
  const __m128i words = _mm_packs_epi32(low_half(__m256i(value)), high_half(__m256i(value)));
  _mm_storel_epi64(static_cast<__m128i*>(to), _mm_packs_epi16(words, words));
}

// Packing halves the lanes of two vectors, saturating, and leaves them in an order of its own.
// After two rounds, from four vectors of 32-bit lanes, store_packed() writes the bytes in order.
LOWBIT_INLINE I16 pack(I32 a, I32 b) { return I16(_mm256_packs_epi32(__m256i(a), __m256i(b))); }
LOWBIT_INLINE I8 pack(I16 a, I16 b) { return I8(_mm256_packs_epi16(__m256i(a), __m256i(b))); }
LOWBIT_INLINE U8 pack_unsigned(I16 a, I16 b) {
  return U8(_mm256_packus_epi16(__m256i(a), __m256i(b)));
}
LOWBIT_INLINE void store_packed(uint8_t* to, U8 packed) {
  const auto bytes = __m256i(packed);
  store(to, _mm256_set_m128i(_mm_unpackhi_epi32(low_half(bytes), high_half(bytes)),
                             _mm_unpacklo_epi32(low_half(bytes), high_half(bytes))));
}

LOWBIT_INLINE U8 magnitude_of(I8 value) { return U8(_mm256_abs_epi8(__m256i(value))); }

// A store that bypasses the caches, to a multiple of kStreamAlignment. Other threads are sure to
// see it only after finish_streaming().
constexpr int64_t kStreamAlignment = 16;
LOWBIT_INLINE void stream(float* to, F32 value) {
  _mm_stream_ps(to, _mm256_castps256_ps128(value));
  _mm_stream_ps(to + 4, _mm256_extractf128_ps(value, 1));
}
LOWBIT_INLINE void finish_streaming() { _mm_sfence(); }

LOWBIT_INLINE F32 round_to_f16(F32 value) {
  return _mm256_cvtph_ps(_mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
}

// table[index] for each byte; the table has 16 entries.
LOWBIT_INLINE U8 look_up(const void* table, U8 index) {
  return U8(_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(load<__m128i>(table)), __m256i(index)));
}

LOWBIT_INLINE F32 pick_lanes(F32 values, I32 lanes) {
  return _mm256_permutevar8x32_ps(values, __m256i(lanes));
}

// In each 32-bit lane, the sum of the products of its two int16.
LOWBIT_INLINE I32 multiply_pairs(I16 a, I16 b) {
  return I32(_mm256_madd_epi16(__m256i(a), __m256i(b)));
}

// a0 b0 a1 b1, and a2 b2 a3 b3, within each four lanes.
LOWBIT_INLINE F32 zip_low(F32 a, F32 b) { return _mm256_unpacklo_ps(a, b); }
LOWBIT_INLINE F32 zip_high(F32 a, F32 b) { return _mm256_unpackhi_ps(a, b); }

LOWBIT_INLINE FourFloats four_lanes(F32 value, int64_t which) {
  return which == 0 ? _mm256_castps256_ps128(value) : _mm256_extractf128_ps(value, 1);
}

// Vector `v` of those that set each 16-bit word of a[0, Bytes) beside the same word of b. They come
// in whatever order is cheapest: paired_word gives the first of the four in each four lanes.
template <int64_t Bytes>
LOWBIT_INLINE U16 pair_words(const uint8_t* a, const uint8_t* b, int64_t v) {
  if constexpr (Bytes >= kVectorBytes) {
    const auto x = load<__m256i>(a + v / 2 * kVectorBytes);
    const auto y = load<__m256i>(b + v / 2 * kVectorBytes);
    return U16(v % 2 == 0 ? _mm256_unpacklo_epi16(x, y) : _mm256_unpackhi_epi16(x, y));
  } else {
    const auto read = [](const uint8_t* from) {
      if constexpr (Bytes == 4) return _mm_cvtsi32_si128(load<int32_t>(from));
      return Bytes == 8 ? _mm_cvtsi64_si128(load<int64_t>(from)) : load<__m128i>(from);
    };
    return U16(_mm256_set_m128i(_mm_unpackhi_epi16(read(a), read(b)),
                                _mm_unpacklo_epi16(read(a), read(b))));
  }
}

template <int64_t Bytes>
LOWBIT_INLINE constexpr int64_t paired_word(int64_t v, int64_t which_four) {
  return Bytes >= kVectorBytes ? v / 2 * 16 + which_four * 8 + v % 2 * 4 : which_four * 4;
}

// For lanes that hold no NaN.
LOWBIT_INLINE float greatest_lane(F32 value) {
  __m128 half = _mm_max_ps(_mm256_castps256_ps128(value), _mm256_extractf128_ps(value, 1));
  half = _mm_max_ps(half, _mm_movehl_ps(half, half));
  return _mm_cvtss_f32(_mm_max_ss(half, _mm_movehdup_ps(half)));
}

// Lane i is all of vectors[i]'s lanes, combined.
template <class Combine>
LOWBIT_INLINE F32 combine_lanes_of_each(const F32 (&vectors)[kLanes], Combine combine) {
  const auto of_two = [&](int i) {
    return combine(zip_low(vectors[i], vectors[i + 1]), zip_high(vectors[i], vectors[i + 1]));
  };
  const auto of_four = [&](int i) {
    const F32 a = of_two(i);
    const F32 b = of_two(i + 2);
    return combine(F32(_mm256_shuffle_ps(a, b, 0b01000100)),
                   F32(_mm256_shuffle_ps(a, b, 0b11101110)));
  };
  const F32 a = of_four(0);
  const F32 b = of_four(4);
  return combine(F32(_mm256_set_m128(four_lanes(b, 0), four_lanes(a, 0))),
                 F32(_mm256_set_m128(four_lanes(b, 1), four_lanes(a, 1))));
}

LOWBIT_INLINE int32_t sum_of_lanes(I32 value) {
  __m128i half = _mm_add_epi32(low_half(__m256i(value)), high_half(__m256i(value)));
  half = _mm_add_epi32(half, _mm_unpackhi_epi64(half, half));
  return _mm_cvtsi128_si32(_mm_add_epi32(half, _mm_shuffle_epi32(half, 1)));
}

LOWBIT_INLINE float sum_of_lanes(F32 value) {
  __m128 half = four_lanes(value, 0) + four_lanes(value, 1);
  half += _mm_movehl_ps(half, half);
  return half[0] + half[1];
}

// The sum of each argument's lanes, all four taken in the same order.
LOWBIT_INLINE FourFloats sums_of_lanes(F32 a, F32 b, F32 c, F32 d) {
  const __m256 sums = _mm256_hadd_ps(_mm256_hadd_ps(a, b), _mm256_hadd_ps(c, d));
  return _mm_add_ps(_mm256_castps256_ps128(sums), _mm256_extractf128_ps(sums, 1));
}

}  // namespace lowbit::avx2
