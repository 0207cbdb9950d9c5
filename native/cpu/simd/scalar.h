// Width 1: plain numbers. This header also documents what every instruction set provides.
#pragma once

#include <cstdint>

#define SB_ISA scalar

namespace sb::scalar {

using F32 = float;
using F64 = double;
using I32 = int32_t;
using I64 = int64_t;
using U32 = uint32_t;
using U64 = uint64_t;

constexpr int kRegisters = 16;

// Without an fma unit these call the C library, whose fma is exact by definition.
SB_INLINE F32 fma(F32 a, F32 b, F32 c) { return __builtin_fmaf(a, b, c); }
SB_INLINE F64 fma(F64 a, F64 b, F64 c) { return __builtin_fma(a, b, c); }
SB_INLINE F32 sqrt(F32 x) { return __builtin_sqrtf(x); }
SB_INLINE F64 sqrt(F64 x) { return __builtin_sqrt(x); }

// The low 32 bits of each lane times b, as a 64-bit product.
SB_INLINE U64 multiply_wide(U64 a, uint32_t b) { return (a & 0xffffffffU) * b; }

// Whether a comparison holds in any lane.
SB_INLINE bool any(bool mask) { return mask; }

// A many-way select: each lane takes the entry that the low bits of its index name.
SB_INLINE F32 lookup(const float (&table)[8], U32 index) { return table[index & 7]; }
SB_INLINE F64 lookup(const double (&table)[16], U64 index) { return table[index & 15]; }

// The first n lanes, 0 <= n <= width. Other lanes load as +0, and their memory is not touched.
SB_INLINE F32 load_first(const float* from, int n) { return n > 0 ? *from : 0; }
SB_INLINE F64 load_first(const double* from, int n) { return n > 0 ? *from : 0; }
SB_INLINE void store_first(float* to, F32 v, int n) {
  if (n > 0) *to = v;
}
SB_INLINE void store_first(double* to, F64 v, int n) {
  if (n > 0) *to = v;
}

// As many float32 values as F64 has lanes.
SB_INLINE F64 load_wide(const float* from) { return *from; }
SB_INLINE void store_narrow(float* to, F64 v) { *to = static_cast<float>(v); }

// As many 16-bit values as F32 has lanes.
SB_INLINE U32 load_uint16(const uint16_t* from) { return *from; }
SB_INLINE void store_uint16(uint16_t* to, U32 v) { *to = static_cast<uint16_t>(v); }

SB_INLINE F32 load_float16(const uint16_t* from) {
  const U32 sign = (*from & 0x8000U) << 16;
  const U32 rest = *from & 0x7fffU;
  if (rest >= 0x7c00U) return __builtin_bit_cast(F32, sign | 0x7f800000U | rest << 13);
  // Scaling moves the exponent bias from 15 to 127, and normalises subnormals.
  return __builtin_bit_cast(F32, sign | rest << 13) * 0x1p112F;
}

SB_INLINE void store_float16(uint16_t* to, F32 v) {
  const U32 bits = __builtin_bit_cast(U32, v);
  const U32 rest = bits & 0x7fffffffU;
  U32 half = 0;
  if (rest > 0x7f800000U) {
    half = 0x7e00U;
  } else if (rest >= 0x477ff000U) {  // 65520 and above round to infinity
    half = 0x7c00U;
  } else if (rest < 0x38800000U) {  // subnormal: the last place of 0.5 is 2^-24, so the add rounds for us
    half = __builtin_bit_cast(U32, __builtin_bit_cast(F32, rest) + 0.5F) - 0x3f000000U;
  } else {
    half = (rest - 0x38000000U + 0xfffU + (rest >> 13 & 1U)) >> 13;
  }
  *to = static_cast<uint16_t>(half | (bits >> 16 & 0x8000U));
}

// Transposes a square of width x width values.
SB_INLINE void transpose(F32 (& /*rows*/)[1]) {}
SB_INLINE void transpose(F64 (& /*rows*/)[1]) {}

}  // namespace sb::scalar
