#include "drivers/adam.h"
#include "bindings/array.h"
#include "bindings/checks.h"
#include "bindings/families.h"

namespace sb {
namespace {

bool is_row_major(const View& view) {
  int64_t step = 1;
  for (int axis = view.ndim() - 1; axis >= 0 && view.size() > 0; step *= view.shape[axis--]) {
    if (view.shape[axis] > 1 && view.strides[axis] != step) return false;
  }
  return true;
}

void step(nb::handle param_object, nb::handle grad_object, nb::handle mean_object, nb::handle square_object,
          double beta1, double beta2, double decay, double bias, double eps, double rate) {
  const Array param(param_object, Array::Access::write), grad(grad_object);
  const Array mean(mean_object, Array::Access::write), square(square_object, Array::Access::write);
  for (const Array* view : {&param, &grad, &mean, &square}) {
    if (view->dtype != param.dtype || (view->dtype != DType::float32 && view->dtype != DType::float64)) {
      fail_type("an Adam step needs four float32 or four float64 arrays");
    }
    if (view->shape != param.shape || !is_row_major(*view)) {
      fail("an Adam step needs contiguous arrays of one shape");
    }
  }
  compute(param, [&] { adam({beta1, beta2, decay, bias, eps, rate}, grad, param, mean, square); });
}

}  // namespace

void bind_adam(nb::module_& m) { m.def("adam", step); }

}  // namespace sb
