// Convolution for a small kernel on channels-last images: the patches are the rows of the left operand.
#pragma once

#include "cpu/drivers/convolution.h"

namespace sb {

// Takes the arguments of `convolution`. It does nothing, and says so, unless they suit it.
bool try_channels_last(const View& x, const Matrix& weights, const View* bias, int64_t groups,
                       const std::array<ConvolutionAxis, kSpatialAxes>& axes, const View& out);

}  // namespace sb
