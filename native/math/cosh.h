// cosh x = (e^|x| + e^-|x|) / 2.
#pragma once

#include "math/exp.h"
#include "math/wide.h"

namespace sb::SB_ISA::math {

// (e^a + sign e^-a) / 2 for a >= 0. The power of two comes last, because e^a overflows before the result.
SB_INLINE F64 hyperbolic(F64 a, double sign) {
  const Exponential<F64> e = exp_parts(as_pair(min(splat(711.0), a)));
  const WidePair rising = ordered_sum(splat(1.0), e.fraction);
  const F64 weight = sign * power_of_two(max(splat(-200.0), -2 * e.n) + shifter<F64>());
  return scale(sum(rising, quotient(as_pair(weight), rising)).high, e.n - 1);
}

// Worst measured error: 0.500 ulp in float32, 0.889 in float64. Bound: 2.5.
[[gnu::noinline]] inline F64 cosh(F64 x) { return hyperbolic(abs(x), 1); }

SB_INLINE F32 cosh(F32 x) { return in_float64(cosh, x); }

}  // namespace sb::SB_ISA::math
