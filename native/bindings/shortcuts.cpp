// The test in front of a framework's shortcuts. It runs on every call that a model makes, and in Python it
// would cost more than the small ops behind it.
#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include "bindings/array.h"
#include "bindings/families.h"

namespace sb {
namespace {

using namespace nb::literals;

// Holds if any of these functions gives the value beside it.
using Condition = std::vector<std::pair<nb::object, nb::object>>;

bool holds(const Condition& condition) {
  return std::ranges::any_of(condition,
                             [](const auto& choice) { return choice.first().equal(choice.second); });
}

struct Shortcuts {
  nb::dict table;
  std::vector<Condition> conditions;
  nb::tuple plain_types;
  nb::object is_lazy, guard, declined;

  [[nodiscard]] bool is_plain(nb::handle values) const {
    return count_floats(values, plain_types, is_lazy) >= 0;
  }

  [[nodiscard]] nb::object run(nb::handle function, const nb::tuple& args,
                               const std::optional<nb::dict>& kwargs) const {
    const nb::handle shortcut = PyDict_GetItem(table.ptr(), function.ptr());
    const bool keywords = kwargs && nb::len(*kwargs) > 0;
    if (!shortcut || !std::ranges::all_of(conditions, holds) || !is_plain(args) ||
        (keywords && !is_plain(kwargs->values()))) {
      return nb::not_implemented();
    }
    const nb::object held = guard();
    nb::object result =
        nb::steal(PyObject_Call(shortcut.ptr(), args.ptr(), keywords ? kwargs->ptr() : nullptr));
    if (result) return result;
    if (!PyErr_ExceptionMatches(declined.ptr())) throw nb::python_error();
    PyErr_Clear();
    return nb::not_implemented();
  }
};

}  // namespace

void bind_shortcuts(nb::module_& m) {
  nb::class_<Shortcuts>(m, "Shortcuts")
      .def(nb::init<nb::dict, std::vector<Condition>, nb::tuple, nb::object, nb::object, nb::object>(),
           "table"_a, "conditions"_a, "plain_types"_a, "is_lazy"_a, "guard"_a, "declined"_a)
      .def("run", &Shortcuts::run, "function"_a, "args"_a, "kwargs"_a.none());
}

}  // namespace sb
