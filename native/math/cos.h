// cos x = sin(|x| + pi/2).
#pragma once

#include "math/sin.h"

namespace sb::SB_ISA::math {

// Worst measured error: 1.246 ulp in float32, 1.086 in float64. Bound: 2.5.
template <class V>
SB_INLINE V cos(V x) {
  const Quadrant<V> q = reduce_quadrant(abs(x));
  return sin_quadrant(q.n + 1, q.r);
}

}  // namespace sb::SB_ISA::math
