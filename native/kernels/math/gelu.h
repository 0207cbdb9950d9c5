// gelu x = x Phi(x) = max(x, 0) - |x|/2 erfc(|x| / sqrt 2), which does not cancel for negative x.
#pragma once

#include "kernels/math/normal_tail.h"

namespace sb::SB_ISA::math {

template <class V>
[[gnu::noinline]] V gelu_tail(V x) {
  const V a = min(abs(x), constant<V>(14.75, 39));
  const V half = a * constant<V>(0.5);
  const Exponential<V> e = normal_tail(a, half, Constants<V>::kGelu);
  return scale(-fma(half, e.fraction, half), e.n);
}

// Worst error: ?
template <class V>
SB_INLINE V gelu(V x) {
  const V limit = constant<V>(12, 37);
  const V a = min(abs(x), limit);
  const V half = a * constant<V>(0.5);
  const Exponential<V> e = normal_tail(a, half, Constants<V>::kGelu);
  const V positive = max(constant<V>(-0.0), x);
  const V y = fma(-fma(half, e.fraction, half), power_of_two(e.shifted), positive);
  if (any_less(x, -limit)) [[unlikely]] {
    return select(x < -limit, gelu_tail(x), y);
  }
  return y;
}

}  // namespace sb::SB_ISA::math
