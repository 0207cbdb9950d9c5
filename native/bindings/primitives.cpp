// Each primitive as a Python function. On arrays it runs at once; given a symbol, it has that record the
// call.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <forward_list>
#include <optional>

#include "bindings/arguments.h"
#include "bindings/array.h"
#include "bindings/cuda.h"
#include "bindings/families.h"
#include "bindings/gil.h"
#include "cpu/drivers/movement.h"
#include "cpu/runtime/float_environment.h"
#include "cpu/runtime/threads.h"
#include "cuda/drivers/drivers.h"

namespace sb {
namespace {

using namespace nb::literals;
using Kind = ops::Parameter::Kind;
using Objects = std::array<PyObject*, ops::kMostParameters>;

// By position, with None for what was left out.
Objects match(const BoundPrimitive& bound, PyObject* const* given, Py_ssize_t count, PyObject* names) {
  const ops::Primitive& primitive = *bound.primitive;
  if (count > std::ssize(primitive.parameters)) {
    fail_type(primitive.name, " takes at most ", primitive.parameters.size(), " arguments, not ", count);
  }
  Objects objects;
  objects.fill(Py_None);
  std::copy_n(given, count, objects.begin());
  for (Py_ssize_t i = 0; names && i < PyTuple_GET_SIZE(names); ++i) {
    const nb::handle name = PyTuple_GET_ITEM(names, i);
    auto found = std::ranges::find_if(bound.keywords, [&](nb::handle known) { return known.is(name); });
    if (found == bound.keywords.end()) {
      found = std::ranges::find_if(bound.keywords, [&](nb::handle known) { return known.equal(name); });
    }
    if (found == bound.keywords.end() || found - bound.keywords.begin() < count) {
      fail_type(primitive.name, " got an unknown or repeated argument ", nb::repr(name).c_str());
    }
    objects[found - bound.keywords.begin()] = given[count + i];
  }
  return objects;
}

// The first symbol among the arguments, or null.
nb::object find_symbol(const ops::Primitive& primitive, const Objects& objects) {
  nb::object found;
  const auto look = [&](nb::handle value) {
    if (!found && is_symbol(value)) found = nb::borrow(value);
  };
  for (size_t i = 0; i < primitive.parameters.size(); ++i) {
    const bool is_sequence = PyTuple_Check(objects[i]) || PyList_Check(objects[i]);
    is_sequence ? for_each_item(primitive.parameters[i], objects[i], kNestedIntegers, look)
                : look(objects[i]);
  }
  return found;
}

class EagerCall {
 public:
  explicit EagerCall(const ops::Primitive& primitive) : call_{primitive, {}} {}
  ~EagerCall() {
    for (int i = 0; i < held_; ++i) arrays_[i].array.~Array();
  }
  EagerCall(const EagerCall&) = delete;
  EagerCall& operator=(const EagerCall&) = delete;

  void read(const Objects& objects) {
    for (size_t i = 0; i < call_.primitive.parameters.size(); ++i) {
      const ops::Parameter& parameter = call_.primitive.parameters[i];
      if (objects[i] != Py_None || parameter.required) read(parameter, objects[i], call_.arguments[i]);
    }
  }

  nb::object run() {
    ops::Results results;
    ops::describe(call_, results);
    if (results.is_view) return view_of_lead(results[0]);
    for (int i = results.targets(); i < results.size(); ++i) {
      if (results.is_none(i)) continue;
      nb::object made = lead_ ? allocate_beside(*lead_, results[i]) : allocate(nullptr, results[i]);
      outputs_[i] = &hold(made, Array::Access::fill);
      results[i].data = outputs_[i]->data;
    }
    (lead_ && lead_->device == Device::cuda) || is_offloading() ? compute_on_gpu(results) : compute(results);
    const auto output = [&](int i) { return outputs_[i] ? outputs_[i]->object : nb::none(); };
    if (results.size() == 1) return output(0);
    nb::list all;
    for (int i = 0; i < results.size(); ++i) all.append(output(i));
    return nb::tuple(all);
  }

 private:
  Array& hold(nb::handle object, Array::Access access) {
    auto* array = new (&arrays_[held_].array) Array(object, access);
    ++held_;
    return *array;
  }

  void read(const ops::Parameter& parameter, nb::handle value, ops::Argument& argument) {
    argument.given = true;
    if (parameter.kind == Kind::arrays) {
      std::vector<const View*>& views = view_lists_.emplace_front();
      for_each_item(parameter, value, 0, [&](nb::handle item) {
        views.push_back(item.is_none() ? nullptr : &note(more_arrays_.emplace_front(item)));
      });
      argument.views = views;
    } else if (parameter.kind == Kind::integers) {
      std::vector<int64_t>& integers = integer_lists_.emplace_front();
      integers.reserve(8);
      for_each_item(parameter, value, kNestedIntegers,
                    [&](nb::handle item) { integers.push_back(to_integer(parameter, item)); });
      argument.integers = integers;
    } else if (parameter.kind <= Kind::target) {
      const Array& array = note(hold(value, parameter.kind == Kind::target    ? Array::Access::write
                                            : parameter.kind == Kind::operand ? Array::Access::read_or_number
                                                                              : Array::Access::read));
      argument.view = &array;
      argument.is_number = array.is_number;
      if (parameter.kind == Kind::target) outputs_[targets_++] = &array;
    } else {
      read_number(parameter, value, argument);
    }
  }

  const Array& note(const Array& array) {
    if (lead_ ? array.device > lead_->device : !array.is_number) lead_ = &array;
    return array;  // NOLINT(bugprone-return-const-ref-from-parameter): the call holds it
  }

  // No tensor has a negative stride, so such a view is copied.
  nb::object view_of_lead(const View& view) {
    if (!lead_->framework || std::ranges::none_of(view.strides, [](int64_t stride) { return stride < 0; })) {
      return lead_->view_as(view);
    }
    const Array result(allocate_beside(*lead_, {nullptr, view.dtype, view.shape, dense_strides(view.shape)}),
                       Array::Access::fill);
    if (lead_->device == Device::cpu) {
      copy(view, result);
    } else {
      run_on_gpu(lead_, {}, false, [&] {
        cuda::copy({view.data, view.dtype, view.shape, view.strides, Device::cuda}, result);
      });
    }
    return result.object;
  }

  void compute_on_gpu(ops::Results& results) {
    std::vector<Array*> arrays;
    arrays.reserve(held_);
    for (int i = 0; i < held_; ++i) arrays.push_back(&arrays_[i].array);
    for (Array& array : more_arrays_) arrays.push_back(&array);
    run_on_gpu(lead_, arrays, call_.primitive.elementwise, [&] {
      for (int i = 0; i < results.size(); ++i) {
        if (outputs_[i]) results[i].data = outputs_[i]->data, results[i].device = Device::cuda;
      }
      ops::run(call_, results, Device::cuda);
    });
  }

  // With standard rounding, the right threads, and no GIL if there is much work.
  void compute(const ops::Results& results) const {
    constexpr double kWorthReleasing = 8192;
    int64_t largest = 0;
    for (int i = 0; i < held_; ++i) largest = std::max(largest, arrays_[i].array.size());
    const FloatEnvironment environment;
    const HostedCall on_behalf(lead_ && lead_->framework);
    std::optional<WithoutGil> unlocked;
    if (static_cast<double>(largest) * results.depth >= kWorthReleasing) unlocked.emplace();
    ops::run(call_, results, Device::cpu);
  }

  // Room for an Array. Constructing them all would cost more than a small op.
  union Room {
    Room() {}   // NOLINT(modernize-use-equals-default)
    ~Room() {}  // NOLINT(modernize-use-equals-default)
    Array array;
  };

  ops::Call call_;
  Room arrays_[ops::kMostParameters + ops::kMostResults];
  int held_ = 0, targets_ = 0;
  const Array* lead_ = nullptr;  // the first array on a GPU, or else the first. Results are of its kind.
  std::array<const Array*, ops::kMostResults> outputs_{};
  std::forward_list<Array> more_arrays_;
  std::forward_list<std::vector<const View*>> view_lists_;
  std::forward_list<std::vector<int64_t>> integer_lists_;
};

nb::object call(nb::handle self, PyObject* const* given, Py_ssize_t count, PyObject* names) {
  const BoundPrimitive& bound = *nb::inst_ptr<BoundPrimitive>(self);
  const Objects objects = match(bound, given, count, names);
  EagerCall eager(*bound.primitive);
  try {
    eager.read(objects);
  } catch (const BadType&) {
    // A symbol is neither an array nor a number, so eager calls need not look for one.
    const nb::object symbol = find_symbol(*bound.primitive, objects);
    if (!symbol) throw;
    nb::list arguments;
    for (size_t i = 0; i < bound.keywords.size(); ++i) arguments.append(nb::handle(objects[i]));
    return symbol.attr("record")(self, arguments);
  }
  return eager.run();
}

// nanobind's own functions would build a tuple and a dict for each call.
PyObject* call_from_python(PyObject* self, PyObject* const* given, Py_ssize_t count, PyObject* names) {
  try {
    return call(self, given, count, names).release().ptr();
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const BadType& error) {
    PyErr_SetString(PyExc_TypeError, error.what());
  } catch (const std::out_of_range& error) {
    PyErr_SetString(PyExc_IndexError, error.what());
  } catch (const std::logic_error& error) {
    PyErr_SetString(PyExc_ValueError, error.what());
  } catch (const std::bad_alloc& error) {
    PyErr_SetString(PyExc_MemoryError, error.what());
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return nullptr;
}

nb::object function_for(ops::Primitive definition) {
  const nb::object self =
      nb::cast(BoundPrimitive{std::make_shared<ops::Primitive>(std::move(definition)), {}, {}});
  BoundPrimitive& bound = *nb::inst_ptr<BoundPrimitive>(self);
  for (const ops::Parameter& parameter : bound.primitive->parameters) {
    bound.keywords.push_back(nb::steal(PyUnicode_InternFromString(parameter.name)));
  }
  bound.method = {bound.primitive->name.c_str(),
                  reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(call_from_python)),
                  METH_FASTCALL | METH_KEYWORDS, nullptr};
  nb::object function = nb::steal(PyCFunction_New(&bound.method, self.ptr()));
  if (!function) throw nb::python_error();
  return function;
}

// A constant, or a function's name with the numbers of its operands.
using Spelling = std::variant<double, std::pair<std::string, std::vector<int>>>;

nb::object formula(int inputs, const std::vector<Spelling>& spellings, bool round_each_step) {
  Formula result{inputs, {}};
  for (const Spelling& spelling : spellings) {
    if (const double* constant = std::get_if<double>(&spelling)) {
      result.steps.push_back({.constant = *constant});
    } else {
      const auto& [name, operands] = std::get<1>(spelling);
      result.steps.push_back(ops::formula_step(name, operands, result));
      result.steps.back().rounds = round_each_step;
    }
  }
  return function_for(ops::formula_primitive(std::move(result)));
}

}  // namespace

void bind_primitives(nb::module_& m) {
  nb::class_<Symbol>(m, "Symbol").def(nb::init<>());
  nb::class_<BoundPrimitive>(m, "Primitive")
      .def_prop_ro("name", [](const BoundPrimitive& bound) { return bound.primitive->name; })
      .def_prop_ro("formula_inputs",
                   [](const BoundPrimitive& bound) {
                     return bound.primitive->formula ? bound.primitive->formula->inputs : 0;
                   })
      .def_prop_ro("targets", [](const BoundPrimitive& bound) {
        std::vector<size_t> positions;
        for (size_t i = 0; i < bound.keywords.size(); ++i) {
          if (bound.primitive->parameters[i].kind == Kind::target) positions.push_back(i);
        }
        return positions;
      });
  const nb::dict functions;
  for (const ops::Primitive& primitive : ops::primitives())
    functions[primitive.name.c_str()] = function_for(primitive);
  m.attr("PRIMITIVES") = functions;
  m.def("formula", formula, "inputs"_a, "steps"_a, "round_each_step"_a);
  m.def("dtype_of",
        [](nb::handle x) { return is_symbol(x) ? x.attr("core_dtype") : nb::cast(Array(x).dtype); });
}

}  // namespace sb
