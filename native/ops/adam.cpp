// The optimiser step.
#include "cpu/drivers/adam.h"

#include "ops/families.h"
#include "ops/rule.h"

namespace sb::ops {
namespace {

struct Adam : Rule {
  using Rule::Rule;
  const View &param = target("param"), &grad = array("grad"), &mean = target("mean"),
             &square = target("square");
  AdamRates rates{real("beta1"), real("beta2"), real("decay"), real("bias"), real("eps"), real("rate")};

  void types(Results&) const {
    for (const View* view : {&param, &grad, &mean, &square}) {
      if (view->dtype != compute_dtype(param.dtype)) {
        fail_type("an Adam step needs four float32 or four float64 arrays");
      }
    }
  }

  void shapes(Results&) const {
    for (const View* view : {&param, &grad, &mean, &square}) {
      if (view->shape != param.shape || !is_row_major(*view)) {
        fail("an Adam step needs contiguous arrays of one shape");
      }
    }
  }

  void on_cpu(const Results& y) const { adam(rates, grad, y[0], y[1], y[2]); }
  void on_cuda(const Results& y) const { cuda::adam(rates, grad, y[0], y[1], y[2]); }
};

}  // namespace

Primitive define_adam(const char* name) { return define<Adam>(name); }

}  // namespace sb::ops
