#include "graph/executor.h"

#include <chrono>
#include <numeric>

#include "cpu/drivers/movement.h"
#include "graph/followers.h"
#include "graph/fusion.h"
#include "graph/memory.h"
#include "ops/checks.h"
#include "ops/pointwise.h"

namespace sb::graph {
namespace {

using Kind = ops::Parameter::Kind;

// Empty values, in memory that is reused from run to run.
class Values {
 public:
  explicit Values(size_t count)
      : memory_(static_cast<int64_t>(count * sizeof(Value))),
        all(static_cast<Value*>(memory_.data()), count) {
    std::ranges::uninitialized_default_construct(all);
  }
  ~Values() { std::ranges::destroy(all); }
  Values(const Values&) = delete;
  Values& operator=(const Values&) = delete;

 private:
  Memory memory_;

 public:
  const std::span<Value> all;
};

bool has_layout(const View& view, const View& wanted) {
  return view.dtype == wanted.dtype && view.shape == wanted.shape && has_strides(view, wanted.strides);
}

// What the sequences among a call's arguments point to.
struct Sequences {
  std::array<std::vector<const View*>, ops::kMostParameters> views;
  std::array<std::vector<int64_t>, ops::kMostParameters> integers;
};

Value copy_of(const View& x) {
  View layout{nullptr, x.dtype, x.shape, dense_strides(x.shape)};
  ops::lay_out_like(std::array{&x}, layout);
  Value result = new_array(layout);
  copy(x, result.view);
  return result;
}

class Executor {
 public:
  Executor(int slots, Host& host) : frame_(slots), slots_(frame_.all), host_(host) {}

  void enter(const Block& block, std::span<const Value> arguments) {
    for (size_t i = 0; i < arguments.size(); ++i) slots_[block.parameters[i]] = arguments[i];
  }

  void run(const Block& block, std::span<Value> results) {
    release(block.released_first);
    for (const Op *op = block.ops.data(), *end = op + block.ops.size(); op != end;) {
      for (const Op* next = op + run_with_followers(op); op != next; ++op) release(op->released);
    }
    for (size_t i = 0; i < results.size(); ++i) take(block.results[i], results[i]);
    release(block.released_last);
  }

  // Tells whether the results were small enough to compute.
  bool run_within(const Op& op, int64_t most_elements) {
    ops::Call call{*op.primitive, {}};
    ops::Results results;
    bind(op, call, sequences_);
    ops::describe(call, results);
    if (!results.is_view && results[0].size() > most_elements) return false;
    finish(op, call, results);
    return true;
  }

  [[nodiscard]] std::span<const Value> slots() const { return slots_; }

 private:
  [[nodiscard]] const Value& value_of(const Source& source) const {
    static const Value none;
    return source.slot >= 0 ? slots_[source.slot] : source.constant ? *source.constant : none;
  }

  void take(const Source& source, Value& to) {
    if (!source.is_last_use) {
      to = value_of(source);
      return;
    }
    to = std::move(slots_[source.slot]);
    slots_[source.slot].clear();
  }

  void release(const std::vector<int>& slots) {
    for (const int slot : slots) slots_[slot].clear();
  }

  void move_into(std::span<Value> values, const std::vector<int>& slots) {
    for (size_t i = 0; i < slots.size(); ++i) slots_[slots[i]] = std::move(values[i]);
  }

  // Reading the clock costs a tenth of a small op, so it waits until enough work has been done.
  void count_work(double elements) {
    constexpr double kPerOp = 1e3, kWorthLooking = 1e6;
    constexpr std::chrono::milliseconds kPollEvery{50};
    work_ += kPerOp + elements;
    if (work_ < kWorthLooking) return;
    work_ = 0;
    if (std::chrono::steady_clock::now() - polled_ < kPollEvery) return;
    host_.poll();
    polled_ = std::chrono::steady_clock::now();
  }

  void run(const Op& op) {
    host_.running_label = op.label;
    if (op.kind == Op::Kind::primitive) return op.unfused.empty() ? run_primitive(op) : run_fused(op);
    const Values inputs(op.inputs.size()), outputs(op.results.size());
    for (size_t i = 0; i < op.inputs.size(); ++i) take(op.inputs[i].sources[0], inputs.all[i]);
    count_work(0);
    switch (op.kind) {
      case Op::Kind::container: op.container->run(inputs.all, outputs.all); break;
      case Op::Kind::host: host_.call(op.number, inputs.all, outputs.all); break;
      case Op::Kind::loop: return run_loop(op, inputs.all);
      default: {
        const auto choice = static_cast<size_t>(inputs.all[0].integer());
        run(op.blocks[std::min(choice, op.blocks.size() - 1)], outputs.all);
      }
    }
    move_into(outputs.all, op.results);
  }

  void run_loop(const Op& op, std::span<Value> state) {
    const Block &condition = op.blocks[0], &body = op.blocks[1];
    for (Value test;; count_work(0)) {
      move_into(state, body.parameters);
      run(condition, {&test, 1});
      host_.running_label = op.label;
      if (test.integer() == 0) break;
      run(body, state);
    }
    for (size_t i = 0; i < state.size(); ++i)
      take({body.parameters[i], nullptr, true}, slots_[op.results[i]]);
  }

  [[nodiscard]] bool is_spent(const Source& source) const {
    return source.is_last_use && slots_[source.slot].may_be_overwritten();
  }

  // An op writes to a target's own memory only if nothing else can see it. The result's slot holds it.
  const View& claim_target(const Op& op, const Source& source, Value& result) {
    const Value& target = value_of(source);
    int readers = 0;
    for_each_source(op, [&](const Source& other) { readers += other.slot == source.slot ? 1 : 0; });
    if (is_spent(source) && (readers == 1 || op.primitive->elementwise) && !repeats_memory(target.view)) {
      result = target;
    } else {
      result = copy_of(target.array());
    }
    return result.view;
  }

  void bind(const Op& op, ops::Call& call, Sequences& sequences) {
    int targets = 0;
    for (size_t i = 0; i < op.inputs.size(); ++i) {
      const Input& input = op.inputs[i];
      ops::Argument& argument = call.arguments[i] = input.known;
      argument.integers = input.integers;
      if (input.sources.empty()) continue;
      const Source& source = input.sources[0];
      switch (call.primitive.parameters[i].kind) {
        case Kind::array:
        case Kind::operand: argument.view = &value_of(source).array(); break;
        case Kind::target: argument.view = &claim_target(op, source, slots_[op.results[targets++]]); break;
        case Kind::real: argument.real = value_of(source).real(); break;
        case Kind::arrays:
          sequences.views[i].clear();
          for (const Source& each : input.sources) {
            sequences.views[i].push_back(each.exists() ? &value_of(each).array() : nullptr);
          }
          argument.views = sequences.views[i];
          break;
        case Kind::integers:
          sequences.integers[i] = input.integers;
          for (size_t j = 0; j < input.sources.size(); ++j) {
            if (input.sources[j].exists()) sequences.integers[i][j] = value_of(input.sources[j]).integer();
          }
          argument.integers = sequences.integers[i];
          break;
        default: argument.integer = value_of(source).integer();
      }
    }
  }

  // For a new result: an elementwise op's spent input if one has its layout, or else free memory.
  Value memory_for(const Op& op, const View& layout) const {
    const Value* spent = nullptr;
    if (op.primitive->elementwise) {
      for_each_source(op, [&](const Source& source) {
        if (is_spent(source) && has_layout(slots_[source.slot].view, layout)) spent = &slots_[source.slot];
      });
    }
    return spent ? *spent : new_array(layout);
  }

  void run_primitive(const Op& op) {
    ops::Call call{*op.primitive, {}};
    bind(op, call, sequences_);
    ops::Results results;
    ops::describe(call, results);
    finish(op, call, results);
  }

  void finish(const Op& op, const ops::Call& call, ops::Results& results) {
    if (results.size() != std::ssize(op.results)) fail("the op was recorded with another number of results");
    if (results.is_view) {
      const Value& base = value_of(op.inputs[0].sources[0]);
      slots_[op.results[0]] = {base.kind, base.owner, results[0]};
      return count_work(0);
    }
    allocate(op, results);
    compute(call, results);
  }

  void allocate(const Op& op, ops::Results& results) {
    for (int i = results.targets(); i < results.size(); ++i) {
      if (results.is_none(i)) continue;
      Value& result = slots_[op.results[i]] = memory_for(op, results[i]);
      results[i].data = result.view.data;
      result.view.strides = results[i].strides;
    }
  }

  void compute(const ops::Call& call, const ops::Results& results) {
    ops::run(call, results, results[0].device);
    const View* first = call.arguments[0].view;
    count_work(static_cast<double>(std::max(results[0].size(), first ? first->size() : 0)) * results.depth);
  }

  // Gives the number of ops that ran. One that fails its checks is left to raise its error by itself.
  int run_with_followers(const Op* ops) {
    if (ops->followers == 0) return run(*ops), 1;
    host_.running_label = ops->label;
    ops::Call call{*ops->primitive, {}};
    ops::Results results;
    if (!passes_checks(*ops, call, sequences_, results)) return run(*ops), 1;
    allocate(*ops, results);
    EpilogueBuilder builder(*ops, results[0]);
    int joined = 1;
    for (; joined <= ops->followers; ++joined) {
      const Op& follower = ops[joined];
      const Value& so_far = slots_[ops[joined - 1].results[0]];
      ops::Call its_call{*follower.primitive, {}};
      ops::Results its_results;
      if (!passes_checks(follower, its_call, follower_sequences_, its_results)) break;
      if (!builder.add(its_call, &so_far.view, its_results)) break;
      slots_[follower.results[0]] = {so_far.kind, so_far.owner, builder.result()};
    }
    results.epilogue = builder.epilogue();
    compute(call, results);
    return joined;
  }

  bool passes_checks(const Op& op, ops::Call& call, Sequences& sequences, ops::Results& results) {
    try {
      bind(op, call, sequences);
      ops::describe(call, results);
    } catch (const std::logic_error&) {
      return false;
    }
    return true;
  }

  void run_unfused(const Op& op) {
    for (const Op& part : op.unfused) run(part);
    release_parts(op);
  }

  void release_parts(const Op& op) {
    for (size_t i = 0; i + 1 < op.unfused.size(); ++i) slots_[op.unfused[i].results[0]].clear();
  }

  void run_fused(const Op& op) {
    constexpr int64_t kWorthSplitting = 4096;
    ops::Call call{*op.primitive, {}};
    ops::Results results;
    // If not, a part raises its own error, under its own label.
    if (!passes_checks(op, call, sequences_, results)) return run_unfused(op);
    const bool may_split = op.primitive->formula && results[0].size() >= kWorthSplitting;
    if (!may_split || !split_off_small_parts(op, results[0].size())) {
      finish(op, call, results);
    }
  }

  // In one pass, a part whose result is broadcast would be worked out again for each copy. If there are such
  // parts, this runs them alone and then joins the rest.
  bool split_off_small_parts(const Op& op, int64_t size) {
    std::array<Dims, kMostFusedOps> shapes;
    std::vector<const Op*> small, large;
    for (size_t i = 0; i < op.unfused.size(); ++i) {
      for_each_operand(op.unfused[i], [&](const Input& input) {
        const Source& source = input.sources[0];
        const auto maker =
            std::ranges::find(op.unfused, source.slot, [](const Op& part) { return part.results[0]; });
        const bool inner = maker != op.unfused.end();
        shapes[i] = broadcast_shapes(
            shapes[i], inner ? shapes[maker - op.unfused.begin()] : value_of(source).view.shape);
      });
      (shapes[i].product() < size ? small : large).push_back(&op.unfused[i]);
    }
    if (small.empty()) return false;
    std::optional<Op> rest = join_formulas(large);
    if (!rest) return false;
    for (const Op* part : small) run(*part);
    for_each_source(*rest, [&](Source& source) {
      source.is_last_use = std::ranges::count(op.released, source.slot) > 0;
    });
    run(*rest);
    release_parts(op);
    return true;
  }

  const Values frame_;
  const std::span<Value> slots_;
  Host& host_;
  Sequences sequences_, follower_sequences_;
  double work_ = 0;
  std::chrono::steady_clock::time_point polled_ = std::chrono::steady_clock::now();
};

struct NoHost : Host {
  void call(int /*number*/, std::span<Value> /*arguments*/, std::span<Value> /*results*/) override {}
  void poll() override {}
};

}  // namespace

std::vector<Value> execute_alone(Op op, int64_t most_elements) {
  std::iota(op.results.begin(), op.results.end(), 0);
  NoHost host;
  Executor executor(static_cast<int>(op.results.size()), host);
  if (!executor.run_within(op, most_elements)) return {};
  return {executor.slots().begin(), executor.slots().end()};
}

std::vector<Value> execute(const Block& main, int slots, std::span<const Value> inputs, Host& host) {
  Executor executor(slots, host);
  std::vector<Value> results(main.results.size());
  executor.enter(main, inputs);
  executor.run(main, results);
  return results;
}

}  // namespace sb::graph
