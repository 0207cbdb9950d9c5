// What lgamma and digamma share. Both reflect negative x to 1 - x, then climb to where Stirling's series
// holds.
#pragma once

#include "math/quadrant.h"
#include "math/wide.h"

namespace sb::SB_ISA::math {

constexpr int kStirlingFrom = 10;

// Closer to 0 than this, only the pole matters.
constexpr double kPoleBelow = 0x1p-60;

SB_INLINE WidePair reflected(F64 x) { return select_pair(x < 0, exact_sum(splat(1.0), -x), as_pair(x)); }

// pi a modulo pi, for 0 <= a < 2^52. The reduction is exact, because it comes before the multiplication.
SB_INLINE Quadrant<F64> pi_times(F64 a) {
  const F64 fraction = a - ((a + 0x1p52) - 0x1p52);
  const F64 shifted = fraction * 2 + 0x1.8p52;
  return {to_bits(shifted), product(as_pair(fraction - (shifted - 0x1.8p52) * 0.5), pi_pair())};
}

}  // namespace sb::SB_ISA::math
