#include "cpu/drivers/packed_matmul.h"

#include "cpu/drivers/movement.h"
#include "cpu/drivers/panel_product.h"
#include "cpu/runtime/isa.h"

namespace sb {

void packed_matmul(const View& a, const Panels& b, const View* bias, const View& out,
                   const Epilogue* epilogue) {
  if (out.size() == 0) return;
  Loop<1> leading;
  for (int axis = 0; axis < a.ndim() - 1; ++axis) leading.add_axis(a.shape[axis], {a.strides[axis]});
  const int64_t rows = leading.count();
  const bool merges = leading.shape.size() <= 1;
  const Scratch<char> dense(merges ? 0 : a.size() * size_of(a.dtype));
  if (!merges) copy(a, {dense.data(), a.dtype, a.shape, dense_strides(a.shape)});
  const Matrix left = merges ? Matrix{a.data, a.dtype, rows, b.depth, leading.pop().second[0], a.strides[-1]}
                             : Matrix{dense.data(), a.dtype, rows, b.depth, b.depth, 1};
  with_compute_type(out.dtype, [&]<class T>(T) {
    const Scratch<T> bias_buffer(bias ? b.cols : 0);
    multiply<T>({.a = left,
                 .b = b,
                 .c = {out.data, out.dtype, rows, b.cols, b.cols, 1},
                 .bias = read_vector(kernels<T>(), bias, bias_buffer.data()),
                 .epilogue = epilogue});
  });
}

}  // namespace sb
