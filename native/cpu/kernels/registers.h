// Loops over a tile of registers, whose size must be known to the compiler.
#pragma once

#include <cstdint>
#include <type_traits>

#include "simd/simd.h"

namespace sb::SB_ISA {

constexpr int kAccumulators = kRegisters * 3 / 4;

// Hides where a pointer came from, so that the compiler keeps no values or addresses that follow from it.
template <class T>
SB_INLINE T* opaque(T* pointer) {
  asm volatile("" : "+r"(pointer));
  return pointer;
}

template <class V>
SB_INLINE V fma_in_order(V a, V b, V sum) {
  return fma(a, b, sum);
}

template <int kRows, int kVectors, class Body>
SB_INLINE void for_each_register(Body body) {
  SB_UNROLL
  for (int i = 0; i < kRows; ++i) {
    SB_UNROLL
    for (int v = 0; v < kVectors; ++v) body(i, v);
  }
}

// Calls body with n, or with kMost if that is less, as a compile-time constant. n is at least 1.
template <int kMost, class Body>
SB_INLINE void with_constant(int64_t n, Body body) {
  if constexpr (kMost > 1) {
    if (n < kMost) return with_constant<kMost - 1>(n, body);
  }
  body(std::integral_constant<int, kMost>{});
}

}  // namespace sb::SB_ISA
