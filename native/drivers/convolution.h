// Convolution as a product whose right operand, the patches, is gathered block by block.
#pragma once

#include <array>
#include <cstdint>

#include "drivers/view.h"

namespace sb {

constexpr int kSpatialAxes = 3;

// Output i reads position i * stride + tap * dilation - padding of an input that has `spread - 1` zeros
// between its values and zeros all around. Spreading gives transposed convolutions and input gradients.
struct ConvolutionAxis {
  int64_t taps = 1, stride = 1, dilation = 1, padding = 0, spread = 1;
};

// x is [batch, channels, 3 spatial axes], and so is out, whose spatial axes must merge into one.
// The weights are [out channels, terms], with terms in chain order: channel first, then the taps row-major.
void convolution(const View& x, const Matrix& weights, const View* bias, int64_t groups,
                 const std::array<ConvolutionAxis, kSpatialAxes>& axes, const View& out);

// Fills `weights`, each from one product over the batch and the positions of `grad`, which must merge into
// one.
void convolution_weight_gradient(const View& x, const Matrix& weights, int64_t groups,
                                 const std::array<ConvolutionAxis, kSpatialAxes>& axes, const View& grad);

}  // namespace sb
