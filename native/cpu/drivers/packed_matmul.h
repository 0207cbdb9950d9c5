// A product with packed weights.
#pragma once

#include "cpu/drivers/epilogue.h"
#include "cpu/drivers/panels.h"

namespace sb {

// a is [..., depth], and `out` is row-major.
void packed_matmul(const View& a, const Panels& b, const View* bias, const View& out,
                   const Epilogue* epilogue);

}  // namespace sb
