// Sorting, extremes and the totals of integers, on any dtype.
#pragma once

#include "base/exact.h"
#include "base/view.h"

namespace sb {

// The positions, as int64, that put each row along an axis in order. Equal values, -0 and +0 among them, keep
// their order in either direction. NaN is the largest.
void argsort(const View& x, int axis, bool descending, const View& out);

// The position of the first NaN, or else of the first extreme. `out` is int64, with size 1 along the axis.
void extreme_position(Fold op, const View& x, int axis, const View& out);

// Running sums of integers along an axis, as int64. They wrap around.
void integer_scan(const View& x, int axis, const View& out);

// `out` has the dtype and shape of x, but for size 1 on the folded axes. NaN wins, and -0 ranks below +0, so
// the order of the values never shows. No values give the op's neutral one.
void fold(Fold op, const View& x, const View& out);

}  // namespace sb
