// atanh |x| = log((1 + |x|) / (1 - |x|)) / 2.
#pragma once

#include "math/wide.h"

namespace sb::SB_ISA::math {

// Worst measured error: 0.500 ulp in float32, 0.500 in float64. Bound: 2.5.
[[gnu::noinline]] inline F64 atanh(F64 x) {
  const F64 a = abs(x);
  const WidePair ratio = quotient(ordered_sum(splat(1.0), a), ordered_sum(splat(1.0), -a));
  return select(a < kLinearBelow, x, copysign(finish_log(ratio.high, rounded(log_wide(ratio))) * 0.5, x));
}

SB_INLINE F32 atanh(F32 x) { return in_float64(atanh, x); }

}  // namespace sb::SB_ISA::math
