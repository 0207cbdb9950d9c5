// The QR, eigendecomposition or SVD of each matrix in a stack.
#pragma once

#include <array>

#include "base/spectral.h"
#include "base/view.h"

namespace sb {

// All are float64. `tau`, for a Householder product, has a's leading axes. The results are dense, or null.
void factorise(const SpectralProblem& problem, const View& a, const View* tau,
               const std::array<void*, kFactors>& results);

}  // namespace sb
