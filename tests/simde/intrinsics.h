// Included ahead of the AVX-512 and AVX-VNNI kernels, this makes their intrinsics SIMDe's, so that
// they run on AVX2. What SIMDe 0.8 lacks or gets wrong is defined here, a lane at a time.
#pragma once

#include <immintrin.h>

#include <cstdint>
#include <cstring>

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

#define LOWBIT_EMULATED_VECTORS

// The instruction sets' own objects must define nothing that other code could link to.
namespace emulated {
namespace {  // NOLINT(misc-anonymous-namespace-in-header)

// Result's i-th To is convert(the i-th From of `from`).
template <class Result, class From, class To, class Vector, class Convert>
Result each_lane(const Vector& from, Convert convert) {
  constexpr int kCount = sizeof(Vector) / sizeof(From);
  static_assert(sizeof(Result) == kCount * sizeof(To));
  From in[kCount];
  To out[kCount];
  std::memcpy(in, &from, sizeof in);
  for (int i = 0; i < kCount; ++i) out[i] = convert(in[i]);
  Result result;
  std::memcpy(&result, out, sizeof result);
  return result;
}

template <class Result, class From, class To, class Vector>
Result cast_lanes(const Vector& from) {
  return each_lane<Result, From, To>(from, [](From lane) { return To(lane); });
}

// SIMDe reads and writes the bytes that are masked off, which would hide a tail's mistakes.
template <class Vector>
Vector load_masked(uint64_t mask, const void* from) {
  Vector result = {};
  for (unsigned i = 0; i < sizeof result; ++i) {
    if ((mask >> i & 1) == 0) continue;
    reinterpret_cast<uint8_t*>(&result)[i] = static_cast<const uint8_t*>(from)[i];
  }
  return result;
}

template <class Vector>
void store_masked(void* to, uint64_t mask, const Vector& vector) {
  for (unsigned i = 0; i < sizeof vector; ++i) {
    if ((mask >> i & 1) == 0) continue;
    static_cast<uint8_t*>(to)[i] = reinterpret_cast<const uint8_t*>(&vector)[i];
  }
}

// Each of these is AVX2's instruction on both halves, so that it rounds as hardware does.
template <class Result, class From, class To, class Vector, class Half>
Result by_halves(const Vector& whole, Half half) {
  From from[2];
  std::memcpy(from, &whole, sizeof from);
  const To to[] = {half(from[0]), half(from[1])};
  Result result;
  std::memcpy(&result, to, sizeof result);
  return result;
}

template <class Vector>
int32_t sum_lanes(const Vector& vector) {
  int32_t lanes[16];
  std::memcpy(lanes, &vector, sizeof lanes);
  int32_t sum = 0;
  for (const int32_t lane : lanes) sum += lane;
  return sum;
}

}  // namespace
}  // namespace emulated

// NOLINTBEGIN(bugprone-reserved-identifier): these are the vendor's names
#undef _mm512_maskz_loadu_epi8
#undef _mm256_maskz_loadu_epi8
#undef _mm512_mask_storeu_epi8
#define _mm512_maskz_loadu_epi8 emulated::load_masked<__m512i>
#define _mm256_maskz_loadu_epi8 emulated::load_masked<__m256i>
#define _mm512_mask_storeu_epi8 emulated::store_masked

#undef _mm512_cvtepi16_epi8
#define _mm512_cvtepu8_epi32 emulated::cast_lanes<__m512i, uint8_t, int32_t>
#define _mm512_cvtepi8_epi32 emulated::cast_lanes<__m512i, int8_t, int32_t>
#undef _mm512_cvtepu16_epi32
#define _mm512_cvtepu16_epi32 emulated::cast_lanes<__m512i, uint16_t, int32_t>
#define _mm512_cvtepu8_epi16 emulated::cast_lanes<__m512i, uint8_t, int16_t>
#define _mm512_cvtepi32_epi16 emulated::cast_lanes<__m256i, int32_t, int16_t>
#define _mm512_cvtepi32_epi8 emulated::cast_lanes<__m128i, int32_t, int8_t>
#define _mm512_cvtepi16_epi8 emulated::cast_lanes<__m256i, int16_t, int8_t>

#undef _mm512_cvtps_ph
#undef _mm512_cvtph_ps
#undef _mm512_cvtps_epi32
#undef _mm512_cvttps_epi32
#define _mm512_cvtps_ph(a, mode)                   \
  emulated::by_halves<__m256i, __m256, __m128i>(a, \
                                                [](__m256 h) { return _mm256_cvtps_ph(h, mode); })
#define _mm512_cvtph_ps(a) \
  emulated::by_halves<__m512, __m128i, __m256>(a, [](__m128i h) { return _mm256_cvtph_ps(h); })
#define _mm512_cvtps_epi32(a) \
  emulated::by_halves<__m512i, __m256, __m256i>(a, [](__m256 h) { return _mm256_cvtps_epi32(h); })
#define _mm512_cvttps_epi32(a) \
  emulated::by_halves<__m512i, __m256, __m256i>(a, [](__m256 h) { return _mm256_cvttps_epi32(h); })

#define _mm512_reduce_add_epi32 emulated::sum_lanes
#define _mm256_dpbusd_avx_epi32 simde_mm256_dpbusd_epi32
// NOLINTEND(bugprone-reserved-identifier)
