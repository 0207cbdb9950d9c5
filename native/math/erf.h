// erf x: an odd polynomial below 1, and 1 - erfc x from there on.
#pragma once

#include "math/common.h"
#include "math/exp.h"

namespace sb::SB_ISA::math {

// Worst measured error: 1.235 ulp in float32, 1.182 in float64. Bound: 2.5.
template <class V>
SB_INLINE V erf(V x) {
  const V a = min(constant<V>(4, 6), abs(x));
  V y = fma(a, polynomial(a * a, Constants<V>::kErfNear), a);
  const auto far = a >= 1;
  if (any(far)) {
    const Exponential<V> e = exp_parts(fma(-a, a, polynomial(a - 1, Constants<V>::kErfFar)));
    y = select(far, fma(-power_of_two(e.shifted), e.fraction + 1, constant<V>(1)), y);
  }
  return flip_sign(y, sign_bit(x));
}

}  // namespace sb::SB_ISA::math
