// A plan's values, to and from Python. All of this needs the GIL.
#pragma once

#include "bindings/array.h"
#include "graph/value.h"

namespace sb {

// An array is borrowed, not copied. What a plan cannot read, such as strings, passes through it untouched.
graph::Value to_value(nb::handle object);

// An array is writable only if nothing else has its memory. For a framework, it is copied into a tensor.
nb::object to_python(graph::Value value, const Framework* framework);

// That of a borrowed tensor, or else null.
const Framework* framework_of(const graph::Value& value);

void bind_values(nb::module_& m);

}  // namespace sb
