// Products of one row and one column, past one block of terms. The blocks are shared among lanes and threads.
#pragma once

#include "base/view.h"

namespace sb {

// Takes the arguments of matmul(), and tells whether they suited it. If not, nothing is written.
bool try_long_dots(const View& a, const View& b, const View* bias, const View& out, DType precision);

}  // namespace sb
