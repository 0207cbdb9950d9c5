// acos x is the angle of the point (x, sqrt(1 - x^2)).
#pragma once

#include "math/asin.h"
#include "math/wide.h"

namespace sb::SB_ISA::math {

// Worst measured error: 0.500 ulp in float32, 0.937 in float64. Bound: 2.5.
[[gnu::noinline]] inline F64 acos(F64 x) {
  const WidePair other = other_leg(x);
  return angle(other.high, other.low, x, F64{});
}

SB_INLINE F32 acos(F32 x) { return in_float64(acos, x); }

}  // namespace sb::SB_ISA::math
