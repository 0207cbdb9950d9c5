// LU, Cholesky and triangular solves, on stacks of float64 matrices. The arrays of a call have one stack's
// shape. Results are dense, but for that of a solve; pivots, orders and `info` are int64.
#pragma once

#include "base/view.h"

namespace sb {

// Step s swaps rows s and pivots[s]. `info` is 0, or the first zero pivot, counted from 1.
void lu_factor(const View& a, const View& lu, const View& pivots, const View& info);

// Of the lower triangle. `info` is 0, or the first diagonal value that is not positive, counted from 1.
void cholesky(const View& a, const View& lower, const View& info);

// `out` may be b.
void solve_triangular(const View& a, const View& b, bool upper, bool unit, const View& out);

// 0, 1, 2, ... after the swaps, taken from the first or from the last. Throws std::out_of_range for a bad
// pivot.
void row_order(const View& pivots, bool backwards, const View& out);

}  // namespace sb
