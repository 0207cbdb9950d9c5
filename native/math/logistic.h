// v / (1 + e^w): the shape of sigmoid, silu and gelu_tanh.
#pragma once

#include "math/common.h"
#include "math/exp.h"

namespace sb::SB_ISA::math {

// For |w| small enough that 2^n is normal. Adding the larger of 1 and 2^n last leaves one full rounding.
template <class V>
SB_INLINE V logistic(V v, Exponential<V> e) {
  const V one = constant<V>(1);
  const V s = power_of_two(e.shifted);
  return v / (fma(s, e.fraction, min(s, one)) + max(s, one));
}

// For w so large that the 1 is lost, and that e^w may overflow although the result is not yet zero.
template <class V>
SB_INLINE V logistic_tail(V v, Exponential<V> e) {
  return scale(v / (e.fraction + 1), -e.n);
}

// v / (1 + e^-x).
template <class V>
SB_INLINE V times_sigmoid(V v, V x) {
  const Exponential<V> e = exp_parts(max(constant<V>(-40), -x));
  const V y = logistic(v, e);
  const V limit = constant<V>(-80, -700);
  if (any_less(x, limit)) [[unlikely]] {
    const auto vanishes = x < constant<V>(-110, -760);
    return select(vanishes, copysign(V{}, v), select(x < limit, logistic_tail(v, e), y));
  }
  return y;
}

}  // namespace sb::SB_ISA::math
