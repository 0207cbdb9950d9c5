// gelu x = x Phi(x) = max(x, 0) - |x| Phi(-|x|), which does not cancel for negative x.
#pragma once

#include "math/normal_tail.h"

namespace sb::SB_ISA::math {

template <class V>
[[gnu::noinline]] V gelu_anywhere(V x) {
  // Past these, the result is 0 or x. The lower cap on positive x keeps its correction a normal number.
  const V a = min(abs(x), select(x < 0, constant<V>(14.75, 39), constant<V>(10)));
  const V half = a * constant<V>(0.5);
  const Exponential<V> e = normal_tail(a, half, Constants<V>::kGelu);
  return max(constant<V>(-0.0), x) - scale(fma(half, e.fraction, half), e.n);
}

// Worst measured error: 1.301 ulp. Bound: 2.5.
SB_INLINE F64 gelu(F64 x) { return gelu_anywhere(x); }

// The fast route, for x >= -7.5: log Phi(-a) is one polynomial in d = a - centre around each integer. The
// centres make its two leading coefficients all but exact, and the constant one a multiple of 2^-21, as the
// rounded ln 2 is. So taking out n ln 2 is exact, and the table absorbs the rounding of ln 2.
// Worst measured error: 2.035 ulp. Bound: 2.5.
SB_INLINE F32 gelu(F32 x) {
  const auto& table = Constants<F32>::kGeluNear;
  const F32 limit = splat(0x1.dffffep2F);
  const F32 a = min(abs(x), limit);
  const U32 piece = to_bits(a + 0x1p23F);
  const F32 d = a - lookup(table[0], piece);
  const F32 at_centre = lookup(table[1], piece);
  const F32 slope = lookup(table[2], piece);
  const F32 p = paired_horner<5>(d, [&](int i) { return lookup(table[i + 3], piece); });
  // The square term is near -d^2 / 2 everywhere, so n need not wait for the polynomial.
  const F32 shifted = shifted_exponent(fma(d * d, splat(-0.4375F), fma(slope, d, at_centre)));
  const F32 reduced = fma(shifted - shifter<F32>(), splat(-Constants<F32>::kLn2), at_centre);
  const F32 fraction = expm1_reduced(fma(d * d, p, fma(slope, d, reduced)));
  const F32 y = fma(-fma(a, fraction, a), power_of_two(shifted), max(splat(-0.0F), x));
  if (any_less(x, -limit)) [[unlikely]] {
    return select(x < -limit, gelu_anywhere(x), y);
  }
  return y;
}

}  // namespace sb::SB_ISA::math
