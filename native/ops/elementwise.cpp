// Floating elementwise functions, alone or chained in a formula.
#include "cpu/drivers/elementwise.h"

#include <map>

#include "cpu/drivers/formula.h"
#include "ops/families.h"
#include "ops/pointwise.h"

namespace sb::ops {
namespace {

template <size_t N>
struct Steps : Pointwise<N> {
  using Pointwise<N>::Pointwise;

  // A GPU's kernel for one function is that of its one-step formula.
  void on_cuda(const Results& y) const {
    this->apply(y[0], [&](const auto& in, const View& result) {
      cuda::evaluate(*this->primitive.formula, in, result);
    });
  }
};

struct UnaryRule : Steps<1> {
  static constexpr const char* kNames[] = {"x"};
  explicit UnaryRule(auto& source) : Steps(source, kNames) {}

  void on_cpu(const Results& y) const {
    apply(y[0], [&](const auto& in, const View& result) { unary(variant<Unary>(), in[0], result); });
  }
};

struct BinaryRule : Steps<2> {
  static constexpr const char* kNames[] = {"a", "b"};
  explicit BinaryRule(auto& source) : Steps(source, kNames) {}

  void on_cpu(const Results& y) const {
    apply(y[0], [&](const auto& in, const View& result) { binary(variant<Binary>(), in[0], in[1], result); });
  }
};

struct FormulaRule : Steps<kFormulaInputs> {
  static constexpr const char* kNames[kFormulaInputs] = {"a", "b", "c", "d", "e", "f", "g", "h"};
  explicit FormulaRule(const Call& call) : Steps(call, names_for(call.primitive)) {}
  explicit FormulaRule(Primitive& defined) : Steps(defined, names_for(defined)) {}

  static std::span<const char* const> names_for(const Primitive& defined) {
    return std::span(kNames).first(defined.formula->inputs);
  }

  void on_cpu(const Results& y) const {
    apply(y[0], [&](const auto& in, const View& result) { evaluate(*primitive.formula, in, result); });
  }
};

}  // namespace

Primitive define_unary(const char* name, Unary op) {
  Primitive primitive = define<UnaryRule>(name, op);
  primitive.formula = std::make_shared<Formula>(Formula{1, {{Step::Kind::unary, primitive.variant}}});
  return primitive;
}

Primitive define_binary(const char* name, Binary op) {
  Primitive primitive = define<BinaryRule>(name, op);
  primitive.formula =
      std::make_shared<Formula>(Formula{2, {{Step::Kind::binary, primitive.variant, {0, 1, 0}}}});
  return primitive;
}

Step formula_step(const std::string& name, std::span<const int> operands, const Formula& so_far) {
#define SB_UNARY_STEP(name) {#name, {Step::Kind::unary, static_cast<int>(Unary::name)}},
#define SB_BINARY_STEP(name) {#name, {Step::Kind::binary, static_cast<int>(Binary::name)}},
#define SB_EXACT_STEP(name) {#name, {Step::Kind::exact, static_cast<int>(Exact::name)}},
  static const std::map<std::string, Step> by_name{SB_UNARY(SB_UNARY_STEP) SB_BINARY(SB_BINARY_STEP)
                                                       SB_EXACT(SB_EXACT_STEP)};
  const auto found = by_name.find(name);
  if (found == by_name.end()) fail("a formula has no function called ", name);
  Step step = found->second;
  const size_t arity = operand_count(step);
  if (operands.size() != arity) fail(name, " takes ", arity, " operands, not ", operands.size());
  for (size_t i = 0; i < step.operands.size(); ++i) {
    step.operands[i] = operands[i < arity ? i : 0];
    if (step.operands[i] < 0 || step.operands[i] >= so_far.inputs + std::ssize(so_far.steps)) {
      fail(name, " reads a value that is not there");
    }
  }
  return step;
}

Primitive formula_primitive(Formula formula) {
  if (formula.inputs < 1 || formula.inputs > kFormulaInputs || formula.steps.empty()) {
    fail("a formula needs a step and from 1 to ", kFormulaInputs, " inputs");
  }
  Primitive primitive;
  primitive.name = "formula";
  primitive.formula = std::make_shared<Formula>(std::move(formula));
  return define<FormulaRule>(std::move(primitive));
}

}  // namespace sb::ops
