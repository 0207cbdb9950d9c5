// Elementwise ops with one possible result. Inputs have the shape of `out`.
#pragma once

#include "base/exact.h"
#include "base/view.h"

namespace sb {

// All three have one integer or boolean dtype. Throws std::invalid_argument for a division by zero.
void integer_arithmetic(IntegerOp op, const View& a, const View& b, const View& out);

// a and b have one dtype, and `out` is boolean.
void compare(Comparison op, const View& a, const View& b, const View& out);

void choose(const View& test, const View& yes, const View& no, const View& out);

// Between any dtypes. Integers wrap around. A float saturates, and NaN gives 0: processors disagree about
// both.
void convert(const View& x, const View& out);

}  // namespace sb
