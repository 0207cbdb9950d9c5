// A chain of elementwise steps in one pass over memory. It has the bits of the same kernels called one by
// one.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

namespace sb {

constexpr int kFormulaInputs = 8;

// Steps with only one possible result. A comparison gives 1 or 0.
#define SB_EXACT(X) X(abs) X(floor) X(rint) X(copysign) X(fmod) X(less) X(less_equal) X(equal) X(where)
#define SB_ENUMERATOR(name) name,
enum class Exact : uint8_t { SB_EXACT(SB_ENUMERATOR) };
#undef SB_ENUMERATOR

// Values are numbered: the inputs first, then the result of each step. The last one is the formula's result.
struct Step {
  enum class Kind : uint8_t { constant, unary, binary, exact };  // the first three count their operands
  Kind kind = Kind::constant;
  int op = 0;
  std::array<int, 3> operands{};  // unused places repeat the first
  bool rounds = false;            // to the half type of the result, as a separate call would
  double constant = 0;
};

constexpr int operand_count(const Step& step) {
  if (step.kind != Step::Kind::exact) return static_cast<int>(step.kind);
  const auto op = static_cast<Exact>(step.op);
  return op <= Exact::rint ? 1 : op == Exact::where ? 3 : 2;
}

struct Formula {
  int inputs;
  std::vector<Step> steps;
};

}  // namespace sb
