// erfc x, to a small relative error however small the result. erfc(-a) = 2 - erfc a.
#pragma once

#include "math/normal_tail.h"
#include "math/wide.h"

namespace sb::SB_ISA::math {

// Worst measured error: 0.500 ulp in float32, 1.391 in float64. Bound: 2.5.
[[gnu::noinline]] inline F64 erfc(F64 x) {
  const F64 a = min(splat(28.0), abs(x));
  const Exponential<F64> e = normal_tail(a, a, Constants<F64>::kErfc);
  const F64 y = scale(e.fraction + 1, e.n);
  return select(x < 0, 2 - y, y);
}

SB_INLINE F32 erfc(F32 x) { return in_float64(erfc, x); }

}  // namespace sb::SB_ISA::math
