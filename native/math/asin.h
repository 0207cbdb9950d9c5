// asin x is the angle of the point (sqrt(1 - x^2), x).
#pragma once

#include "math/atan2.h"
#include "math/wide.h"

namespace sb::SB_ISA::math {

SB_INLINE WidePair other_leg(F64 x) { return root(sum(wide_pair(1), -exact_product(x, x))); }

// Worst measured error: 0.500 ulp in float32, 0.991 in float64. Bound: 2.5.
[[gnu::noinline]] inline F64 asin(F64 x) {
  const WidePair other = other_leg(x);
  return angle(x, F64{}, other.high, other.low);
}

SB_INLINE F32 asin(F32 x) { return in_float64(asin, x); }

}  // namespace sb::SB_ISA::math
