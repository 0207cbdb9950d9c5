// Convolution with no patches: a vector holds neighbouring filters, and the input is read from a padded band.
#pragma once

#include "cpu/drivers/convolution.h"

namespace sb {

// Takes the arguments of convolution(), and tells whether they suited it. If not, `out` is still to be
// filled.
bool try_direct(const View& x, const Matrix& weights, const View* bias, int64_t groups,
                const std::array<ConvolutionAxis, kSpatialAxes>& axes, const View& out);

// The same for convolution_weight_gradient().
bool try_direct_gradient(const View& x, const Matrix& weights, int64_t groups,
                         const std::array<ConvolutionAxis, kSpatialAxes>& axes, const View& grad);

}  // namespace sb
