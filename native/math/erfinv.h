// The inverse of erf: a fitted guess, good to six digits, and one step of Halley's method.
#pragma once

#include "math/erfc.h"
#include "math/wide.h"

namespace sb::SB_ISA::math {

// Worst measured error: 0.500 ulp in float32, 1.303 in float64. Bound: 2.5.
[[gnu::noinline]] inline F64 erfinv(F64 y) {
  const F64 a = abs(y);
  const F64 x = a * polynomial(sqrt(-log(fma(-a, a, splat(1.0)))) - 3, Constants<F64>::kErfinv);
  // a - erf x, in a form where the cancellation is exact.
  const F64 miss =
      select(x < 1, fma(-x, polynomial(x * x, Constants<F64>::kErfNear), a - x), erfc(x) - (1 - a));
  const F64 step = miss * (Constants<F64>::kHalfSqrtPi * exp(x * x));
  return copysign(select(a == 1, infinity<F64>(), x + step / fma(-x, step, splat(1.0))), y);
}

SB_INLINE F32 erfinv(F32 y) { return in_float64(erfinv, y); }

}  // namespace sb::SB_ISA::math
