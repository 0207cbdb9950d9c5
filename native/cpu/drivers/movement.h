// Copies of any dtype. They keep every bit.
#pragma once

#include "base/view.h"

namespace sb {

// x has the shape and dtype of `out`.
void copy(const View& x, const View& out);

// out[..., i, ...] = x[..., index[..., i, ...], ...]. The index, of any integer dtype, and the other axes of
// x broadcast to `out`. Throws std::out_of_range for the first bad index, before anything is written.
void gather(const View& x, int axis, const View& index, const View& out);

}  // namespace sb
