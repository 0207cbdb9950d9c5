// x/2 (1 + tanh(sqrt(2/pi) (x + 0.044715 x^3))), as x / (1 + e^w), which does not cancel for negative x.
#pragma once

#include "math/logistic.h"
#include "math/pair.h"

namespace sb::SB_ISA::math {

// w = x (A + B x^2). The exponential multiplies its relative error by w, so it needs a second word.
template <class V>
SB_INLINE Pair<V> gelu_tanh_exponent(V x) {
  const Pair<V> a = pair_of(Constants<V>::kGeluLinear);
  const Pair<V> b = pair_of(Constants<V>::kGeluCubic);
  const Pair<V> square = exact_product(x, x);
  const V high = fma(b.high, square.high, a.high);
  const V rounding = fma(b.high, square.high, a.high - high);  // a.high is short, so the difference is exact
  const V low = fma(b.high, square.low, fma(b.low, square.high, a.low)) + rounding;
  const Pair<V> w = exact_product(x, high);
  return {w.high, fma(x, low, w.low)};
}

// Worst measured error: 1.987 ulp in float32, 1.948 in float64. Bound: 2.5.
template <class V>
SB_INLINE V gelu_tanh(V x) {
  const Exponential<V> e = exp_parts(gelu_tanh_exponent(min(constant<V>(8), x)));
  const V y = logistic(x, e);
  const V limit = constant<V>(-9.5, -21);
  if (any_less(x, limit)) [[unlikely]] {
    const auto vanishes = x < constant<V>(-11, -22);
    return select(vanishes, constant<V>(-0.0), select(x < limit, logistic_tail(x, e), y));
  }
  return y;
}

}  // namespace sb::SB_ISA::math
