// gelu x = x Phi(x) = max(x, 0) - |x|/2 erfc(|x| / sqrt 2), which does not cancel for negative x.
#pragma once

#include "kernels/math/normal_tail.h"

namespace sb::SB_ISA::math {

template <class V>
[[gnu::noinline]] V gelu_tail(V x) {
  const V a = min(abs(x), constant<V>(14.75, 39));
  const V slope = a * constant<V>(-0.5);
  const Exponential<V> e = normal_tail(a, slope, Constants<V>::kGelu);
  return scale(fma(slope, e.fraction, slope), e.n);
}

// Worst error: ?
template <class V>
SB_INLINE V gelu(V x) {
  const V limit = constant<V>(12, 37);
  const V a = min(abs(x), limit);
  const V slope = a * constant<V>(-0.5);
  const Exponential<V> e = normal_tail(a, slope, Constants<V>::kGelu);
  const V positive = max(constant<V>(-0.0), x);
  const V y = fma(fma(slope, e.fraction, slope), power_of_two(e.shifted), positive);
  const auto tail = x < -limit;
  if (any(tail)) [[unlikely]] {
    return select(tail, gelu_tail(x), y);
  }
  return y;
}

}  // namespace sb::SB_ISA::math
