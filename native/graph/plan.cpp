#include "graph/plan.h"

#include <set>

#include "base/errors.h"
#include "graph/executor.h"
#include "graph/followers.h"
#include "graph/freezing.h"
#include "graph/fusion.h"

namespace sb::graph {
namespace {

// The executor trusts that a slot is written once, and read only where it can be seen.
void check_slots(const Block& block, std::vector<char> visible, std::vector<char>& written) {
  const auto is_slot = [&](int slot) { return slot >= 0 && slot < std::ssize(visible); };
  const auto read = [&](const Source& source) {
    if (source.slot != -1 && !(is_slot(source.slot) && visible[source.slot])) {
      fail("a plan reads a value outside the loop or branch that made it");
    }
  };
  const auto write = [&](int slot) {
    if (!is_slot(slot) || written[slot]) fail("a plan writes slot ", slot, " twice, or has no such slot");
    visible[slot] = written[slot] = 1;
  };
  std::ranges::for_each(block.parameters, write);
  for (const Op& op : block.ops) {
    for_each_source(op, read);
    for (auto inner = op.blocks.rbegin(); inner != op.blocks.rend(); ++inner) {
      std::vector<char> inside = visible;
      if (op.kind == Op::Kind::loop) {
        for (const int slot : op.blocks[1].parameters) {
          if (is_slot(slot)) inside[slot] = 1;
        }
      }
      check_slots(*inner, std::move(inside), written);
    }
    std::ranges::for_each(op.results, write);
  }
  std::ranges::for_each(block.results, read);
}

// Leaves in `uses` how many of the remaining ops and results read each slot.
void drop_unused(Block& block, std::vector<int>& uses) {
  for (const Source& source : block.results) {
    if (source.slot >= 0) ++uses[source.slot];
  }
  std::vector<Op> kept;
  for (auto op = block.ops.rbegin(); op != block.ops.rend(); ++op) {
    const bool is_pure = op->kind == Op::Kind::primitive || (op->container && !op->results.empty());
    if (is_pure && std::ranges::none_of(op->results, [&](int slot) { return uses[slot] > 0; })) continue;
    std::set<int> read;
    for_each_source(*op, [&](const Source& source) {
      if (source.slot >= 0 && read.insert(source.slot).second) ++uses[source.slot];
    });
    for (Block& inner : op->blocks) drop_unused(inner, uses);
    kept.push_back(std::move(*op));
  }
  block.ops.assign(std::make_move_iterator(kept.rbegin()), std::make_move_iterator(kept.rend()));
}

// Marks where each of the block's own values is used last, and gives the slots that it reads from outside.
std::set<int> plan_releases(Block& block) {
  std::set<int> own(block.parameters.begin(), block.parameters.end()), needed_later;
  for (const Op& op : block.ops) own.insert(op.results.begin(), op.results.end());
  const auto is_last = [&](int slot) {
    return slot >= 0 && needed_later.insert(slot).second && own.contains(slot);
  };
  const auto mark = [&](std::vector<Source>& sources, std::vector<int>& released) {
    for (auto source = sources.rbegin(); source != sources.rend(); ++source) {
      source->is_last_use = is_last(source->slot);
      if (source->is_last_use) released.push_back(source->slot);
    }
  };

  mark(block.results, block.released_last);
  for (auto op = block.ops.rbegin(); op != block.ops.rend(); ++op) {
    for (const int slot : op->results) {
      if (!needed_later.contains(slot)) op->released.push_back(slot);
    }
    for (Block& inner : op->blocks) {
      for (const int slot : plan_releases(inner)) {
        if (is_last(slot)) op->released.push_back(slot);
      }
    }
    for (auto input = op->inputs.rbegin(); input != op->inputs.rend(); ++input)
      mark(input->sources, op->released);
  }
  for (const int slot : block.parameters) {
    if (!needed_later.contains(slot)) block.released_first.push_back(slot);
  }
  std::erase_if(needed_later, [&](int slot) { return own.contains(slot); });
  return needed_later;
}

void check_input(size_t position, const Value& input, const Expected& expected) {
  if (!expected.dtype) return;
  const View& view = input.array();
  if (view.dtype != *expected.dtype) {
    fail_type("input ", position, " must be ", name_of(*expected.dtype), ", not ", name_of(view.dtype));
  }
  const auto fits = [](int64_t size, const std::optional<int64_t>& fixed) {
    return !fixed || size == *fixed;
  };
  if (expected.sizes && !std::ranges::equal(view.shape, *expected.sizes, fits)) {
    fail("input ", position, " has shape ", view.shape, ", which the plan was not recorded for");
  }
}

}  // namespace

Plan::Plan(Block main, int slots, std::vector<Expected> inputs, Frozen* frozen)
    : main_(std::move(main)), slots_(slots), expected_(std::move(inputs)) {
  expected_.resize(main_.parameters.size());
  std::vector<char> written(slots);
  check_slots(main_, written, written);
  std::vector<int> uses(slots);
  if (frozen) fold_constants(main_, slots);
  drop_unused(main_, uses);
  if (frozen) pack_weights(main_, *frozen);
  fuse(main_, uses);
  gather_followers(main_, slots);
  plan_releases(main_);
}

std::vector<Value> Plan::run(std::span<const Value> inputs, Host& host) const {
  if (inputs.size() != main_.parameters.size()) {
    fail_type("the plan takes ", main_.parameters.size(), " inputs, not ", inputs.size());
  }
  for (size_t i = 0; i < inputs.size(); ++i) check_input(i, inputs[i], expected_[i]);
  return execute(main_, slots_, inputs, host);
}

}  // namespace sb::graph
