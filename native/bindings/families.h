// Each file adds its part to the module. src/samebits/_core.pyi describes them.
#pragma once

#include <nanobind/nanobind.h>

namespace sb {

void bind_arrays(nanobind::module_& m);
void bind_primitives(nanobind::module_& m);
void bind_cuda(nanobind::module_& m);
void bind_plans(nanobind::module_& m);
void bind_shortcuts(nanobind::module_& m);
void bind_checksums(nanobind::module_& m);

}  // namespace sb
