// e^x = 2^n e^r, where n is the integer nearest to x / ln 2.
#pragma once

#include "math/common.h"
#include "math/pair.h"

namespace sb::SB_ISA::math {

// n + shifter.
template <class V>
SB_INLINE V shifted_exponent(V x) {
  return fma(x, splat(Constants<V>::kLog2E), shifter<V>());
}

// e^r - 1 for |r| <= ln 2 / 2.
template <class V>
SB_INLINE V expm1_reduced(V r) {
  return fma(r * r, polynomial(r, Constants<V>::kExp), r);
}

// The number 2^n (1 + fraction), for functions that have more to do before they round.
template <class V>
struct Exponential {
  V shifted, n, fraction;
};

template <class V>
SB_INLINE Exponential<V> exp_parts(V x) {
  const auto [ln2, ln2_low] = pair_of(Constants<V>::kLn2Parts);
  const V shifted = shifted_exponent(x);
  const V n = shifted - shifter<V>();
  return {shifted, n, expm1_reduced(fma(n, -ln2_low, fma(n, -ln2, x)))};
}

// The low part joins the reduced argument last, which also saves that argument's rounding.
template <class V>
SB_INLINE Exponential<V> exp_parts(Pair<V> x) {
  const auto [ln2, ln2_low] = pair_of(Constants<V>::kLn2Parts);
  const V shifted = shifted_exponent(x.high);
  const V n = shifted - shifter<V>();
  const V high = fma(n, -ln2, x.high);
  const V low = fma(n, -ln2_low, x.low);
  const V r = high + low;
  return {shifted, n, high + fma(r * r, polynomial(r, Constants<V>::kExp), low)};
}

// e^x from its significand and exponent, for any x. Lanes that must give 0 or infinity are not scaled, so
// masked attention scores meet no subnormal arithmetic.
template <class V>
SB_INLINE V finish_exp(V x, V significand, V n) {
  const auto vanishes = x < constant<V>(-104, -746);
  const auto overflows = x > constant<V>(89, 710);
  const V y = scale(significand, select(vanishes | overflows, V{}, n));
  return select(vanishes, V{}, select(overflows, infinity<V>(), y));
}

// Worst measured error: 0.913 ulp in float32, 0.865 in float64. Bound: 1.
template <class V>
SB_INLINE V exp(V x) {
  const auto [ln2, ln2_low] = pair_of(Constants<V>::kLn2Parts);
  const V one = constant<V>(1);
  const V shifted = shifted_exponent(x);
  const V n = shifted - shifter<V>();
  const V r = fma(n, -ln2_low, fma(n, -ln2, x));
  // 1 + expm1_reduced(r) would pass 1 ulp.
  const V significand = fma(fma(polynomial(r, Constants<V>::kExp), r, one), r, one);
  if (any_less(constant<V>(87, 708), abs(x))) [[unlikely]] {
    // Scaling is exact in the other lanes, so they get the same bits by either route.
    return finish_exp(x, significand, n);
  }
  return significand * power_of_two(shifted);
}

}  // namespace sb::SB_ISA::math
