// Python's values as the arguments of a primitive, for eager calls and for recording alike.
#pragma once

#include <nanobind/nanobind.h>

#include <memory>

#include "base/errors.h"
#include "ops/primitive.h"

namespace sb {

namespace nb = nanobind;

// The `__self__` of a primitive's Python function.
struct BoundPrimitive {
  std::shared_ptr<const ops::Primitive> primitive;
  PyMethodDef method;
  std::vector<nb::object> keywords;
};

// The base class of the values and sizes of a recording.
struct Symbol {};

inline bool is_symbol(nb::handle value) { return nb::isinstance<Symbol>(value); }

[[noreturn]] inline void fail_argument(const ops::Parameter& parameter, const char* wanted,
                                       nb::handle value) {
  PyErr_Clear();
  fail_type(parameter.name, " must be ", wanted, ", not ", nb::repr(value).c_str());
}

inline int64_t to_integer(const ops::Parameter& parameter, nb::handle value) {
  const int64_t result = PyLong_AsLongLong(value.ptr());
  if (result == -1 && PyErr_Occurred()) fail_argument(parameter, "an integer of 64 bits", value);
  return result;
}

// For the kinds that are one number.
inline void read_number(const ops::Parameter& parameter, nb::handle value, ops::Argument& argument) {
  using Kind = ops::Parameter::Kind;
  switch (parameter.kind) {
    case Kind::real:
      argument.real = PyFloat_AsDouble(value.ptr());
      if (argument.real == -1 && PyErr_Occurred()) fail_argument(parameter, "a number", value);
      return;
    case Kind::flag:
      if (!PyBool_Check(value.ptr())) fail_argument(parameter, "True or False", value);
      argument.integer = value.is(nb::handle(Py_True)) ? 1 : 0;
      return;
    case Kind::dtype: {
      DType dtype{};
      if (!nb::try_cast(value, dtype, false)) fail_argument(parameter, "a DType", value);
      argument.integer = static_cast<int64_t>(dtype);
      return;
    }
    case Kind::word: {
      uint64_t word = 0;
      if (!nb::try_cast(value, word)) fail_argument(parameter, "an unsigned integer of 64 bits", value);
      argument.integer = static_cast<int64_t>(word);
      return;
    }
    default: argument.integer = to_integer(parameter, value);
  }
}

// Calls body(item) on the items of a sequence, and on those of the lists and tuples in it, `depth` deep.
template <class Body>
void for_each_item(const ops::Parameter& parameter, nb::handle sequence, int depth, const Body& body) {
  const nb::object items = nb::steal(PySequence_Fast(sequence.ptr(), ""));
  if (!items) fail_argument(parameter, "a sequence", sequence);
  for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(items.ptr()); ++i) {
    const nb::object item = nb::borrow(PySequence_Fast_GET_ITEM(items.ptr(), i));
    const bool nested = depth > 0 && (PyTuple_Check(item.ptr()) || PyList_Check(item.ptr()));
    nested ? for_each_item(parameter, item, depth - 1, body) : body(item);
  }
}

constexpr int kNestedIntegers = 2;  // as a pool's windows are

}  // namespace sb
