// NEON's share of the vector vocabulary. avx2/primitives.h says what each function means.
#pragma once

#include <arm_neon.h>

#define LOWBIT_VECTOR_BYTES 16
#define LOWBIT_VECTOR_CONSTRAINT "+w"
#define LOWBIT_OWN_PAIR_SUMS
#include "kernels/cpu/simd/vectors.h"

namespace lowbit::neon {

constexpr IsaMask kIsaMask = kNeon;
constexpr int64_t kRegisters = 32;
constexpr double kRelativeTime = 1;

LOWBIT_INLINE F32 splat(float value) { return F32(vdupq_n_f32(value)); }
LOWBIT_INLINE I32 splat(int32_t value) { return I32(vdupq_n_s32(value)); }
LOWBIT_INLINE U8 splat_sixteen(const void* from) { return load<U8>(from); }
LOWBIT_INLINE I32 lane_numbers() { return I32{0, 1, 2, 3}; }

LOWBIT_INLINE F32 fma(F32 a, F32 b, F32 c) {
  return F32(vfmaq_f32(float32x4_t(c), float32x4_t(a), float32x4_t(b)));
}

// fmin and fminnm each treat a NaN or a signed zero in their own way, which would change bytes.
LOWBIT_INLINE F32 lesser(F32 a, F32 b) { return a < b ? a : b; }
LOWBIT_INLINE F32 greater(F32 a, F32 b) { return a > b ? a : b; }
LOWBIT_INLINE I32 greater(I32 a, I32 b) { return I32(vmaxq_s32(int32x4_t(a), int32x4_t(b))); }
LOWBIT_INLINE U8 lesser(U8 a, U8 b) { return U8(vminq_u8(uint8x16_t(a), uint8x16_t(b))); }
LOWBIT_INLINE U8 greater(U8 a, U8 b) { return U8(vmaxq_u8(uint8x16_t(a), uint8x16_t(b))); }
LOWBIT_INLINE U8 magnitude_of(I8 value) { return U8(vabsq_s8(int8x16_t(value))); }

LOWBIT_INLINE I32 either_is_nan(F32 a, F32 b) {
  const float32x4_t keeps_nan = vmaxq_f32(float32x4_t(a), float32x4_t(b));
  return ~I32(vceqq_f32(keeps_nan, keeps_nan));
}
LOWBIT_INLINE bool any(I32 mask) { return vmaxvq_u32(uint32x4_t(mask)) != 0; }

LOWBIT_INLINE F32 to_float(I32 value) { return F32(vcvtq_f32_s32(int32x4_t(value))); }
LOWBIT_INLINE I32 round_to_int(F32 value) { return I32(vcvtnq_s32_f32(float32x4_t(value))); }
LOWBIT_INLINE I32 truncate_to_int(F32 value) { return I32(vcvtq_s32_f32(float32x4_t(value))); }
LOWBIT_INLINE F32 round_to_f16(F32 value) {
  return F32(vcvt_f32_f16(vcvt_f16_f32(float32x4_t(value))));
}

LOWBIT_INLINE U8 pick_bytes(U8 bytes, U8 picks) {
  return U8(vqtbl1q_u8(uint8x16_t(bytes), uint8x16_t(picks)));
}
LOWBIT_INLINE F32 pick_lanes(F32 values, I32 lanes) {
  return F32(pick_bytes(U8(values), U8(lanes * 0x04040404 + 0x03020100)));
}

LOWBIT_INLINE F32 look_up_floats(const float* table, I32 index) {
  return F32(vqtbl4q_u8(vld1q_u8_x4(reinterpret_cast<const uint8_t*>(table)),
                        uint8x16_t(index * 0x04040404 + 0x03020100)));
}

LOWBIT_INLINE I32 widen_u8(const void* from) {
  return I32(pick_bytes(U8(splat(load<int32_t>(from))), U8(U32(lane_numbers()) + 0x80808000U)));
}
LOWBIT_INLINE I32 widen_i8(const void* from) {
  return I32(pick_bytes(U8(splat(load<int32_t>(from))), U8(lane_numbers() << 24))) >> 24;
}
LOWBIT_INLINE U32 widen_u16(const void* from) { return U32(vmovl_u16(load<uint16x4_t>(from))); }
LOWBIT_INLINE F32 widen_f16(const void* from) { return F32(vcvt_f32_f16(load<float16x4_t>(from))); }
LOWBIT_INLINE FourFloats widen_f16_pair(const void* from) {
  return vcvt_f32_f16(vcreate_f16(load<uint32_t>(from)));
}
LOWBIT_INLINE U16 widen_u8_to_16(const void* from) { return U16(vmovl_u8(load<uint8x8_t>(from))); }
LOWBIT_INLINE I16 widen_i8_to_16(const void* from) { return I16(vmovl_s8(load<int8x8_t>(from))); }

LOWBIT_INLINE F32 widen_f16(U16 halves, int64_t which) {
  const auto all = float16x8_t(halves);
  return F32(which == 0 ? vcvt_f32_f16(vget_low_f16(all)) : vcvt_high_f32_f16(all));
}

LOWBIT_INLINE TwoVectors widen_pairs(DType dtype, const uint8_t* from) {
  const bool is_f32 = dtype == DType::kF32;
  const auto a = float32x4_t(is_f32 ? load<F32>(from) : widen_f16(from));
  const auto b = float32x4_t(is_f32 ? load<F32>(from + 16) : widen_f16(from + 8));
  return {F32(vuzp1q_f32(a, b)), F32(vuzp2q_f32(a, b))};
}

template <int Shift>
LOWBIT_INLINE I16 even_bytes_shifted(I8 bytes) {
  return I16(U16(bytes) << 8) >> (8 - Shift);
}

LOWBIT_INLINE F32 load_fours(const uint8_t* from, int64_t /*stride*/) { return load<F32>(from); }

LOWBIT_INLINE I16 pack(I32 a, I32 b) {
  return I16(vqmovn_high_s32(vqmovn_s32(int32x4_t(a)), int32x4_t(b)));
}
LOWBIT_INLINE I8 pack(I16 a, I16 b) {
  return I8(vqmovn_high_s16(vqmovn_s16(int16x8_t(a)), int16x8_t(b)));
}
LOWBIT_INLINE U8 pack_unsigned(I16 a, I16 b) {
  return U8(vqmovun_high_s16(vqmovun_s16(int16x8_t(a)), int16x8_t(b)));
}
LOWBIT_INLINE void store_packed(uint8_t* to, U8 packed) { store(to, packed); }

LOWBIT_INLINE void narrow_to_f16(void* to, F32 value) {
  store(to, vcvt_f16_f32(float32x4_t(value)));
}
LOWBIT_INLINE void narrow_to_u16(void* to, U32 value) { store(to, vmovn_u32(uint32x4_t(value))); }
LOWBIT_INLINE void narrow_to_i16(void* to, I32 value) { store(to, vqmovn_s32(int32x4_t(value))); }
LOWBIT_INLINE void narrow_to_u8(void* to, U16 value) { store(to, vmovn_u16(uint16x8_t(value))); }
LOWBIT_INLINE void narrow_to_u8(void* to, I32 value) {
  store(to, U32(pick_bytes(U8(value), U8(splat(0x0C080400))))[0]);
}
LOWBIT_INLINE void narrow_to_i8(void* to, I32 value) {
  const int16x4_t words = vqmovn_s32(int32x4_t(value));
  store(to, vget_lane_s32(int32x2_t(vqmovn_s16(vcombine_s16(words, words))), 0));
}

// Arm cores notice for themselves that whole lines are being written, and stop reading them in.
constexpr bool kCanStream = false;
LOWBIT_INLINE void stream(float* to, F32 value) { store(to, value); }
LOWBIT_INLINE void finish_streaming() {}

// Neighbours are added only at the end.
struct PairSums {
  int32x4_t low = {};
  int32x4_t high = {};

  LOWBIT_INLINE void add(I16 a, I16 b) {
    low = vmlal_s16(low, vget_low_s16(int16x8_t(a)), vget_low_s16(int16x8_t(b)));
    high = vmlal_high_s16(high, int16x8_t(a), int16x8_t(b));
  }
  LOWBIT_INLINE I32 total() const { return I32(vpaddq_s32(low, high)); }
};

LOWBIT_INLINE I32 multiply_pairs(I16 a, I16 b) {
  return I32(vpaddq_s32(vmull_s16(vget_low_s16(int16x8_t(a)), vget_low_s16(int16x8_t(b))),
                        vmull_high_s16(int16x8_t(a), int16x8_t(b))));
}

LOWBIT_INLINE F32 zip_low(F32 a, F32 b) { return F32(vzip1q_f32(float32x4_t(a), float32x4_t(b))); }
LOWBIT_INLINE F32 zip_high(F32 a, F32 b) { return F32(vzip2q_f32(float32x4_t(a), float32x4_t(b))); }

LOWBIT_INLINE FourFloats four_lanes(F32 value, int64_t /*which*/) { return value; }

LOWBIT_INLINE F32 four_of_each(const F32* vectors, int64_t /*which*/) { return vectors[0]; }

LOWBIT_INLINE float greatest_lane(F32 value) { return vmaxvq_f32(float32x4_t(value)); }
LOWBIT_INLINE int32_t sum_of_lanes(I32 value) { return vaddvq_s32(int32x4_t(value)); }

}  // namespace lowbit::neon
