#include "graph/freezing.h"

#include <stdexcept>

#include "cpu/drivers/panels.h"
#include "graph/executor.h"
#include "graph/memory.h"

namespace sb::graph {
namespace {

using Constants = std::vector<std::shared_ptr<const Value>>;  // by slot

// The results of an op whose inputs are all constants, or none if it is better left to the run.
std::vector<Value> folded(const Op& op) {
  constexpr int64_t kSmall = 4096;
  // A result of `empty` is there to be written to, which a constant cannot be.
  if (op.kind != Op::Kind::primitive || op.primitive->name == "empty") return {};
  bool is_constant = true;
  int64_t size = 0;
  for_each_source(op, [&](const Source& source) {
    is_constant = is_constant && source.slot < 0;
    if (source.constant) size += source.constant->view.size();
  });
  if (!is_constant) return {};
  try {
    return execute_alone(op, std::max(size, kSmall));
  } catch (const std::logic_error&) {
    return {};  // the run raises it under the op's label, if it gets there
  }
}

void fold(Block& block, Constants& constants) {
  const auto substitute = [&](Source& source) {
    if (source.slot >= 0 && constants[source.slot]) source = {-1, constants[source.slot]};
  };
  std::vector<Op> kept;
  for (Op& op : block.ops) {
    for_each_source(op, substitute);
    for (Block& inner : op.blocks) fold(inner, constants);
    std::vector<Value> results = folded(op);
    for (size_t i = 0; i < results.size(); ++i)
      constants[op.results[i]] = std::make_shared<Value>(std::move(results[i]));
    if (results.empty()) kept.push_back(std::move(op));
  }
  block.ops = std::move(kept);
  std::ranges::for_each(block.results, substitute);
}

struct Weight {
  Input* input;
  Matrix right;  // as the right operand of its product
  DType packed_as;
};

// A padded copy of the input grows with the strides and dilations, so those must be known and small.
bool suits_panels(const Op& convolution) {
  enum Setting : uint8_t { kTaps, kStride, kDilation, kPadding, kSpread, kCount };
  constexpr int64_t kLargestStep = 16;
  const Input &geometry = input_of(convolution, "geometry"), &groups = input_of(convolution, "groups");
  for (size_t i = 0; i < geometry.integers.size(); ++i) {
    const size_t setting = i % kCount;
    if (setting == kTaps || setting == kPadding) continue;
    if (!geometry.sources.empty() && geometry.sources[i].exists()) return false;
    if (geometry.integers[i] > (setting == kSpread ? 1 : kLargestStep)) return false;
  }
  return groups.sources.empty() && groups.known.integer == 1 && size_of(convolution.dtype) > 2;
}

void find_weights(Block& block, std::vector<Weight>& weights) {
  constexpr int64_t kFewestColumns = 8;  // fewer would leave most of a panel empty
  for (Op& op : block.ops) {
    for (Block& inner : op.blocks) find_weights(inner, weights);
    if (op.kind != Op::Kind::primitive) continue;
    const auto add = [&](const char* name, bool turned, bool may_narrow = false) {
      Input& input = input_of(op, name);
      const Value* constant = input.sources[0].constant.get();
      if (!constant || constant->view.ndim() != 2) return;
      const Matrix right = turned ? transposed(constant->view.matrix()) : constant->view.matrix();
      if (can_pack(right) && right.cols >= kFewestColumns)
        weights.push_back({&input, right, may_narrow ? narrowest_dtype(right) : right.dtype});
    };
    const std::string& name = op.primitive->name;
    if (name == "matmul" && input_of(op, "wide").known.integer == 0 && !input_of(op, "out").known.given) {
      add("b", false, true);
    } else if (name == "linear") {
      add("weight", true, true);
    } else if (name == "convolution" && suits_panels(op)) {
      add("weights", true);
    } else if (name == "recurrent") {
      add("w_x", true);
      add("w_h", true);
    }
  }
}

struct HeldPanels {
  Panels panels;
  std::shared_ptr<Memory> memory;
};

}  // namespace

void fold_constants(Block& main, int slots) {
  Constants constants(slots);
  fold(main, constants);
}

void pack_weights(Block& main, Frozen& shared) {
  std::vector<Weight> weights;
  find_weights(main, weights);
  const auto key_of = [](const Weight& weight) {
    const Matrix& m = weight.right;
    return std::tuple(m.data, m.dtype, weight.packed_as, m.rows, m.cols, m.row_stride, m.col_stride);
  };
  Frozen own;
  int64_t bytes = 0;
  for (const Weight& weight : weights) {
    const auto key = key_of(weight);
    if (!shared.entries.contains(key) && own.entries.try_emplace(key).second)
      bytes += Panels{nullptr, weight.packed_as, weight.right.rows, weight.right.cols}.bytes();
  }
  // One block, in the order of use: it gets huge pages, and fetching past one weight fetches the next.
  const auto memory = std::make_shared<Memory>(bytes);
  char* free = static_cast<char*>(memory->data());
  for (const Weight& weight : weights) {
    const auto [input, right, packed_as] = weight;
    const Value& original = *input->sources[0].constant;
    Frozen::Entry& entry = (own.entries.contains(key_of(weight)) ? own : shared).entries[key_of(weight)];
    if (!entry.panels) {
      const auto held = std::make_shared<HeldPanels>(HeldPanels{pack_panels(right, packed_as, free), memory});
      entry.panels = {held, &held->panels};
      free += held->panels.bytes();
      // Another plan cannot ask for the result of this one's folding.
      if (shared.is_shared && original.kind == Value::Kind::borrowed_array)
        shared.entries[key_of(weight)] = {original.owner, entry.panels};
    }
    Value outline{Value::Kind::borrowed_array, std::const_pointer_cast<Panels>(entry.panels), original.view};
    outline.view.data = nullptr;
    input->known.panels = entry.panels.get();
    input->sources[0].constant = std::make_shared<Value>(std::move(outline));
  }
}

}  // namespace sb::graph
