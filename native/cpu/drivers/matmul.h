// Batched matrix products.
#pragma once

#include "base/view.h"

namespace sb {

// out[..., m, n] = a[..., m, k] b[..., k, n] + bias[n]. The three views have equal leading shapes.
// Chains run in float64 if `precision` is float64, and in float32 otherwise. `bias` may be null.
void matmul(const View& a, const View& b, const View* bias, const View& out, DType precision);

}  // namespace sb
