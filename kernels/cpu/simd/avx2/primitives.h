// AVX2's share of the vector vocabulary: what the compiler's vector types cannot say, or say
// slowly. The other instruction sets give the same names the same meanings.
#pragma once

#include <immintrin.h>

#define LOWBIT_VECTOR_BYTES 32
#define LOWBIT_VECTOR_CONSTRAINT "+x"
#include "kernels/cpu/simd/vectors.h"

namespace lowbit::avx2 {

constexpr IsaMask kIsaMask = kAvx2;
constexpr int64_t kRegisters = 16;
constexpr double kRelativeTime = 1;  // of a shared loop, against AVX2's; it ranks kernels

LOWBIT_INLINE F32 splat(float value) { return _mm256_set1_ps(value); }
LOWBIT_INLINE I32 splat(int32_t value) { return I32(_mm256_set1_epi32(value)); }
LOWBIT_INLINE U8 splat_sixteen(const void* from) {
  return U8(_mm256_broadcastsi128_si256(load<__m128i>(from)));
}
LOWBIT_INLINE I32 lane_numbers() { return I32{0, 1, 2, 3, 4, 5, 6, 7}; }

LOWBIT_INLINE F32 fma(F32 a, F32 b, F32 c) { return _mm256_fmadd_ps(a, b, c); }

// Like their scalar twins, these give `b` on a tie or a NaN.
LOWBIT_INLINE F32 lesser(F32 a, F32 b) { return _mm256_min_ps(a, b); }
LOWBIT_INLINE F32 greater(F32 a, F32 b) { return _mm256_max_ps(a, b); }
LOWBIT_INLINE I32 greater(I32 a, I32 b) { return I32(_mm256_max_epi32(__m256i(a), __m256i(b))); }

LOWBIT_INLINE U8 lesser(U8 a, U8 b) { return U8(_mm256_min_epu8(__m256i(a), __m256i(b))); }
LOWBIT_INLINE U8 greater(U8 a, U8 b) { return U8(_mm256_max_epu8(__m256i(a), __m256i(b))); }

LOWBIT_INLINE I32 either_is_nan(F32 a, F32 b) { return I32(_mm256_cmp_ps(a, b, _CMP_UNORD_Q)); }
LOWBIT_INLINE bool any(I32 mask) { return _mm256_movemask_ps(__m256(mask)) != 0; }

// For a NaN, or a value that int32 cannot hold, the result differs among instruction sets.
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
// Two f16, in the first two lanes. The others are 0.
LOWBIT_INLINE FourFloats widen_f16_pair(const void* from) {
  return _mm_cvtph_ps(_mm_cvtsi32_si128(load<int32_t>(from)));
}
LOWBIT_INLINE U16 widen_u8_to_16(const void* from) {
  return U16(_mm256_cvtepu8_epi16(load<__m128i>(from)));
}
LOWBIT_INLINE I16 widen_i8_to_16(const void* from) {
  return I16(_mm256_cvtepi8_epi16(load<__m128i>(from)));
}

// kLanes pairs of f16 or f32, as a vector of the first of each and a vector of the second.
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

// The low byte of each 16 bits, with its sign, times 2^Shift.
template <int Shift>
LOWBIT_INLINE I16 even_bytes_shifted(I8 bytes) {
  return I16(_mm256_maddubs_epi16(_mm256_set1_epi16(1 << Shift), __m256i(bytes)));
}

// 16 bytes for each four lanes, `stride` apart.
LOWBIT_INLINE F32 load_fours(const uint8_t* from, int64_t stride) {
  return F32(_mm256_set_m128i(load<__m128i>(from + stride), load<__m128i>(from)));
}

// Narrowing stores write one element for each lane. Signed integers saturate, and unsigned ones
// must fit.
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

// A store that bypasses the caches, to a multiple of 16 bytes. Other threads are sure to see it
// only after finish_streaming().
constexpr bool kCanStream = true;
LOWBIT_INLINE void stream(float* to, F32 value) {
  _mm_stream_ps(to, _mm256_castps256_ps128(value));
  _mm_stream_ps(to + 4, _mm256_extractf128_ps(value, 1));
}
LOWBIT_INLINE void finish_streaming() { _mm_sfence(); }

LOWBIT_INLINE F32 round_to_f16(F32 value) {
  return _mm256_cvtph_ps(_mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
}

// From among the same 16 bytes. A pick is below 16, or from 128 for a zero.
LOWBIT_INLINE U8 pick_bytes(U8 bytes, U8 picks) {
  return U8(_mm256_shuffle_epi8(__m256i(bytes), __m256i(picks)));
}

LOWBIT_INLINE F32 pick_lanes(F32 values, I32 lanes) {
  return _mm256_permutevar8x32_ps(values, __m256i(lanes));
}

// table[index] for each lane; the table has 16 entries.
LOWBIT_INLINE F32 look_up_floats(const float* table, I32 index) {
  return _mm256_blendv_ps(pick_lanes(load<F32>(table), index),
                          pick_lanes(load<F32>(table + kLanes), index), __m256(index << 28));
}

// In each 32-bit lane, the sum of the products of its two int16.
LOWBIT_INLINE I32 multiply_pairs(I16 a, I16 b) {
  return I32(_mm256_madd_epi16(__m256i(a), __m256i(b)));
}
// Likewise for unsigned bytes and the signed bytes of x, saturating. Only x86 has this one.
LOWBIT_INLINE I16 multiply_bytes(U8 weights, I32 x) {
  return I16(_mm256_maddubs_epi16(__m256i(weights), __m256i(x)));
}

// a0 b0 a1 b1, and a2 b2 a3 b3, within each four lanes.
LOWBIT_INLINE F32 zip_low(F32 a, F32 b) { return _mm256_unpacklo_ps(a, b); }
LOWBIT_INLINE F32 zip_high(F32 a, F32 b) { return _mm256_unpackhi_ps(a, b); }

LOWBIT_INLINE FourFloats four_lanes(F32 value, int64_t which) {
  return which == 0 ? _mm256_castps256_ps128(value) : _mm256_extractf128_ps(value, 1);
}

// For lanes that hold no NaN.
LOWBIT_INLINE float greatest_lane(F32 value) {
  __m128 half = _mm_max_ps(_mm256_castps256_ps128(value), _mm256_extractf128_ps(value, 1));
  half = _mm_max_ps(half, _mm_movehl_ps(half, half));
  return _mm_cvtss_f32(_mm_max_ss(half, _mm_movehdup_ps(half)));
}

// The i-th four lanes are that four of vectors[i].
LOWBIT_INLINE F32 four_of_each(const F32* vectors, int64_t which) {
  return _mm256_set_m128(four_lanes(vectors[1], which), four_lanes(vectors[0], which));
}

LOWBIT_INLINE int32_t sum_of_lanes(I32 value) {
  __m128i half = _mm_add_epi32(low_half(__m256i(value)), high_half(__m256i(value)));
  half = _mm_add_epi32(half, _mm_unpackhi_epi64(half, half));
  return _mm_cvtsi128_si32(_mm_add_epi32(half, _mm_shuffle_epi32(half, 1)));
}

}  // namespace lowbit::avx2
