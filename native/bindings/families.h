// Each family of ops adds its functions to the module. src/samebits/_core.pyi describes them.
#pragma once

#include <nanobind/nanobind.h>

namespace sb {

void bind_elementwise(nanobind::module_& m);
void bind_formula(nanobind::module_& m);
void bind_matmul(nanobind::module_& m);
void bind_reduce(nanobind::module_& m);
void bind_rowwise(nanobind::module_& m);
void bind_attention(nanobind::module_& m);
void bind_recurrent(nanobind::module_& m);
void bind_convolution(nanobind::module_& m);
void bind_pooling(nanobind::module_& m);
void bind_scatter(nanobind::module_& m);
void bind_adam(nanobind::module_& m);
void bind_random(nanobind::module_& m);
void bind_shortcuts(nanobind::module_& m);

}  // namespace sb
