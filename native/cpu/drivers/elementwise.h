// Elementwise functions. Inputs have the shape of `out` and any dtype; the dtype of `out` picks the
// precision.
#pragma once

#include "base/view.h"

namespace sb {

void unary(Unary op, const View& x, const View& out);
void binary(Binary op, const View& a, const View& b, const View& out);

}  // namespace sb
