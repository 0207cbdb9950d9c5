// log |Gamma(x)|. Near its zeros the error is small in absolute terms only.
#pragma once

#include "math/gamma.h"
#include "math/sin.h"
#include "math/wide.h"

namespace sb::SB_ISA::math {

// Worst measured error: 0.500 ulp in float32, 1.091 in float64, in ulps of max(|result|, 1). Bound: 2.5.
[[gnu::noinline]] inline F64 lgamma(F64 x) {
  const F64 a = abs(x);
  const auto negative = x < -kPoleBelow;
  WidePair z = reflected(select(negative, x, a));
  WidePair climbed = wide_pair(1);
  for (int i = 0; i < kStirlingFrom && any(z.high < kStirlingFrom); ++i) {
    const auto below = z.high < kStirlingFrom;
    climbed = select_pair(below, product(climbed, z), climbed);
    z = select_pair(below, sum(z, wide_pair(1)), z);
  }
  const F64 inverse = 1 / z.high;
  const WidePair leading = product(sum(z, wide_pair(-0.5)), sum(log_wide(z), wide_pair(-1)));
  const F64 series = inverse * polynomial(inverse * inverse, Constants<F64>::kLgamma);
  WidePair y =
      sum(sum(leading, -log_wide(climbed)), sum(pair_of(Constants<F64>::kStirling), as_pair(series)));
  if (any(negative)) {
    const Quadrant<F64> q = pi_times(a);
    const WidePair log_sine = log_wide(as_pair(abs(sin_quadrant(q.n, q.r))));
    y = select_pair(negative, sum(pair_of(Constants<F64>::kLogPi), -sum(log_sine, y)), y);
  }
  // Overflow inside the pairs shows as NaN.
  const auto infinite = ((x <= 0) & is_integer(a)) | ((x > 1) & (y.high != y.high));
  return select(infinite, infinity<F64>(), select((x == 1) | (x == 2), F64{}, y.high));
}

SB_INLINE F32 lgamma(F32 x) { return in_float64(lgamma, x); }

}  // namespace sb::SB_ISA::math
