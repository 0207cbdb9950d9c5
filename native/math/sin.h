// sin x, from the sine or the cosine of the reduced argument.
#pragma once

#include "math/quadrant.h"

namespace sb::SB_ISA::math {

// sin(n pi/2 + r).
template <class V>
SB_INLINE V sin_quadrant(Bits<V> n, Pair<V> r) {
  const V square = r.high * r.high;
  const V sine = r.high + fma(square * r.high, polynomial(square, Constants<V>::kSin), r.low);
  const V cosine =
      fma(fma(r.high, r.low + r.low, square), polynomial(square, Constants<V>::kCos), constant<V>(1));
  return flip_sign(select((n & 1) == 0, sine, cosine), (n >> 1) << (8 * sizeof(Element<V>) - 1));
}

// Worst measured error: 1.239 ulp in float32, 1.096 in float64. Bound: 2.5.
template <class V>
SB_INLINE V sin(V x) {
  const Quadrant<V> q = reduce_quadrant(abs(x));
  return flip_sign(sin_quadrant(q.n, q.r), sign_bit(x));
}

}  // namespace sb::SB_ISA::math
