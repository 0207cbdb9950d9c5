// log(1 + x), with the sum kept exact.
#pragma once

#include "math/wide.h"

namespace sb::SB_ISA::math {

// Worst measured error: 0.500 ulp in float32, 0.655 in float64. Bound: 2.5.
[[gnu::noinline]] inline F64 log1p(F64 x) {
  const WidePair u = exact_sum(splat(1.0), x);
  return select(x == 0, x, finish_log(u.high, rounded(log_wide(u))));
}

SB_INLINE F32 log1p(F32 x) { return in_float64(log1p, x); }

}  // namespace sb::SB_ISA::math
