// The angle of the point (x, y), from the arctangent of the smaller coordinate over the larger.
#pragma once

#include "math/wide.h"

namespace sb::SB_ISA::math {

// Each coordinate has a low word, which corrects its magnitude.
[[gnu::noinline]] inline F64 angle(F64 y, F64 y_low, F64 x, F64 x_low) {
  const WidePair up = {abs(y), y_low}, across = {abs(x), x_low};
  const auto steep = up.high > across.high;
  const WidePair ratio = quotient(select_pair(steep, across, up), select_pair(steep, up, across));
  // C99 takes 0 / 0 as 0 and infinity / infinity as 1.
  const F64 t = select(up.high == across.high, select(y == 0, F64{}, splat(1.0)), ratio.high);
  const F64 t_low = select(ratio.low == ratio.low, ratio.low, F64{});
  const F64 square = t * t;
  WidePair a =
      ordered_sum(t, fma(square * t, polynomial(square, Constants<F64>::kAtan), t_low / (square + 1)));
  a = select_pair(steep, sum(pair_of(Constants<F64>::kHalfPi), -a), a);
  a = select_pair(copysign(splat(1.0), x) < 0, sum(pi_pair(), -a), a);
  return copysign(a.high, y);
}

// Worst measured error: 0.500 ulp in float32, 1.369 in float64. Bound: 2.5.
[[gnu::noinline]] inline F64 atan2(F64 y, F64 x) { return angle(y, F64{}, x, F64{}); }

SB_INLINE F32 atan2(F32 y, F32 x) { return in_float64(atan2, y, x); }

}  // namespace sb::SB_ISA::math
