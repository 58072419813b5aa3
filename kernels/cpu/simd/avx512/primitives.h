// AVX-512's share of the vector vocabulary. avx2/primitives.h says what each function means.
#pragma once

#include <immintrin.h>

#define LOWBIT_VECTOR_BYTES 64
#define LOWBIT_VECTOR_CONSTRAINT "+v"
#define LOWBIT_MASKED_MOVES
#include "kernels/cpu/simd/vectors.h"

namespace lowbit::avx512 {

constexpr IsaMask kIsaMask = kAvx512;
constexpr int64_t kRegisters = 32;
constexpr double kRelativeTime = 0.6;

LOWBIT_INLINE __mmask64 first_bytes(int64_t count) { return (uint64_t{1} << count) - 1; }

// A masked move touches only its own bytes, and cannot fault on the others.
struct Tail {
  uint8_t bytes[kVectorBytes];

  LOWBIT_INLINE Tail(const void* from, int64_t count) {
    store(bytes, _mm512_maskz_loadu_epi8(first_bytes(count), from));
  }
};

LOWBIT_INLINE void store_short(void* to, F32 values, int64_t bytes) {
  _mm512_mask_storeu_epi8(to, first_bytes(bytes), __m512i(values));
}

LOWBIT_INLINE F32 splat(float value) { return _mm512_set1_ps(value); }
LOWBIT_INLINE I32 splat(int32_t value) { return I32(_mm512_set1_epi32(value)); }
LOWBIT_INLINE U8 splat_sixteen(const void* from) {
  return U8(_mm512_broadcast_i32x4(load<__m128i>(from)));
}
LOWBIT_INLINE I32 lane_numbers() {
  return I32{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
}

LOWBIT_INLINE F32 fma(F32 a, F32 b, F32 c) { return _mm512_fmadd_ps(a, b, c); }

LOWBIT_INLINE F32 lesser(F32 a, F32 b) { return _mm512_min_ps(a, b); }
LOWBIT_INLINE F32 greater(F32 a, F32 b) { return _mm512_max_ps(a, b); }
LOWBIT_INLINE I32 greater(I32 a, I32 b) { return I32(_mm512_max_epi32(__m512i(a), __m512i(b))); }
LOWBIT_INLINE U8 lesser(U8 a, U8 b) { return U8(_mm512_min_epu8(__m512i(a), __m512i(b))); }
LOWBIT_INLINE U8 greater(U8 a, U8 b) { return U8(_mm512_max_epu8(__m512i(a), __m512i(b))); }
LOWBIT_INLINE U8 magnitude_of(I8 value) { return U8(_mm512_abs_epi8(__m512i(value))); }

LOWBIT_INLINE I32 either_is_nan(F32 a, F32 b) {
  return I32(_mm512_movm_epi32(_mm512_cmp_ps_mask(a, b, _CMP_UNORD_Q)));
}
LOWBIT_INLINE bool any(I32 mask) { return _mm512_movepi32_mask(__m512i(mask)) != 0; }

LOWBIT_INLINE F32 to_float(I32 value) { return _mm512_cvtepi32_ps(__m512i(value)); }
LOWBIT_INLINE I32 round_to_int(F32 value) { return I32(_mm512_cvtps_epi32(value)); }
LOWBIT_INLINE I32 truncate_to_int(F32 value) { return I32(_mm512_cvttps_epi32(value)); }

LOWBIT_INLINE __m256i to_halves(F32 value) {
  return _mm512_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT);
}
LOWBIT_INLINE F32 round_to_f16(F32 value) { return _mm512_cvtph_ps(to_halves(value)); }

LOWBIT_INLINE I32 widen_u8(const void* from) {
  return I32(_mm512_cvtepu8_epi32(load<__m128i>(from)));
}
LOWBIT_INLINE I32 widen_i8(const void* from) {
  return I32(_mm512_cvtepi8_epi32(load<__m128i>(from)));
}
LOWBIT_INLINE U32 widen_u16(const void* from) {
  return U32(_mm512_cvtepu16_epi32(load<__m256i>(from)));
}
LOWBIT_INLINE F32 widen_f16(const void* from) { return _mm512_cvtph_ps(load<__m256i>(from)); }
LOWBIT_INLINE FourFloats widen_f16_pair(const void* from) {
  return _mm_cvtph_ps(_mm_cvtsi32_si128(load<int32_t>(from)));
}
LOWBIT_INLINE U16 widen_u8_to_16(const void* from) {
  return U16(_mm512_cvtepu8_epi16(load<__m256i>(from)));
}
LOWBIT_INLINE I16 widen_i8_to_16(const void* from) {
  return I16(_mm512_cvtepi8_epi16(load<__m256i>(from)));
}

LOWBIT_INLINE F32 widen_f16(U16 halves, int64_t which) {
  return _mm512_cvtph_ps(which == 0 ? _mm512_castsi512_si256(__m512i(halves))
                                    : _mm512_extracti64x4_epi64(__m512i(halves), 1));
}

LOWBIT_INLINE TwoVectors widen_pairs(DType dtype, const uint8_t* from) {
  const bool is_f32 = dtype == DType::kF32;
  const F32 a = is_f32 ? load<F32>(from) : widen_f16(from);
  const F32 b = is_f32 ? load<F32>(from + kVectorBytes) : widen_f16(from + kVectorBytes / 2);
  return {_mm512_permutex2var_ps(a, __m512i(2 * lane_numbers()), b),
          _mm512_permutex2var_ps(a, __m512i(2 * lane_numbers() + 1), b)};
}

template <int Shift>
LOWBIT_INLINE I16 even_bytes_shifted(I8 bytes) {
  return I16(_mm512_maddubs_epi16(_mm512_set1_epi16(1 << Shift), __m512i(bytes)));
}

LOWBIT_INLINE F32 load_fours(const uint8_t* from, int64_t stride) {
  __m512i all = _mm512_castsi128_si512(load<__m128i>(from));
  all = _mm512_inserti32x4(all, load<__m128i>(from + stride), 1);
  all = _mm512_inserti32x4(all, load<__m128i>(from + 2 * stride), 2);
  return F32(_mm512_inserti32x4(all, load<__m128i>(from + 3 * stride), 3));
}

LOWBIT_INLINE void narrow_to_f16(void* to, F32 value) { store(to, to_halves(value)); }
LOWBIT_INLINE void narrow_to_u16(void* to, U32 value) {
  store(to, _mm512_cvtepi32_epi16(__m512i(value)));
}
LOWBIT_INLINE void narrow_to_i16(void* to, I32 value) {
  store(to, _mm512_cvtsepi32_epi16(__m512i(value)));
}
LOWBIT_INLINE void narrow_to_u8(void* to, U16 value) {
  store(to, _mm512_cvtepi16_epi8(__m512i(value)));
}
LOWBIT_INLINE void narrow_to_u8(void* to, I32 value) {
  store(to, _mm512_cvtepi32_epi8(__m512i(value)));
}
LOWBIT_INLINE void narrow_to_i8(void* to, I32 value) {
  store(to, _mm512_cvtsepi32_epi8(__m512i(value)));
}

LOWBIT_INLINE I16 pack(I32 a, I32 b) { return I16(_mm512_packs_epi32(__m512i(a), __m512i(b))); }
LOWBIT_INLINE I8 pack(I16 a, I16 b) { return I8(_mm512_packs_epi16(__m512i(a), __m512i(b))); }
LOWBIT_INLINE U8 pack_unsigned(I16 a, I16 b) {
  return U8(_mm512_packus_epi16(__m512i(a), __m512i(b)));
}

LOWBIT_INLINE F32 pick_lanes(F32 values, I32 lanes) {
  return _mm512_permutexvar_ps(__m512i(lanes), values);
}
LOWBIT_INLINE F32 look_up_floats(const float* table, I32 index) {
  return pick_lanes(load<F32>(table), index);
}
LOWBIT_INLINE U8 pick_bytes(U8 bytes, U8 picks) {
  return U8(_mm512_shuffle_epi8(__m512i(bytes), __m512i(picks)));
}

LOWBIT_INLINE void store_packed(uint8_t* to, U8 packed) {
  store(to, pick_lanes(F32(packed), I32{0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15}));
}

LOWBIT_INLINE FourFloats four_lanes(F32 value, int64_t which) {
  if (which == 0) return _mm512_castps512_ps128(value);
  if (which == 1) return _mm512_extractf32x4_ps(value, 1);
  return which == 2 ? _mm512_extractf32x4_ps(value, 2) : _mm512_extractf32x4_ps(value, 3);
}

// A caller's rows are seldom aligned to 64 bytes.
constexpr bool kCanStream = true;
LOWBIT_INLINE void stream(float* to, F32 value) {
  LOWBIT_UNROLL
  for (int64_t i = 0; i < kFours; ++i) _mm_stream_ps(to + 4 * i, four_lanes(value, i));
}
LOWBIT_INLINE void finish_streaming() { _mm_sfence(); }

LOWBIT_INLINE I32 multiply_pairs(I16 a, I16 b) {
  return I32(_mm512_madd_epi16(__m512i(a), __m512i(b)));
}
LOWBIT_INLINE I16 multiply_bytes(U8 weights, I32 x) {
  return I16(_mm512_maddubs_epi16(__m512i(weights), __m512i(x)));
}

LOWBIT_INLINE F32 zip_low(F32 a, F32 b) { return _mm512_unpacklo_ps(a, b); }
LOWBIT_INLINE F32 zip_high(F32 a, F32 b) { return _mm512_unpackhi_ps(a, b); }

LOWBIT_INLINE F32 four_of_each(const F32* vectors, int64_t which) {
  const auto of_two = [](F32 a, F32 b, bool odd) {
    return F32(odd ? _mm512_shuffle_f32x4(a, b, 0b11011101)
                   : _mm512_shuffle_f32x4(a, b, 0b10001000));
  };
  const bool odd = which % 2 == 1;
  return of_two(of_two(vectors[0], vectors[1], odd), of_two(vectors[2], vectors[3], odd),
                which >= 2);
}

LOWBIT_INLINE float greatest_lane(F32 value) { return _mm512_reduce_max_ps(value); }
LOWBIT_INLINE int32_t sum_of_lanes(I32 value) { return _mm512_reduce_add_epi32(__m512i(value)); }

}  // namespace lowbit::avx512
