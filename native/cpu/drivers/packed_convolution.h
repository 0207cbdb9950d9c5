// Convolution with packed weights. Its rows are positions, whose terms are read where they lie in the input.
#pragma once

#include "base/problems.h"
#include "cpu/drivers/epilogue.h"
#include "cpu/drivers/panels.h"

namespace sb {

// As `convolution`, with one group, no spreading and no half type. `weights` is [terms, out channels].
// An epilogue needs an `out` that is dense with its channels last.
void packed_convolution(const View& x, const Panels& weights, const View* bias,
                        const std::array<ConvolutionAxis, kSpatialAxes>& axes, const View& out,
                        const Epilogue* epilogue);

}  // namespace sb
