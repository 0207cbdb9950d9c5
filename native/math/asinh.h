// asinh |x| = log(|x| + sqrt(x^2 + 1)).
#pragma once

#include "math/acosh.h"
#include "math/wide.h"

namespace sb::SB_ISA::math {

// Worst measured error: 0.500 ulp in float32, 0.500 in float64. Bound: 2.5.
[[gnu::noinline]] inline F64 asinh(F64 x) {
  return select(abs(x) < kLinearBelow, x, copysign(inverse_hyperbolic(abs(x), 1), x));
}

SB_INLINE F32 asinh(F32 x) { return in_float64(asinh, x); }

}  // namespace sb::SB_ISA::math
