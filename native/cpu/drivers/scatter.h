// Accumulation at given indices. Each output is one float64 running value: it starts from what `out` holds,
// takes its terms in the order in which they lie along the axis, and is rounded once.
#pragma once

#include "base/view.h"

namespace sb {

// out[..., index[..., i, ...], ...] = op(that, source[..., i, ...]), where op is add, multiply, maximum or
// minimum. `index` is int64 with the shape of `source`; `out` has its shape too, except along `axis`.
// Throws std::out_of_range for a bad index, before anything is written.
void scatter(Binary op, const View& out, int axis, const View& index, const View& source);

}  // namespace sb
