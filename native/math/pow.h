// x^y = exp(y log |x|), with the exponent in two words, and the special cases of C99.
#pragma once

#include "math/exp.h"
#include "math/log.h"

namespace sb::SB_ISA::math {

// Worst measured error: 0.863 ulp in float32, 0.885 in float64. Bound: 2.5.
template <class V>
[[gnu::noinline]] V pow(V x, V y) {
  const V one = constant<V>(1);
  const V a = abs(x);
  const Pair<V> logarithm = log_pair(a);
  Pair<V> w = exact_product(y, finish_log(a, logarithm.high));
  w.low = fma(y, logarithm.low, w.low);
  const Exponential<V> e = exp_parts(w);
  V result = select(a == 1, one, finish_exp(w.high, e.fraction + 1, e.n));
  if (any(copysign(one, x) < 0)) {
    const auto integer = is_integer(abs(y));
    // Halving may round the smallest subnormal to 0, but that is no integer in the first place.
    const V odd_sign = select(is_integer(abs(y) * constant<V>(0.5)), one, x);
    const V otherwise = select((x < 0) & (a < infinity<V>()), not_a_number<V>(), result);
    result = select(integer, copysign(result, odd_sign), otherwise);
  }
  return select(y == 0, one, result);
}

}  // namespace sb::SB_ISA::math
