// log x / ln 2 in two words, so powers of two give exact integers.
#pragma once

#include "math/wide.h"

namespace sb::SB_ISA::math {

// Worst measured error: 0.500 ulp in float32, 0.500 in float64. Bound: 2.5.
[[gnu::noinline]] inline F64 log2(F64 x) {
  return finish_log(x, rounded(quotient(log_wide(as_pair(x)), ln2_pair())));
}

SB_INLINE F32 log2(F32 x) { return in_float64(log2, x); }

}  // namespace sb::SB_ISA::math
