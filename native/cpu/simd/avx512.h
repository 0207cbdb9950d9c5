// AVX-512 F, DQ, BW and VL. See scalar.h for what each operation means.
#pragma once

#include <immintrin.h>

#include <cstdint>

#define SB_ISA avx512

namespace sb::avx512 {

using F32 [[gnu::vector_size(64)]] = float;
using F64 [[gnu::vector_size(64)]] = double;
using I32 [[gnu::vector_size(64)]] = int32_t;
using I64 [[gnu::vector_size(64)]] = int64_t;
using U32 [[gnu::vector_size(64)]] = uint32_t;
using U64 [[gnu::vector_size(64)]] = uint64_t;

constexpr int kRegisters = 32;

SB_INLINE F32 fma(F32 a, F32 b, F32 c) { return _mm512_fmadd_ps(a, b, c); }
SB_INLINE F64 fma(F64 a, F64 b, F64 c) { return _mm512_fmadd_pd(a, b, c); }
// As in avx2.h.
SB_INLINE F32 fma_in_order(F32 a, F32 b, F32 sum) {
  asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
}
SB_INLINE F64 fma_in_order(F64 a, F64 b, F64 sum) {
  asm volatile("vfmadd231pd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
}
SB_INLINE F32 sqrt(F32 x) { return _mm512_sqrt_ps(x); }
SB_INLINE F64 sqrt(F64 x) { return _mm512_sqrt_pd(x); }

// Adds the products of two pairs of bfloat16 values to each lane. Only some CPUs with AVX-512 have it.
#define SB_PAIR_DOTS
inline bool has_pair_dots() { return __builtin_cpu_supports("avx512bf16"); }
SB_INLINE F32 dot_pairs(F32 a, F32 b, F32 sum) {
  asm volatile("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
}

SB_INLINE U64 multiply_wide(U64 a, uint32_t b) {
  return (U64)_mm512_mul_epu32((__m512i)a, _mm512_set1_epi64(b));
}

// GCC does not find these instructions from the comparisons in simd.h, which mean exactly the same.
SB_INLINE F32 min(F32 a, F32 b) { return _mm512_maskz_min_ps(0xffff, a, b); }
SB_INLINE F64 min(F64 a, F64 b) { return _mm512_maskz_min_pd(0xff, a, b); }
SB_INLINE F32 max(F32 a, F32 b) { return _mm512_maskz_max_ps(0xffff, a, b); }
SB_INLINE F64 max(F64 a, F64 b) { return _mm512_maskz_max_pd(0xff, a, b); }

template <class Mask>
SB_INLINE bool any(Mask mask) {
  return _mm512_movepi32_mask((__m512i)mask) != 0;
}

SB_INLINE bool any_less(F32 a, F32 b) { return _mm512_cmp_ps_mask(a, b, _CMP_LT_OQ) != 0; }
SB_INLINE bool any_less(F64 a, F64 b) { return _mm512_cmp_pd_mask(a, b, _CMP_LT_OQ) != 0; }

SB_INLINE F32 lookup(const float (&table)[8], U32 index) {
  const float* t = table;
  return _mm512_maskz_permutexvar_ps(
      0xffff, (__m512i)index,
      F32{t[0], t[1], t[2], t[3], t[4], t[5], t[6], t[7], t[0], t[1], t[2], t[3], t[4], t[5], t[6], t[7]});
}
SB_INLINE F64 lookup(const double (&table)[16], U64 index) {
  return _mm512_permutex2var_pd(_mm512_loadu_pd(table), (__m512i)index, _mm512_loadu_pd(table + 8));
}

SB_INLINE __mmask16 first(int n) { return static_cast<__mmask16>((1U << n) - 1); }
SB_INLINE F32 load_first(const float* from, int n) { return _mm512_maskz_loadu_ps(first(n), from); }
SB_INLINE F64 load_first(const double* from, int n) { return _mm512_maskz_loadu_pd(first(n), from); }
SB_INLINE void store_first(float* to, F32 v, int n) { _mm512_mask_storeu_ps(to, first(n), v); }
SB_INLINE void store_first(double* to, F64 v, int n) { _mm512_mask_storeu_pd(to, first(n), v); }

SB_INLINE F64 load_wide(const float* from) { return _mm512_cvtps_pd(_mm256_loadu_ps(from)); }
SB_INLINE void store_narrow(float* to, F64 v) { _mm256_storeu_ps(to, _mm512_cvtpd_ps(v)); }

SB_INLINE U32 load_uint16(const uint16_t* from) {
  return (U32)_mm512_cvtepu16_epi32(_mm256_loadu_si256((const __m256i*)from));
}
SB_INLINE void store_uint16(uint16_t* to, U32 v) {
  _mm256_storeu_si256((__m256i*)to, _mm512_cvtepi32_epi16((__m512i)v));
}
SB_INLINE F32 load_float16(const uint16_t* from) {
  return _mm512_cvtph_ps(_mm256_loadu_si256((const __m256i*)from));
}
SB_INLINE void store_float16(uint16_t* to, F32 v) {
  _mm256_storeu_si256((__m256i*)to, _mm512_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}

// Transposes the 4 x 4 square of 128-bit quarters held by t[0], t[step], t[2 step] and t[3 step].
template <int kStep, class V>
SB_INLINE void transpose_quarters(const V* t, V* r) {
  const F32 a = _mm512_shuffle_f32x4((F32)t[0], (F32)t[kStep], 0x88);
  const F32 b = _mm512_shuffle_f32x4((F32)t[2 * kStep], (F32)t[3 * kStep], 0x88);
  const F32 c = _mm512_shuffle_f32x4((F32)t[0], (F32)t[kStep], 0xdd);
  const F32 d = _mm512_shuffle_f32x4((F32)t[2 * kStep], (F32)t[3 * kStep], 0xdd);
  r[0] = (V)_mm512_shuffle_f32x4(a, b, 0x88);
  r[kStep] = (V)_mm512_shuffle_f32x4(c, d, 0x88);
  r[2 * kStep] = (V)_mm512_shuffle_f32x4(a, b, 0xdd);
  r[3 * kStep] = (V)_mm512_shuffle_f32x4(c, d, 0xdd);
}

SB_INLINE void transpose(F32 (&r)[16]) {
  F32 t[16];
  SB_UNROLL
  for (int i = 0; i < 16; i += 4) {
    const F32 a = _mm512_unpacklo_ps(r[i], r[i + 1]), b = _mm512_unpacklo_ps(r[i + 2], r[i + 3]);
    const F32 c = _mm512_unpackhi_ps(r[i], r[i + 1]), d = _mm512_unpackhi_ps(r[i + 2], r[i + 3]);
    t[i] = _mm512_shuffle_ps(a, b, 0x44);
    t[i + 1] = _mm512_shuffle_ps(a, b, 0xee);
    t[i + 2] = _mm512_shuffle_ps(c, d, 0x44);
    t[i + 3] = _mm512_shuffle_ps(c, d, 0xee);
  }
  SB_UNROLL
  for (int i = 0; i < 4; ++i) transpose_quarters<4>(t + i, r + i);
}

SB_INLINE void transpose(F64 (&r)[8]) {
  F64 t[8];
  SB_UNROLL
  for (int i = 0; i < 8; i += 2) {
    t[i] = _mm512_unpacklo_pd(r[i], r[i + 1]);
    t[i + 1] = _mm512_unpackhi_pd(r[i], r[i + 1]);
  }
  transpose_quarters<2>(t, r);
  transpose_quarters<2>(t + 1, r + 1);
}

// See avx2.h.
SB_INLINE F32 splat_quad(const float* from) { return _mm512_broadcast_f32x4(_mm_loadu_ps(from)); }
SB_INLINE F64 splat_quad(const double* from) { return _mm512_broadcast_f64x4(_mm256_loadu_pd(from)); }
SB_INLINE void transpose_quads(F32 (&r)[4]) { transpose_quarters<1>(r, r); }
SB_INLINE void transpose_quads(F64 (&r)[2]) {
  const F64 first = _mm512_shuffle_f64x2(r[0], r[1], 0x44);
  r[1] = _mm512_shuffle_f64x2(r[0], r[1], 0xee);
  r[0] = first;
}

}  // namespace sb::avx512
