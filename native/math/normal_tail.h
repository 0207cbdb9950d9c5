// erfc(c a) = exp(h(a) - c^2 a^2) for a >= 0, to a small relative error however small the result.
//
// h is smooth and close to -log a. It is fitted on pieces of half a binade of a + 1, as
// h(centre + d) = h(centre) + d P(d). Each centre is chosen to make h(centre) a short number, so the large
// terms of the exponent cancel inside one fma.
#pragma once

#include "math/common.h"
#include "math/exp.h"

namespace sb::SB_ISA::math {

// `slope` is c^2 a, which must be exact.
template <class V, int kRows, int kPieces>
SB_INLINE Exponential<V> normal_tail(V a, V slope, const Element<V> (&table)[kRows][kPieces]) {
  const auto [ln2, ln2_low] = pair_of(Constants<V>::kLn2Parts);
  const Bits<V> piece = to_bits(fma(a, constant<V>(2), constant<V>(2))) >> (kFractionBits<V> - 1);
  const V d = a - lookup(table[0], piece);
  const V at_centre = lookup(table[1], piece);
  const V p = paired_horner<kRows - 2>(d, [&](int i) { return lookup(table[i + 2], piece); });
  const V shifted = shifted_exponent(fma(p, d, fma(-slope, a, at_centre)));
  const V n = shifted - shifter<V>();
  const V r = fma(p, d, fma(n, -ln2_low, fma(-slope, a, fma(n, -ln2, at_centre))));
  return {shifted, n, expm1_reduced(r)};
}

}  // namespace sb::SB_ISA::math
