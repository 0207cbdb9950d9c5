// Functions of whole rows: softmax and the norms.
#pragma once

#include "base/problems.h"

namespace sb {

void softmax(Softmax kind, const View& x, int axis, const View& out);

// Along the last axis.
void layer_norm(const Norm& norm, const View& x, const View& out);

// With given statistics. The operands are x, centre, scale, weight and bias, each with the shape of `out`.
void standardise(const std::array<View, 5>& operands, const View& out);

}  // namespace sb
