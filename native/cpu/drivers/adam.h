// One Adam step, in place.
#pragma once

#include "base/view.h"

namespace sb {

// The four views are row-major, of one shape, and all float32 or all float64.
void adam(const AdamRates& rates, const View& grad, const View& param, const View& mean, const View& square);

}  // namespace sb
