// atan x is the angle of the point (1, x).
#pragma once

#include "math/atan2.h"
#include "math/wide.h"

namespace sb::SB_ISA::math {

// Worst measured error: 0.500 ulp in float32, 1.037 in float64. Bound: 2.5.
[[gnu::noinline]] inline F64 atan(F64 x) { return atan2(x, splat(1.0)); }

SB_INLINE F32 atan(F32 x) { return in_float64(atan, x); }

}  // namespace sb::SB_ISA::math
