// silu x = x / (1 + e^-x).
#pragma once

#include "kernels/math/logistic.h"

namespace sb::SB_ISA::math {

// Worst error: ?
template <class V>
SB_INLINE V silu(V x) {
  return times_sigmoid(x, x);
}

}  // namespace sb::SB_ISA::math
