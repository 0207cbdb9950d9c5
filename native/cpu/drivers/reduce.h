// Sums over any axes, and running sums.
#pragma once

#include <cstdint>

#include "base/view.h"

namespace sb {

// `out` is float64 and has the shape of x, but for size 1 on the summed axes. Axes are summed one at a time,
// last first. `centres` is float64 too, has the shape of x, and does not vary along the summed axes.
void sum(const View& x, Term term, const View& centres, const View& out);

// Running sums or products along an axis, in order and in float64. `op` is add or multiply.
void scan(Binary op, const View& x, int axis, const View& out);

}  // namespace sb
