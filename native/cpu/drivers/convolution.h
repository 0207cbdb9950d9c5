// Convolution as a product whose right operand, the patches, is gathered block by block.
#pragma once

#include "base/problems.h"

namespace sb {

// x is [batch, channels, 3 spatial axes], and so is out, whose spatial axes must merge into one.
// The weights are [out channels, terms], with terms in chain order: channel first, then the taps row-major.
void convolution(const View& x, const Matrix& weights, const View* bias, int64_t groups,
                 const std::array<ConvolutionAxis, kSpatialAxes>& axes, const View& out);

// Fills `weights`, each from one product over the batch and the positions of `grad`.
void convolution_weight_gradient(const View& x, const Matrix& weights, int64_t groups,
                                 const std::array<ConvolutionAxis, kSpatialAxes>& axes, const View& grad);

}  // namespace sb
