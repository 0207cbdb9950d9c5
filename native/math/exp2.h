// 2^x = exp(x ln 2), with the product in two words. Integers give exact powers.
#pragma once

#include "math/exp.h"
#include "math/wide.h"

namespace sb::SB_ISA::math {

// Worst measured error: 0.500 ulp in float32, 0.846 in float64. Bound: 2.5.
[[gnu::noinline]] inline F64 exp2(F64 x) {
  const WidePair w = product(as_pair(x), ln2_pair());
  const Exponential<F64> e = exp_parts(w);
  return finish_exp(w.high, e.fraction + 1, e.n);
}

SB_INLINE F32 exp2(F32 x) { return in_float64(exp2, x); }

}  // namespace sb::SB_ISA::math
