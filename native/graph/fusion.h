// Joins runs of floating elementwise ops into formulas, and a product with its bias. No bit changes.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "graph/plan.h"

namespace sb::graph {

constexpr size_t kMostFusedOps = 24;  // so that a formula's values stay in the cache

// `uses` says how many ops and results read each slot.
void fuse(Block& block, const std::vector<int>& uses);

// One op for these, or none if they have too many inputs. Its `unfused` is left empty.
std::optional<Op> join_formulas(std::span<const Op* const> parts);

// Calls body(input) for each operand of an op that has a formula.
template <class Body>
void for_each_operand(const Op& op, const Body& body) {
  for (int i = 0; i < op.primitive->formula->inputs; ++i) body(op.inputs[i]);
}

}  // namespace sb::graph
