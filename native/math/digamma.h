// The derivative of lgamma. Near its zeros the error is small in absolute terms only.
#pragma once

#include "math/gamma.h"
#include "math/tan.h"
#include "math/wide.h"

namespace sb::SB_ISA::math {

// Worst measured error: 0.500 ulp in float32, 1.503 in float64, in ulps of max(|result|, 1). Bound: 2.5.
[[gnu::noinline]] inline F64 digamma(F64 x) {
  const F64 a = abs(x);
  WidePair z = reflected(x);
  WidePair climbed = wide_pair(0);
  for (int i = 0; i < kStirlingFrom && any(z.high < kStirlingFrom); ++i) {
    const auto below = z.high < kStirlingFrom;
    climbed = select_pair(below, sum(climbed, quotient(wide_pair(1), z)), climbed);
    z = select_pair(below, sum(z, wide_pair(1)), z);
  }
  const F64 inverse = 1 / z.high;
  const F64 series =
      inverse * fma(inverse, polynomial(inverse * inverse, Constants<F64>::kDigamma), splat(-0.5));
  WidePair y = sum(sum(log_wide(z), as_pair(series)), -climbed);
  if (any(x < 0)) {
    // The reflection adds pi cot(pi a) = -pi tan(pi a + pi/2).
    const Quadrant<F64> q = pi_times(a);
    y = select_pair(x < 0, sum(y, -product(pi_pair(), tan_quadrant(q.n + 1, q.r))), y);
  }
  const F64 finite = select((x < 0) & is_integer(a), not_a_number<F64>(), y.high);
  return select(a < kPoleBelow, -1 / x, select(x == infinity<F64>(), x, finite));
}

SB_INLINE F32 digamma(F32 x) { return in_float64(digamma, x); }

}  // namespace sb::SB_ISA::math
