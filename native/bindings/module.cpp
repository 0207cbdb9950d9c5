#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings/array.h"
#include "bindings/checks.h"
#include "bindings/families.h"
#include "runtime/isa.h"
#include "runtime/openmp.h"
#include "runtime/threads.h"

NB_MODULE(_core, m) {
  using namespace sb;
  nb::set_leak_warnings(false);  // frameworks' caches keep module-level objects alive past exit
  bind_arrays(m);
  bind_elementwise(m);
  bind_formula(m);
  bind_matmul(m);
  bind_reduce(m);
  bind_rowwise(m);
  bind_attention(m);
  bind_recurrent(m);
  bind_convolution(m);
  bind_pooling(m);
  bind_scatter(m);
  bind_adam(m);
  bind_random(m);
  bind_shortcuts(m);

  using Environment = std::optional<FloatEnvironment>;
  nb::class_<Environment>(m, "FloatEnvironment")
      .def(nb::init<>())
      .def("__enter__",
           [](Environment& self) {
             // A framework's workers inherit the mode of the thread that starts them, and its ops run on
             // them.
             if (self.emplace().changed()) openmp::standardise_team(true);
           })
      .def("__exit__", [](Environment& self, const nb::args&) {
        if (self && self->changed()) openmp::standardise_team(false);
        self.reset();
      });

  m.attr("MAX_THREADS") = kMaxThreads;
  m.def("set_thread_count", [](int count, bool chosen) {
    if (count < 1 || count > kMaxThreads)
      fail("the thread count must be from 1 to ", kMaxThreads, ", not ", count);
    set_thread_count(count, chosen);
  });
  m.def("thread_count", thread_count);
  m.def("attach_openmp", openmp::attach);
  m.def("available_isas", available_isas);
  m.def("current_isa", current_isa);
  m.def("select_isa", select_isa);
}
