// Pooling on [batch, channels, depth, height, width], in float32 or float64.
#pragma once

#include "base/problems.h"

namespace sb {

// Sums each window as `sum` would, an axis at a time, last first, and divides in float64.
void pool_average(const View& x, const Windows& windows, const View& out);

// Picks the first largest value of each window in row-major order, or its last NaN. `indices` may be null,
// and receives that value's row-major position in its channel.
void pool_max(const View& x, const Windows& windows, const View& out, const View* indices);

}  // namespace sb
