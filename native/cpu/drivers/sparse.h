// Products with sparse rows. Each stored term goes to the chain and the block that its place gives it, so
// with a finite b, the result has the bits of the dense product.
#pragma once

#include "base/view.h"

namespace sb {

// Row i has the `places` and `values` from starts[i] up to ends[i], in any order. Values at one place add
// first, as they are stored. Indices are int32 or int64; the rest is all float32 or all float64, and `out`
// is row-major. Throws std::out_of_range for a bad index.
void sparse_matmul(const View& starts, const View& ends, const View& places, const View& values,
                   const View& b, const View& out);

}  // namespace sb
