// A plan: ops in order, over numbered slots. Each slot is written by one op, and a block can read the slots
// of the blocks around it. No size is fixed: each run works the shapes out again, by the rules of eager
// calls.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "graph/containers.h"
#include "graph/value.h"
#include "ops/primitive.h"

namespace sb::graph {

// A slot, a constant, or neither.
struct Source {
  int slot = -1;
  std::shared_ptr<const Value> constant;
  bool is_last_use = false;

  [[nodiscard]] bool exists() const { return slot >= 0 || constant; }
};

// One argument. A number or a list of integers has sources only if some part of it is not known yet.
struct Input {
  ops::Argument known;
  std::vector<int64_t> integers;
  std::vector<Source> sources;
  int rank = -1;  // of an array, as it was recorded
};

struct Op;

struct Block {
  std::vector<int> parameters;
  std::vector<Op> ops;
  std::vector<Source> results;
  std::vector<int> released_first, released_last;
};

struct Op {
  enum class Kind : uint8_t {
    primitive,
    container,
    host,    // calls the host's function `number`
    loop,    // its blocks are the condition and the body, whose parameters are the state that both read
    branch,  // its input picks a block by number, or else the last
  };
  Kind kind = Kind::primitive;
  int label = 0;              // how the host knows the op when it fails
  std::vector<Input> inputs;  // but for a primitive, each has one source
  std::vector<int> results;

  std::shared_ptr<const ops::Primitive> primitive;
  DType dtype = DType::count;  // of a primitive's first result
  // The ops that a fused one stands for. Each but the last is used only by one of the others.
  std::vector<Op> unfused;

  int followers = 0;  // the ops right after it that may run as its epilogue

  const ContainerOp* container = nullptr;
  int number = 0;
  std::vector<Block> blocks;

  std::vector<int> released;  // the slots that nothing reads after it
};

// Calls body(source) for each source of the op itself, not of its blocks.
template <class AnOp, class Body>
void for_each_source(AnOp& op, const Body& body) {
  for (auto& input : op.inputs) {
    for (auto& source : input.sources) body(source);
  }
}

// Of a primitive that has a parameter of this name.
template <class AnOp>
auto& input_of(AnOp& op, std::string_view name) {
  const std::vector<ops::Parameter>& parameters = op.primitive->parameters;
  return op.inputs[std::ranges::find(parameters, name, &ops::Parameter::name) - parameters.begin()];
}

// The caller of a plan.
class Host {
 public:
  virtual ~Host() = default;
  virtual void call(int number, std::span<Value> arguments, std::span<Value> results) = 0;
  // Every few hundredths of a second. It throws to end the run.
  virtual void poll() = 0;

  int running_label = -1;
};

// What the recording took for granted about an input. Whatever is left out is open.
struct Expected {
  std::optional<DType> dtype;
  std::optional<std::vector<std::optional<int64_t>>> sizes;
};

struct Frozen;

class Plan {
 public:
  // Drops the ops that no result needs, fuses, and plans when each value's memory is free again. With
  // `frozen`, the constants never change, so ops on them run now and weights are packed.
  Plan(Block main, int slots, std::vector<Expected> inputs, Frozen* frozen);

  // Safe on several threads at once.
  [[nodiscard]] std::vector<Value> run(std::span<const Value> inputs, Host& host) const;

  [[nodiscard]] const Block& main() const { return main_; }

 private:
  Block main_;
  int slots_;
  std::vector<Expected> expected_;
};

}  // namespace sb::graph
