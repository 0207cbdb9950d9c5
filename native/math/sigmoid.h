// sigmoid x = 1 / (1 + e^-x).
#pragma once

#include "math/logistic.h"

namespace sb::SB_ISA::math {

// Worst measured error: 1.999 ulp in float32, 1.939 in float64. Bound: 2.5.
template <class V>
SB_INLINE V sigmoid(V x) {
  return times_sigmoid(constant<V>(1), x);
}

}  // namespace sb::SB_ISA::math
