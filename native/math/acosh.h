// acosh x = log(x + sqrt(x^2 - 1)).
#pragma once

#include "math/wide.h"

namespace sb::SB_ISA::math {

// log(a + sqrt(a^2 + sign)). For large a, whose square may overflow, that is log a + ln 2.
SB_INLINE F64 inverse_hyperbolic(F64 a, double sign) {
  const auto large = a > 0x1p30;
  const WidePair argument = sum(as_pair(a), root(sum(exact_product(a, a), wide_pair(sign))));
  const WidePair logarithm = log_wide(select_pair(large, as_pair(a), argument));
  return finish_log(a, sum(logarithm, select_pair(large, ln2_pair(), wide_pair(0))).high);
}

// Worst measured error: 0.500 ulp in float32, 0.500 in float64. Bound: 2.5.
[[gnu::noinline]] inline F64 acosh(F64 x) {
  return select(x < 1, not_a_number<F64>(), inverse_hyperbolic(x, -1));
}

SB_INLINE F32 acosh(F32 x) { return in_float64(acosh, x); }

}  // namespace sb::SB_ISA::math
