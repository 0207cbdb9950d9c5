// A chain of elementwise steps in one pass over memory. It has the bits of the same kernels called one by
// one.
#pragma once

#include <array>
#include <vector>

#include "drivers/view.h"

namespace sb {

constexpr int kFormulaInputs = 8;

// Steps with only one possible result, which therefore need no kernel. A comparison gives 1 or 0.
#define SB_EXACT(X) X(abs) X(floor) X(copysign) X(fmod) X(less) X(less_equal) X(equal) X(where)
#define SB_ENUMERATOR(name) name,
enum class Exact : uint8_t { SB_EXACT(SB_ENUMERATOR) };
#undef SB_ENUMERATOR

// Values are numbered: the inputs first, then the result of each step. The last one is the formula's result.
struct Step {
  enum class Kind : uint8_t { constant, unary, binary, exact };
  Kind kind = Kind::constant;
  int op = 0;
  std::array<int, 3> operands{};  // unused places repeat the first
  double constant = 0;
};

struct Formula {
  int inputs;
  std::vector<Step> steps;
  bool round_each_step;  // to the half type of the result, as separate calls would
};

// Inputs have the shape of `out` and any dtype; the dtype of `out` picks the precision.
void evaluate(const Formula& formula, const std::array<View, kFormulaInputs>& inputs, const View& out);

}  // namespace sb
