// tan x = sin x / cos x, each in two words so that their roundings do not add up.
#pragma once

#include "math/quadrant.h"
#include "math/wide.h"

namespace sb::SB_ISA::math {

// tan(n pi/2 + r).
SB_INLINE WidePair tan_quadrant(U64 n, WidePair r) {
  const WidePair square = product(r, r);
  const F64 z = rounded(square);
  const WidePair sine = ordered_sum(r.high, fma(z * r.high, polynomial(z, Constants<F64>::kSin), r.low));
  const WidePair cosine = sum(wide_pair(1), product(square, as_pair(polynomial(z, Constants<F64>::kCos))));
  const auto even = (n & 1) == 0;
  return quotient(select_pair(even, sine, -cosine), select_pair(even, cosine, sine));
}

// Worst measured error: 0.500 ulp in float32, 1.026 in float64. Bound: 2.5.
[[gnu::noinline]] inline F64 tan(F64 x) {
  const Quadrant<F64> q = reduce_quadrant(abs(x));
  return flip_sign(rounded(tan_quadrant(q.n, q.r)), sign_bit(x));
}

SB_INLINE F32 tan(F32 x) { return in_float64(tan, x); }

}  // namespace sb::SB_ISA::math
