// AVX2 with FMA and F16C. See scalar.h for what each operation means.
#pragma once

#include <immintrin.h>

#include <cstdint>

#define SB_ISA avx2

namespace sb::avx2 {

using F32 [[gnu::vector_size(32)]] = float;
using F64 [[gnu::vector_size(32)]] = double;
using I32 [[gnu::vector_size(32)]] = int32_t;
using I64 [[gnu::vector_size(32)]] = int64_t;
using U32 [[gnu::vector_size(32)]] = uint32_t;
using U64 [[gnu::vector_size(32)]] = uint64_t;

constexpr int kRegisters = 16;

SB_INLINE F32 fma(F32 a, F32 b, F32 c) { return _mm256_fmadd_ps(a, b, c); }
SB_INLINE F64 fma(F64 a, F64 b, F64 c) { return _mm256_fmadd_pd(a, b, c); }
// Left to itself, GCC reorders an unrolled tile until it runs out of registers.
SB_INLINE F32 fma_in_order(F32 a, F32 b, F32 sum) {
  asm volatile("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
  return sum;
}
SB_INLINE F64 fma_in_order(F64 a, F64 b, F64 sum) {
  asm volatile("vfmadd231pd %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
  return sum;
}
SB_INLINE F32 sqrt(F32 x) { return _mm256_sqrt_ps(x); }
SB_INLINE F64 sqrt(F64 x) { return _mm256_sqrt_pd(x); }

SB_INLINE U64 multiply_wide(U64 a, uint32_t b) {
  return (U64)_mm256_mul_epu32((__m256i)a, _mm256_set1_epi64x(b));
}

// GCC does not find these instructions from the comparisons in simd.h, which mean exactly the same.
SB_INLINE F32 min(F32 a, F32 b) { return _mm256_min_ps(a, b); }
SB_INLINE F64 min(F64 a, F64 b) { return _mm256_min_pd(a, b); }
SB_INLINE F32 max(F32 a, F32 b) { return _mm256_max_ps(a, b); }
SB_INLINE F64 max(F64 a, F64 b) { return _mm256_max_pd(a, b); }

template <class Mask>
SB_INLINE bool any(Mask mask) {
  return _mm256_movemask_ps((__m256)mask) != 0;
}

SB_INLINE F32 lookup(const float (&table)[8], U32 index) {
  return _mm256_permutevar8x32_ps(_mm256_loadu_ps(table), (__m256i)index);
}
SB_INLINE F64 lookup(const double (&table)[16], U64 index) {
  index &= 15;
  return F64{table[index[0]], table[index[1]], table[index[2]], table[index[3]]};
}

SB_INLINE __m256i first32(int n) { return (__m256i)(I32{0, 1, 2, 3, 4, 5, 6, 7} < n); }
SB_INLINE __m256i first64(int64_t n) { return (__m256i)(I64{0, 1, 2, 3} < n); }
SB_INLINE F32 load_first(const float* from, int n) { return _mm256_maskload_ps(from, first32(n)); }
SB_INLINE F64 load_first(const double* from, int n) { return _mm256_maskload_pd(from, first64(n)); }
// In pieces, since a masked store takes about ten cycles on AMD's cores.
SB_INLINE void store_first(float* to, F32 v, int n) {
  if (n == 8) return _mm256_storeu_ps(to, v);
  __m128 rest = _mm256_castps256_ps128(v);
  if (n & 4) {
    _mm_storeu_ps(to, rest);
    rest = _mm256_extractf128_ps(v, 1);
  }
  if (n & 2) {
    _mm_storeu_si64(to + (n & 4), (__m128i)rest);
    rest = _mm_movehl_ps(rest, rest);
  }
  if (n & 1) _mm_storeu_si32(to + (n & 6), (__m128i)rest);
}
SB_INLINE void store_first(double* to, F64 v, int n) {
  if (n == 4) return _mm256_storeu_pd(to, v);
  if (n & 2) _mm_storeu_pd(to, _mm256_castpd256_pd128(v));
  if (n & 1) to[n & 2] = v[n & 2];
}

SB_INLINE F64 load_wide(const float* from) { return _mm256_cvtps_pd(_mm_loadu_ps(from)); }
SB_INLINE void store_narrow(float* to, F64 v) { _mm_storeu_ps(to, _mm256_cvtpd_ps(v)); }

SB_INLINE U32 load_uint16(const uint16_t* from) {
  return (U32)_mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i*)from));
}
SB_INLINE void store_uint16(uint16_t* to, U32 v) {
  _mm_storeu_si128((__m128i*)to, _mm_packus_epi32(_mm256_castsi256_si128((__m256i)v),
                                                  _mm256_extracti128_si256((__m256i)v, 1)));
}
SB_INLINE F32 load_float16(const uint16_t* from) {
  return _mm256_cvtph_ps(_mm_loadu_si128((const __m128i*)from));
}
SB_INLINE void store_float16(uint16_t* to, F32 v) {
  _mm_storeu_si128((__m128i*)to, _mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}

SB_INLINE void transpose(F32 (&r)[8]) {
  F32 t[8];
  SB_UNROLL
  for (int i = 0; i < 8; i += 4) {
    const F32 a = _mm256_unpacklo_ps(r[i], r[i + 1]), b = _mm256_unpacklo_ps(r[i + 2], r[i + 3]);
    const F32 c = _mm256_unpackhi_ps(r[i], r[i + 1]), d = _mm256_unpackhi_ps(r[i + 2], r[i + 3]);
    t[i] = _mm256_shuffle_ps(a, b, 0x44);
    t[i + 1] = _mm256_shuffle_ps(a, b, 0xee);
    t[i + 2] = _mm256_shuffle_ps(c, d, 0x44);
    t[i + 3] = _mm256_shuffle_ps(c, d, 0xee);
  }
  SB_UNROLL
  for (int i = 0; i < 4; ++i) {
    r[i] = _mm256_permute2f128_ps(t[i], t[i + 4], 0x20);
    r[i + 4] = _mm256_permute2f128_ps(t[i], t[i + 4], 0x31);
  }
}

SB_INLINE void transpose(F64 (&r)[4]) {
  const F64 a = _mm256_unpacklo_pd(r[0], r[1]), b = _mm256_unpacklo_pd(r[2], r[3]);
  const F64 c = _mm256_unpackhi_pd(r[0], r[1]), d = _mm256_unpackhi_pd(r[2], r[3]);
  r[0] = _mm256_permute2f128_pd(a, b, 0x20);
  r[1] = _mm256_permute2f128_pd(c, d, 0x20);
  r[2] = _mm256_permute2f128_pd(a, b, 0x31);
  r[3] = _mm256_permute2f128_pd(c, d, 0x31);
}

// Only vectors of more than four lanes have these two. A quad is four neighbouring values.
SB_INLINE F32 splat_quad(const float* from) {
  const __m128 quad = _mm_loadu_ps(from);
  return _mm256_set_m128(quad, quad);
}
SB_INLINE void transpose_quads(F32 (&r)[2]) {
  const F32 first = _mm256_permute2f128_ps(r[0], r[1], 0x20);
  r[1] = _mm256_permute2f128_ps(r[0], r[1], 0x31);
  r[0] = first;
}

}  // namespace sb::avx2
