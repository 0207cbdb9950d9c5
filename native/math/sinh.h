// sinh |x| = (e^|x| - e^-|x|) / 2.
#pragma once

#include "math/cosh.h"
#include "math/wide.h"

namespace sb::SB_ISA::math {

// Worst measured error: 0.500 ulp in float32, 1.693 in float64. Bound: 2.5.
[[gnu::noinline]] inline F64 sinh(F64 x) {
  return select(abs(x) < kLinearBelow, x, copysign(hyperbolic(abs(x), -1), x));
}

SB_INLINE F32 sinh(F32 x) { return in_float64(sinh, x); }

}  // namespace sb::SB_ISA::math
