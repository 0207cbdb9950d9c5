// Runs a plan's ops, one after another.
#pragma once

#include <span>
#include <vector>

#include "graph/plan.h"

namespace sb::graph {

std::vector<Value> execute(const Block& main, int slots, std::span<const Value> inputs, Host& host);

// The results of a primitive that reads only constants, or none if they need more new elements than this.
std::vector<Value> execute_alone(Op op, int64_t most_elements);

}  // namespace sb::graph
