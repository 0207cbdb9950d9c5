#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <optional>

#include "base/errors.h"
#include "bindings/array.h"
#include "bindings/families.h"
#include "cpu/runtime/float_environment.h"
#include "cpu/runtime/isa.h"
#include "cpu/runtime/openmp.h"
#include "cpu/runtime/threads.h"

namespace sb {
namespace {

// Python runs signal handlers between any two lines, and even before a function's first. So only a native
// frame can make sure that a clean-up finishes.
nb::object run_to_completion(const nb::object& method) {
  const auto run = [method](nb::handle self, const nb::args& args) {
    const nb::list notes;
    try {
      method(self, notes, *args);
    } catch (const nb::python_error&) {
      method(self, notes, *args);
      throw;
    }
  };
  return nb::cpp_function(run, nb::is_method());
}

}  // namespace
}  // namespace sb

NB_MODULE(_core, m) {
  using namespace sb;
  nb::set_leak_warnings(false);  // frameworks' caches keep module-level objects alive past exit
  nb::register_exception_translator([](const std::exception_ptr& error, void*) {
    try {
      std::rethrow_exception(error);
    } catch (const BadType& bad) {
      PyErr_SetString(PyExc_TypeError, bad.what());
    }
  });
  bind_arrays(m);
  bind_primitives(m);
  bind_cuda(m);
  bind_plans(m);
  bind_shortcuts(m);
  bind_checksums(m);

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

  m.def("float_environment_is_standard", FloatEnvironment::is_standard);
  m.def("run_to_completion", run_to_completion);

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
