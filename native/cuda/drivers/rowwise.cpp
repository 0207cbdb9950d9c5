#include "cuda/drivers/drivers.h"
#include "cuda/drivers/layout.h"

namespace sb::cuda {

void softmax(Softmax kind, const View& x, int axis, const View& out) {
  if (out.size() == 0) return;
  const SoftmaxArguments a{kind,
                           elements_of(&out),
                           elements_of(&x),
                           {},
                           nullptr,
                           false,
                           0,
                           rows_along<5>(axis, x.shape, memory_order(x), {&out, &x})};
  launch_teams(kernel(KernelName::softmax, out.dtype), a.rows.count, a.rows.length, a);
}

void layer_norm(const Norm& norm, const View& x, const View& out) {
  const NormArguments a{elements_of(&out),
                        elements_of(&x),
                        elements_of(norm.weight),
                        elements_of(norm.bias),
                        norm.weight ? norm.weight->strides[0] : 0,
                        norm.bias ? norm.bias->strides[0] : 0,
                        norm.centres,
                        norm.scales,
                        norm.eps,
                        rows_along<2>(x.ndim() - 1, x.shape, in_order(x.ndim()), {&out, &x})};
  launch_teams(kernel(KernelName::layer_norm, out.dtype), a.rows.count, a.rows.length, a);
}

}  // namespace sb::cuda
