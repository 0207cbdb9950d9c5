#include "cpu/drivers/matmul.h"

#include "cpu/drivers/dot.h"
#include "cpu/drivers/product.h"
#include "cpu/drivers/rows.h"
#include "cpu/runtime/isa.h"
#include "cpu/runtime/scratch.h"
#include "cpu/runtime/threads.h"

namespace sb {

void matmul(const View& a, const View& b, const View* bias, const View& out, DType precision) {
  if (out.size() == 0 || try_long_dots(a, b, bias, out, precision)) return;
  // Batch axes over which b repeats are just more rows, when the strides allow it.
  Loop<3> batches;
  for (int axis = 0; axis < out.ndim() - 1; ++axis) {
    const int64_t b_step = axis < out.ndim() - 2 ? b.strides[axis] : 0;
    batches.add_axis(out.shape[axis], {out.strides[axis], a.strides[axis], b_step});
  }
  const bool has_rows = batches.shape.size() > 0 && batches.strides[2][-1] == 0;
  const auto rows = has_rows ? batches.pop() : Loop<3>().pop();
  const int64_t cols = out.shape[-1], depth = a.shape[-1];

  with_compute_type(precision, [&]<class T>(T) {
    const Kernels<T>& k = kernels<T>();
    const Scratch<T> bias_buffer(bias ? cols : 0);
    const T* col_bias = read_vector(k, bias, bias_buffer.data());
    const auto run = [&](int64_t begin, int64_t end) {
      batches.for_each(begin, end, [&](int64_t, const auto& at) {
        multiply<T>(k, {{a.at(at[1]), a.dtype, rows.first, depth, rows.second[1], a.strides[-1]},
                        b.matrix(at[2]),
                        {out.at(at[0]), out.dtype, rows.first, cols, rows.second[0], out.strides[-1]},
                        col_bias});
      });
    };
    const double cycles = 200 + product_cycles(k, rows.first, cols, depth);
    if (batches.count() < int64_t{2} * threads_for(cycles) - 1) return run(0, batches.count());
    parallel_for(batches.count(), cycles, run);
  });
}

}  // namespace sb
