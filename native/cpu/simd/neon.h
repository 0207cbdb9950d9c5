// NEON on AArch64. See scalar.h for what each operation means.
#pragma once

#include <arm_neon.h>

#include <cstdint>

#define SB_ISA neon

namespace sb::neon {

using F32 [[gnu::vector_size(16)]] = float;
using F64 [[gnu::vector_size(16)]] = double;
using I32 [[gnu::vector_size(16)]] = int32_t;
using I64 [[gnu::vector_size(16)]] = int64_t;
using U32 [[gnu::vector_size(16)]] = uint32_t;
using U64 [[gnu::vector_size(16)]] = uint64_t;

constexpr int kRegisters = 32;

SB_INLINE F32 fma(F32 a, F32 b, F32 c) { return vfmaq_f32(c, a, b); }
SB_INLINE F64 fma(F64 a, F64 b, F64 c) { return vfmaq_f64(c, a, b); }
SB_INLINE F32 sqrt(F32 x) { return vsqrtq_f32(x); }
SB_INLINE F64 sqrt(F64 x) { return vsqrtq_f64(x); }

SB_INLINE U64 multiply_wide(U64 a, uint32_t b) { return (U64)vmull_n_u32(vmovn_u64((uint64x2_t)a), b); }

template <class Mask>
SB_INLINE bool any(Mask mask) {
  return vmaxvq_u32((uint32x4_t)mask) != 0;
}

SB_INLINE F32 lookup(const float (&table)[8], U32 index) {
  const uint8x16x2_t bytes = {{(uint8x16_t)vld1q_f32(table), (uint8x16_t)vld1q_f32(table + 4)}};
  return (F32)vqtbl2q_u8(bytes, (uint8x16_t)((index & 7) * 0x04040404U + 0x03020100U));
}
SB_INLINE F64 lookup(const double (&table)[16], U64 index) {
  return F64{table[index[0] & 15], table[index[1] & 15]};
}

SB_INLINE F32 load_first(const float* from, int n) {
  return F32{n > 0 ? from[0] : 0, n > 1 ? from[1] : 0, n > 2 ? from[2] : 0, n > 3 ? from[3] : 0};
}
SB_INLINE F64 load_first(const double* from, int n) { return F64{n > 0 ? from[0] : 0, n > 1 ? from[1] : 0}; }

template <class T, class V>
SB_INLINE void store_first(T* to, V v, int n) {
  SB_UNROLL
  for (int i = 0; i < static_cast<int>(sizeof v / sizeof *to); ++i) {
    if (i < n) to[i] = v[i];
  }
}

SB_INLINE F64 load_wide(const float* from) { return vcvt_f64_f32(vld1_f32(from)); }
SB_INLINE void store_narrow(float* to, F64 v) { vst1_f32(to, vcvt_f32_f64(v)); }

SB_INLINE U32 load_uint16(const uint16_t* from) { return vmovl_u16(vld1_u16(from)); }
SB_INLINE void store_uint16(uint16_t* to, U32 v) { vst1_u16(to, vmovn_u32(v)); }
SB_INLINE F32 load_float16(const uint16_t* from) {
  return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from)));
}
SB_INLINE void store_float16(uint16_t* to, F32 v) { vst1_u16(to, vreinterpret_u16_f16(vcvt_f16_f32(v))); }

SB_INLINE void transpose(F32 (&r)[4]) {
  const F32 a = vzip1q_f32(r[0], r[2]), b = vzip1q_f32(r[1], r[3]);
  const F32 c = vzip2q_f32(r[0], r[2]), d = vzip2q_f32(r[1], r[3]);
  r[0] = vzip1q_f32(a, b);
  r[1] = vzip2q_f32(a, b);
  r[2] = vzip1q_f32(c, d);
  r[3] = vzip2q_f32(c, d);
}

SB_INLINE void transpose(F64 (&r)[2]) {
  const F64 first = vzip1q_f64(r[0], r[1]);
  r[1] = vzip2q_f64(r[0], r[1]);
  r[0] = first;
}

}  // namespace sb::neon
