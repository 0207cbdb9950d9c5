// The ops after a product that run on each part of its result while that is still in the cache.
#pragma once

#include <array>
#include <optional>

#include "base/formula.h"
#include "base/problems.h"

namespace sb {

// They run in this order. Each matrix has the result's shape. The first three need a result that is not of a
// half type, and matrices of its dtype with dense rows.
struct Epilogue {
  std::optional<std::array<Matrix, 4>> standardise;  // each has the same values in every row
  std::optional<Matrix> residual;
  bool relu = false;
  const Formula* formula = nullptr;
  std::array<std::optional<Matrix>, kFormulaInputs> operands;  // none stands for the result so far
  std::optional<Norm> norm;                                    // of each row
};

}  // namespace sb
