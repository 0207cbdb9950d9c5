// The steps of LU, Cholesky and triangular solves.
#pragma once

#include <cstdint>

#include "simd/simd.h"

namespace sb::SB_ISA {

// Numbers of the contract. With one chain, each term would round at the size of the element that it is taken
// from, and a matrix with a strong diagonal would get several times LAPACK's error.
constexpr int64_t kShortGroup = 8, kLongGroup = kShortGroup * kShortGroup;

// x less left(k) right(k), for each k below `count`: in long groups, then short ones, then one by one.
template <class Left, class Right>
SB_INLINE F64 less_products(F64 x, int64_t count, Left left, Right right) {
  int64_t k = 0;
  for (int64_t size = kLongGroup; size > 1 && count >= kShortGroup; size /= kShortGroup) {
    while (k + size <= count) {
      F64 sum{};
      for (const int64_t end = k + size; k < end; ++k) sum = fma(left(k), right(k), sum);
      x -= sum;
    }
  }
  for (; k < count; ++k) x = fma(-left(k), right(k), x);
  return x;
}

// Whether a later candidate of this size replaces the best pivot so far. The first NaN wins.
template <class V>
SB_INLINE auto is_better_pivot(V size, V best) {
  return (best == best) & ((size > best) | (size != size));  // NOLINT(misc-redundant-expression)
}

// Below a pivot of zero there are only zeros, which stay.
SB_INLINE F64 lu_divisor(F64 pivot) { return select(pivot == 0, splat(1.0), pivot); }

// A failed diagonal value stays as it is, so that a caller can tell a negative one from NaN.
SB_INLINE F64 cholesky_divisor(F64 diagonal) { return select(diagonal > 0, sqrt(diagonal), diagonal); }

}  // namespace sb::SB_ISA
