#include "drivers/formula.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <map>

#include "bindings/families.h"
#include "bindings/pointwise.h"

namespace sb {
namespace {

using namespace nb::literals;

// A constant, or a function's name with the numbers of its operands.
using Spelling = std::variant<double, std::pair<std::string, std::vector<int>>>;

Step parse(const Spelling& spelling, int known_values) {
  if (const double* constant = std::get_if<double>(&spelling)) return {.constant = *constant};
#define SB_UNARY_STEP(name) {#name, {Step::Kind::unary, static_cast<int>(Unary::name)}},
#define SB_BINARY_STEP(name) {#name, {Step::Kind::binary, static_cast<int>(Binary::name)}},
#define SB_EXACT_STEP(name) {#name, {Step::Kind::exact, static_cast<int>(Exact::name)}},
  static const std::map<std::string, Step> by_name{SB_UNARY(SB_UNARY_STEP) SB_BINARY(SB_BINARY_STEP)
                                                       SB_EXACT(SB_EXACT_STEP)};
  const auto& [name, operands] = std::get<1>(spelling);
  const auto found = by_name.find(name);
  if (found == by_name.end()) fail("a formula has no function called ", name);
  Step step = found->second;
  const size_t arity = step.kind == Step::Kind::unary || name == "abs" || name == "floor" ? 1
                       : name == "where"                                                  ? 3
                                                                                          : 2;
  if (operands.size() != arity) fail(name, " takes ", arity, " operands, not ", operands.size());
  for (size_t i = 0; i < step.operands.size(); ++i) {
    step.operands[i] = operands[i < arity ? i : 0];
    if (step.operands[i] < 0 || step.operands[i] >= known_values)
      fail(name, " reads a value that is not there");
  }
  return step;
}

void create(Formula* self, int inputs, const std::vector<Spelling>& spellings, bool round_each_step) {
  if (inputs < 1 || inputs > kFormulaInputs || spellings.empty()) {
    fail("a formula needs a step and from 1 to ", kFormulaInputs, " inputs");
  }
  std::vector<Step> steps;
  steps.reserve(spellings.size());
  for (const Spelling& spelling : spellings) {
    steps.push_back(parse(spelling, inputs + static_cast<int>(steps.size())));
  }
  new (self) Formula{inputs, std::move(steps), round_each_step};
}

nb::object call(const Formula& formula, const nb::args& objects, nb::handle out, std::optional<DType> dtype) {
  const auto given = static_cast<int>(objects.size());
  if (given != formula.inputs) fail_type("the formula takes ", formula.inputs, " inputs, not ", given);
  std::array<std::optional<Array>, kFormulaInputs> arrays;
  std::array<const Array*, kFormulaInputs> arguments{};
  for (int i = 0; i < kFormulaInputs; ++i) {
    arguments[i] = i < given ? &arrays[i].emplace(objects[i], Array::Access::read_or_number) : arguments[0];
  }
  return apply(arguments, out, dtype, [&](const auto& in, const View& y) { evaluate(formula, in, y); });
}

}  // namespace

void bind_formula(nb::module_& m) {
  nb::class_<Formula>(m, "Formula")
      .def("__init__", create, "inputs"_a, "steps"_a, "round_each_step"_a)
      .def("__call__", call, "inputs"_a, "out"_a = nb::none(), "dtype"_a = nb::none());
}

}  // namespace sb
