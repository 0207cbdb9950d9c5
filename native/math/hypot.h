// sqrt(x^2 + y^2), scaled so that the squares neither overflow nor vanish.
#pragma once

#include "math/wide.h"

namespace sb::SB_ISA::math {

// Worst measured error: 0.500 ulp in float32, 0.749 in float64. Bound: 2.5.
[[gnu::noinline]] inline F64 hypot(F64 x, F64 y) {
  const auto first = abs(x) > abs(y);
  const F64 large = abs(select(first, x, y)), small = select(first, y, x);
  const F64 unit =
      select(large > 0x1p500, splat(0x1p-600), select(large < 0x1p-450, splat(0x1p700), splat(1.0)));
  const F64 a = large * unit, b = small * unit;
  const F64 length = rounded(root(sum(exact_product(a, a), exact_product(b, b)))) / unit;
  // An infinite side wins even over NaN.
  return select((abs(x) == infinity<F64>()) | (abs(y) == infinity<F64>()), infinity<F64>(), length);
}

SB_INLINE F32 hypot(F32 x, F32 y) { return in_float64(hypot, x, y); }

}  // namespace sb::SB_ISA::math
