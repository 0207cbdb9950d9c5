// Functions of whole rows: softmax and the norms.
#pragma once

#include <array>

#include "drivers/view.h"

namespace sb {

void softmax(Softmax kind, const View& x, int axis, const View& out);

struct Norm {
  bool centred;  // layer norm, or else RMS norm
  double eps;
  const View* weight;  // one-dimensional or null, as is the bias
  const View* bias;
  void* centres;  // null, or one value of the compute type for each row, as are the scales
  void* scales;
};

// Along the last axis.
void normalise(const Norm& norm, const View& x, const View& out);

// With given statistics. The operands are x, centre, scale, weight and bias, each with the shape of `out`.
void standardise(const std::array<View, 5>& operands, const View& out);

}  // namespace sb
