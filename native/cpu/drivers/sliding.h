// The usual depthwise convolution: one filter a channel, and a stride of 1 or 2 along the last axis.
#pragma once

#include "cpu/drivers/convolution.h"

namespace sb {

// Takes the arguments of convolution(), and tells whether they suited it. If not, nothing is written.
bool try_sliding(const View& x, const Matrix& weights, const View* bias, int64_t groups,
                 const std::array<ConvolutionAxis, kSpatialAxes>& axes, const View& out);

}  // namespace sb
