// log(1 + e^x) = max(x, 0) + log(1 + e^-|x|), which cannot overflow.
#pragma once

#include "math/exp.h"
#include "math/log1p.h"
#include "math/wide.h"

namespace sb::SB_ISA::math {

// Worst measured error: 0.500 ulp in float32, 1.473 in float64. Bound: 2.5.
[[gnu::noinline]] inline F64 softplus(F64 x) { return max(x, F64{}) + log1p(exp(-abs(x))); }

SB_INLINE F32 softplus(F32 x) { return in_float64(softplus, x); }

}  // namespace sb::SB_ISA::math
