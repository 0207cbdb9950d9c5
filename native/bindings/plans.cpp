// Builds a plan from what src/samebits/_ops/graph/recording.py lists, and runs it without the GIL.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <forward_list>

#include "bindings/arguments.h"
#include "bindings/families.h"
#include "bindings/gil.h"
#include "bindings/values.h"
#include "cpu/runtime/float_environment.h"
#include "cpu/runtime/threads.h"
#include "graph/freezing.h"
#include "graph/plan.h"
#include "ops/checks.h"

namespace sb {
namespace {

using namespace nb::literals;
using graph::Block, graph::Input, graph::Op, graph::Plan, graph::Source, graph::Value;
using Kind = ops::Parameter::Kind;

Source source_of(nb::handle object) {
  if (is_symbol(object)) return {nb::cast<int>(object.attr("slot")), nullptr};
  return object.is_none() ? Source{} : Source{-1, std::make_shared<Value>(to_value(object))};
}

// Reads a primitive's arguments both as an op's inputs, and as a call whose arrays have only a dtype and a
// rank.
class RecordedCall {
 public:
  RecordedCall(const ops::Primitive& primitive, const nb::list& objects)
      : inputs(primitive.parameters.size()), call{primitive, {}} {
    if (objects.size() != inputs.size()) fail_type(primitive.name, " takes ", inputs.size(), " arguments");
    for (size_t i = 0; i < inputs.size(); ++i) {
      const ops::Parameter& parameter = primitive.parameters[i];
      const nb::object object = objects[i];
      if (object.is_none() && !parameter.required) continue;
      inputs[i].known.given = true;
      read(parameter, object, inputs[i], call.arguments[i]);
    }
  }

  std::vector<Input> inputs;
  ops::Call call;

 private:
  void read(const ops::Parameter& parameter, nb::handle object, Input& input, ops::Argument& argument) {
    std::vector<const View*>& views = view_lists_.emplace_front();
    if (parameter.kind == Kind::arrays) {
      for_each_item(parameter, object, 0, [&](nb::handle item) {
        views.push_back(item.is_none() ? nullptr : stand_in(item, Array::Access::read, input));
        input.sources.push_back(source_of(item));
      });
    } else if (parameter.kind == Kind::integers) {
      for_each_item(parameter, object, kNestedIntegers, [&](nb::handle item) {
        input.integers.push_back(is_symbol(item) ? 0 : to_integer(parameter, item));
        input.sources.push_back(is_symbol(item) ? source_of(item) : Source{});
      });
      if (std::ranges::none_of(input.sources, &Source::exists)) input.sources.clear();
    } else if (parameter.kind <= Kind::target) {
      const auto access =
          parameter.kind == Kind::operand ? Array::Access::read_or_number : Array::Access::read;
      views.push_back(stand_in(object, access, input));
      input.rank = views[0]->ndim();
      input.sources.push_back(source_of(object));
    } else if (is_symbol(object) && parameter.kind != Kind::flag && parameter.kind != Kind::dtype) {
      input.sources.push_back(source_of(object));
    } else {
      read_number(parameter, object, input.known);
    }
    argument = input.known;
    argument.integers = input.integers;
    argument.views = views;
    if (!views.empty()) argument.view = views[0];
  }

  const View* stand_in(nb::handle object, Array::Access access, Input& input) {
    View& view = views_.emplace_front();
    if (is_symbol(object)) {
      const auto rank = nb::cast<int>(object.attr("ndim"));
      check_rank(rank);
      view = {nullptr, nb::cast<DType>(object.attr("dtype")), Dims(rank, 1), Dims(rank, 1)};
      input.known.is_number = nb::cast<bool>(object.attr("is_number"));
    } else {
      const Array array(object, access);
      view = {nullptr, array.dtype, array.shape, array.strides};
      input.known.is_number = array.is_number;
    }
    return &view;
  }

  std::forward_list<View> views_;
  std::forward_list<std::vector<const View*>> view_lists_;
};

Op new_op(Op::Kind kind, int label, int first_slot, size_t results, const nb::list& inputs) {
  Op op;
  op.kind = kind;
  op.label = label;
  for (size_t i = 0; i < results; ++i) op.results.push_back(first_slot + static_cast<int>(i));
  for (const nb::handle input : inputs) op.inputs.emplace_back().sources.push_back(source_of(input));
  return op;
}

// Also gives each result's dtype and rank, or None.
auto primitive_op(int label, int first_slot, const BoundPrimitive& bound, const nb::list& arguments) {
  RecordedCall recorded(*bound.primitive, arguments);
  ops::Results results;
  ops::describe_types(recorded.call, results);
  std::vector<std::optional<std::pair<DType, int>>> types(results.size());
  for (int i = 0; i < results.size(); ++i) {
    if (!results.is_none(i)) types[i] = {results[i].dtype, results[i].ndim()};
  }
  Op op = new_op(Op::Kind::primitive, label, first_slot, types.size(), {});
  op.primitive = bound.primitive;
  op.dtype = results[0].dtype;
  op.inputs = std::move(recorded.inputs);
  return std::pair(std::move(op), types);
}

Op container_op(int label, int first_slot, const std::string& name, const nb::list& inputs) {
  const graph::ContainerOp& container = graph::container_op(name);
  if (inputs.size() != container.arguments) fail_type(name, " takes ", container.arguments, " arguments");
  Op op = new_op(Op::Kind::container, label, first_slot, container.results, inputs);
  op.container = &container;
  return op;
}

Op host_op(int label, int first_slot, int number, const nb::list& inputs, size_t results) {
  Op op = new_op(Op::Kind::host, label, first_slot, results, inputs);
  op.number = number;
  return op;
}

Op loop_op(int label, int first_slot, const Block& condition, const Block& body, const nb::list& state) {
  if (condition.results.size() != 1 || !condition.parameters.empty()) fail("a loop needs one condition");
  if (body.parameters.size() != state.size() || body.results.size() != state.size()) {
    fail("a loop's body must give its ", state.size(), " values of state, not ", body.results.size());
  }
  Op op = new_op(Op::Kind::loop, label, first_slot, state.size(), state);
  op.blocks = {condition, body};
  return op;
}

Op branch_op(int label, int first_slot, nb::handle choice, std::vector<Block> branches) {
  for (const Block& branch : branches) {
    if (branch.results.size() != branches[0].results.size()) fail("all branches must give as many values");
  }
  if (branches.empty()) fail("there must be a branch");
  nb::list inputs;
  inputs.append(choice);
  Op op = new_op(Op::Kind::branch, label, first_slot, branches[0].results.size(), inputs);
  op.blocks = std::move(branches);
  return op;
}

void new_block(Block* self, std::vector<int> parameters, std::vector<Op> ops, const nb::list& results) {
  Block block{std::move(parameters), std::move(ops), {}, {}, {}};
  for (const nb::handle result : results) block.results.push_back(source_of(result));
  new (self) Block(std::move(block));
}

using ExpectedPair = std::pair<decltype(graph::Expected::dtype), decltype(graph::Expected::sizes)>;

// It empties `main`, whose copy would keep the constants alive.
void new_plan(Plan* self, Block& main, int slots, const std::vector<ExpectedPair>& inputs,
              graph::Frozen* frozen) {
  std::vector<graph::Expected> expected;
  expected.reserve(inputs.size());
  for (const auto& [dtype, sizes] : inputs) expected.push_back({dtype, sizes});
  const FloatEnvironment environment;
  new (self) Plan(std::move(main), slots, std::move(expected), frozen);
}

nb::list list_of(std::span<Value> values, const Framework* framework) {
  nb::list objects;
  for (Value& value : values) objects.append(to_python(std::move(value), framework));
  return objects;
}

// The GIL is released for as long as one lives, but for its calls.
class PythonHost : public graph::Host {
 public:
  PythonHost(nb::handle function, const Framework* framework) : function_(function), framework_(framework) {}

  void call(int number, std::span<Value> arguments, std::span<Value> results) override {
    unlocked_.interrupt([&] {
      const nb::list objects(function_(number, list_of(arguments, framework_)));
      if (objects.size() != results.size()) {
        fail("expected ", results.size(), " results, not ", objects.size());
      }
      for (size_t i = 0; i < results.size(); ++i) results[i] = to_value(objects[i]);
    });
  }

  void poll() override {
    unlocked_.interrupt([] {
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
    });
  }

 private:
  nb::handle function_;
  const Framework* framework_;
  WithoutGil unlocked_;
};

nb::list run(const Plan& plan, const nb::sequence& objects, nb::handle call_host, nb::list failed) {
  std::vector<Value> inputs, results;
  inputs.reserve(nb::len(objects));
  const Framework* framework = nullptr;
  for (const nb::handle object : objects) {
    inputs.push_back(to_value(object));
    if (!framework) framework = framework_of(inputs.back());
  }
  std::optional<PythonHost> host;
  try {
    const FloatEnvironment environment;
    const HostedCall on_behalf(framework != nullptr);
    results = plan.run(inputs, host.emplace(call_host, framework));
  } catch (const std::exception&) {
    const int label = host ? host->running_label : -1;
    host.reset();
    failed.append(label);
    throw;
  }
  host.reset();
  return list_of(results, framework);
}

void list_ops(const Block& block, std::vector<std::string>& names) {
  constexpr const char* kOthers[] = {"", "", "host", "loop", "branch"};
  for (const Op& op : block.ops) {
    names.emplace_back(op.primitive   ? op.primitive->name
                       : op.container ? op.container->name
                                      : kOthers[static_cast<int>(op.kind)]);
    if (std::ranges::any_of(op.inputs, [](const Input& input) { return input.known.panels != nullptr; }))
      names.back().insert(0, "packed ");
    if (op.followers > 0) names.back() += " +" + std::to_string(op.followers);
    for (const Block& inner : op.blocks) list_ops(inner, names);
  }
}

}  // namespace

void bind_plans(nb::module_& m) {
  bind_values(m);
  nb::class_<Op>(m, "Op")
      .def_static("primitive", primitive_op)
      .def_static("container", container_op)
      .def_static("host", host_op)
      .def_static("loop", loop_op)
      .def_static("branch", branch_op);
  nb::class_<Block>(m, "Block").def("__init__", new_block, "parameters"_a, "ops"_a, "results"_a);
  nb::class_<graph::Frozen>(m, "Frozen")
      .def(
          "__init__", [](graph::Frozen* self, bool is_shared) { new (self) graph::Frozen{{}, is_shared}; },
          "is_shared"_a = true);
  nb::class_<Plan>(m, "Plan")
      .def("__init__", new_plan, "main"_a, "slots"_a, "inputs"_a, "frozen"_a.none())
      .def("run", run, "inputs"_a, "call_host"_a, "failed"_a)
      .def("op_names", [](const Plan& plan) {
        std::vector<std::string> names;
        list_ops(plan.main(), names);
        return names;
      });
}

}  // namespace sb
