// log x = k ln 2 + log(1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
#pragma once

#include "math/common.h"
#include "math/pair.h"

namespace sb::SB_ISA::math {

template <class V>
struct Factored {
  V k, f;
};

// x = 2^k (1 + f), exactly, for positive finite x.
template <class V>
SB_INLINE Factored<V> factor(V x) {
  V offset = constant<V>(0x1p23 + kBias<V>, 0x1p52 + kBias<V>);
  const auto subnormal = x < constant<V>(0x1p-126, 0x1p-1022);
  if (any(subnormal)) [[unlikely]] {
    x = select(subnormal, x * constant<V>(0x1p54), x);
    offset = select(subnormal, offset + 54, offset);
  }
  const Bits<V> one = to_bits(constant<V>(1));
  const Bits<V> exponent = (to_bits(x) + (one - to_bits(splat(Constants<V>::kSqrtHalf)))) >> kFractionBits<V>;
  return {from_bits<V>(exponent | to_bits(constant<V>(0x1p23, 0x1p52))) - offset,
          from_bits<V>(to_bits(x) + one - (exponent << kFractionBits<V>)) - 1};
}

// y where x is positive and finite; elsewhere what every logarithm gives.
template <class V>
SB_INLINE V finish_log(V x, V y) {
  const V special = select(x == 0, -infinity<V>(), select(x < 0, not_a_number<V>(), x));
  return select((x > 0) & (x < infinity<V>()), y, special);
}

// log x to about ten more bits than V holds, for positive finite x: log(1 + f) = 2 atanh(f / (2 + f)).
template <class V>
SB_INLINE Pair<V> log_pair(V x) {
  const auto [ln2, ln2_low] = pair_of(Constants<V>::kLn2Parts);
  const auto [k, f] = factor(x);
  const Pair<V> s = quotient(Pair<V>{f, V{}}, ordered_sum(constant<V>(2), f));
  const Pair<V> square = product(s, s);
  const Pair<V> two_thirds = pair_of(Constants<V>::kTwoThirds);
  const V rest = fma(square.high, polynomial(square.high, Constants<V>::kAtanh), two_thirds.low);
  const Pair<V> cubic = product(product(square, s), ordered_sum(two_thirds.high, rest));
  const Pair<V> series = ordered_sum(s.high + s.high, cubic.high);
  const Pair<V> sum = ordered_sum(k * ln2, series.high);
  return ordered_sum(sum.high,
                     fma(k, ln2_low, sum.low + (series.low + fma(s.low, constant<V>(2), cubic.low))));
}

// Worst measured error: 0.916 ulp in float32, 0.798 in float64. Bound: 1.
template <class V>
SB_INLINE V log(V x) {
  const auto [ln2, ln2_low] = pair_of(Constants<V>::kLn2Parts);
  const auto [k, f] = factor(x);
  const Pair<V> sum = ordered_sum(k * ln2, f);
  return finish_log(x, sum.high + fma(f * f, polynomial(f, Constants<V>::kLog), fma(k, ln2_low, sum.low)));
}

}  // namespace sb::SB_ISA::math
