// Runs a formula.
#pragma once

#include <span>

#include "base/formula.h"
#include "base/view.h"

namespace sb {

// Inputs have the shape of `out` and any dtype; the dtype of `out` picks the precision.
void evaluate(const Formula& formula, std::span<const View> inputs, const View& out);

}  // namespace sb
