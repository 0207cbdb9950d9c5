// log x / ln 10 in two words, so powers of ten give exact integers.
#pragma once

#include "math/wide.h"

namespace sb::SB_ISA::math {

// Worst measured error: 0.500 ulp in float32, 0.500 in float64. Bound: 2.5.
[[gnu::noinline]] inline F64 log10(F64 x) {
  return finish_log(x, rounded(quotient(log_wide(as_pair(x)), pair_of(Constants<F64>::kLn10))));
}

SB_INLINE F32 log10(F32 x) { return in_float64(log10, x); }

}  // namespace sb::SB_ISA::math
