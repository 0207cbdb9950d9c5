// Convolution whose groups have one input channel each. Gathering patches would cost more than the product.
#pragma once

#include "cpu/drivers/convolution.h"

namespace sb {

// Takes the arguments of convolution(), and tells whether they suited it. If not, nothing is written.
bool try_depthwise(const View& x, const Matrix& weights, const View* bias, int64_t groups,
                   const std::array<ConvolutionAxis, kSpatialAxes>& axes, const View& out);

}  // namespace sb
