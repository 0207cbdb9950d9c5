// silu x = x / (1 + e^-x).
#pragma once

#include "math/logistic.h"

namespace sb::SB_ISA::math {

// Worst measured error: 1.998 ulp in float32, 1.889 in float64. Bound: 2.5.
template <class V>
SB_INLINE V silu(V x) {
  return times_sigmoid(x, x);
}

}  // namespace sb::SB_ISA::math
