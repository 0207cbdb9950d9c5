// Rounding to the two half types.
#pragma once

#include "base/types.h"
#include "simd/simd.h"

namespace sb::SB_ISA {

SB_INLINE F32 round_to_bfloat16(F32 v) {
  const U32 bits = to_bits(v);
  const U32 nearest_even = bits + 0x7fffU + (bits >> 16 & 1U);
  return from_bits<F32>(select(v == v, nearest_even, bits | 0x400000U) & 0xffff0000U);
}

// The value that v would have after being stored as `dtype`, a half type.
SB_INLINE F32 round_to_half(F32 v, DType dtype) {
  if (dtype == DType::bfloat16) return round_to_bfloat16(v);
  uint16_t halves[kLanes<float>];
  store_float16(halves, v);
  return load_float16(halves);
}

}  // namespace sb::SB_ISA
