#include "graph/fusion.h"

#include <map>

namespace sb::graph {
namespace {

bool can_join(const Op& op) {
  if (op.kind != Op::Kind::primitive || !op.primitive->formula) return false;
  const Input& out = op.inputs[op.primitive->formula->inputs];
  return !out.known.given;
}

bool is_literal(const Input& input) { return input.known.is_number && input.sources[0].constant; }

std::vector<const Op*> parts_of(const Op& op) {
  std::vector<const Op*> parts;
  parts.reserve(op.unfused.size());
  for (const Op& part : op.unfused) parts.push_back(&part);
  if (parts.empty()) parts.push_back(&op);
  return parts;
}

// Lets `op` compute what `maker` did, if one formula can hold both.
bool absorb(Op& op, const Op& maker) {
  std::vector<const Op*> parts = parts_of(maker);
  std::ranges::copy(parts_of(op), std::back_inserter(parts));
  std::optional<Op> joined = parts.size() <= kMostFusedOps ? join_formulas(parts) : std::nullopt;
  if (!joined) return false;
  for (const Op* part : parts) joined->unfused.push_back(*part);
  op = std::move(*joined);
  return true;
}

// add(matmul(a, b), vector) as matmul(a, b, vector). A vector of another length fails the fused op's checks,
// and then the two run apart.
bool absorb_product(Op& op, const Op& product) {
  enum Parameter : uint8_t { kA, kB, kBias, kWide, kOut };
  if (op.primitive->name != "add" || product.primitive->name != "matmul" || !product.unfused.empty())
    return false;
  const Input& bias = op.inputs[op.inputs[0].sources[0].slot == product.results[0] ? 1 : 0];
  if (bias.rank != 1 || bias.sources[0].slot == product.results[0] || product.inputs[kB].rank < 2 ||
      product.inputs[kBias].known.given || product.inputs[kWide].known.integer != 0 ||
      product.inputs[kOut].known.given) {
    return false;
  }
  Op joined = product;
  joined.inputs[kBias] = bias;
  joined.results = op.results;
  joined.unfused = {product, op};
  op = std::move(joined);
  return true;
}

}  // namespace

std::optional<Op> join_formulas(std::span<const Op* const> parts) {
  Op op;
  op.label = parts.back()->label;
  op.results = parts.back()->results;
  op.dtype = parts.back()->dtype;
  const auto maker_of = [&](const Input& input) {
    return std::ranges::find(parts, input.sources[0].slot, [](const Op* part) { return part->results[0]; });
  };
  const auto place_of = [&](const Input& input) {
    return std::ranges::find_if(op.inputs, [&](const Input& other) {
      return other.sources[0].slot == input.sources[0].slot &&
             other.sources[0].constant == input.sources[0].constant;
    });
  };
  for (const Op* part : parts) {
    for_each_operand(*part, [&](const Input& input) {
      if (!is_literal(input) && maker_of(input) == parts.end() && place_of(input) == op.inputs.end()) {
        op.inputs.push_back(input);
      }
    });
  }
  if (op.inputs.empty() || op.inputs.size() > kFormulaInputs) return {};

  Formula formula{static_cast<int>(op.inputs.size()), {}};
  const auto add_step = [&](const Step& step) {
    formula.steps.push_back(step);
    return formula.inputs + static_cast<int>(formula.steps.size()) - 1;
  };
  std::vector<int> part_results;
  for (const Op* part : parts) {
    std::vector<int> numbers;  // in the joined formula, of each value of the part's own
    for_each_operand(*part, [&](const Input& input) {
      const auto maker = maker_of(input);
      numbers.push_back(is_literal(input)      ? add_step({.constant = input.sources[0].constant->real()})
                        : maker != parts.end() ? part_results[maker - parts.begin()]
                                               : static_cast<int>(place_of(input) - op.inputs.begin()));
    });
    for (Step step : part->primitive->formula->steps) {
      for (int& operand : step.operands) operand = numbers[operand];
      numbers.push_back(add_step(step));
    }
    formula.steps.back().rounds = true;  // as storing the part's result did
    part_results.push_back(numbers.back());
  }
  op.primitive = std::make_shared<ops::Primitive>(ops::formula_primitive(std::move(formula)));
  op.inputs.emplace_back();  // `out`
  ops::Argument& dtype = op.inputs.emplace_back().known;
  dtype.given = true;
  dtype.integer = static_cast<int64_t>(op.dtype);
  return op;
}

void fuse(Block& block, const std::vector<int>& uses) {
  std::map<int, size_t> private_makers;  // by the slot of a result that one op reads
  std::vector<char> absorbed(block.ops.size());
  for (size_t i = 0; i < block.ops.size(); ++i) {
    Op& op = block.ops[i];
    for (Block& inner : op.blocks) fuse(inner, uses);
    if (op.kind != Op::Kind::primitive) continue;
    std::vector<int> operands;
    if (can_join(op))
      for_each_operand(op, [&](const Input& input) { operands.push_back(input.sources[0].slot); });
    for (const int slot : operands) {
      const auto found = private_makers.find(slot);
      if (found == private_makers.end() || !can_join(op)) continue;
      const Op& maker = block.ops[found->second];
      if (maker.dtype != op.dtype) continue;
      absorbed[found->second] = (can_join(maker) ? absorb(op, maker) : absorb_product(op, maker)) ? 1 : 0;
      private_makers.erase(found);
    }
    if (uses[op.results[0]] == 1) private_makers[op.results[0]] = i;
  }
  std::vector<Op> kept;
  for (size_t i = 0; i < block.ops.size(); ++i) {
    if (!absorbed[i]) kept.push_back(std::move(block.ops[i]));
  }
  block.ops = std::move(kept);
}

}  // namespace sb::graph
