// e^x - 1 = 2^n fraction + (2^n - 1).
#pragma once

#include "math/exp.h"
#include "math/wide.h"

namespace sb::SB_ISA::math {

// Worst measured error: 0.500 ulp in float32, 1.570 in float64. Bound: 2.5.
[[gnu::noinline]] inline F64 expm1(F64 x) {
  const Exponential<F64> e = exp_parts(as_pair(max(splat(-40.0), x)));
  const F64 s = power_of_two(e.shifted);
  const F64 y = select(x > 700, finish_exp(x, e.fraction + 1, e.n), fma(s, e.fraction, s - 1));
  return select(x == 0, x, y);
}

SB_INLINE F32 expm1(F32 x) { return in_float64(expm1, x); }

}  // namespace sb::SB_ISA::math
