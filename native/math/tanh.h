// tanh a = (1 - e^-2a) / (1 + e^-2a). With e^-2a = s (1 - 2h), one formula serves small and large a.
#pragma once

#include "math/common.h"

namespace sb::SB_ISA::math {

// Worst measured error: 1.976 ulp in float32, 2.032 in float64. Bound: 2.5.
template <class V>
SB_INLINE V tanh(V x) {
  const V half = constant<V>(0.5);
  const V a = min(constant<V>(10, 20), abs(x));
  const V shifted = fma(a, splat(-2 * Constants<V>::kLog2E), shifter<V>());
  // One part of ln 2 is enough: its error grows as n, and its effect shrinks as 2^n.
  const V r = fma(shifted - shifter<V>(), splat(Constants<V>::kLn2 / 2), a);
  const V h = fma(r * r, polynomial(r, Constants<V>::kTanh), r);
  const V s = power_of_two(shifted);
  return flip_sign(fma(s, h, fma(s, -half, half)) / fma(-s, h, fma(s, half, half)), sign_bit(x));
}

}  // namespace sb::SB_ISA::math
