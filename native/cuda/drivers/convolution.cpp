// A convolution is a product for each group, whose right factor, the patches, is gathered tile by tile.
#include "base/positions.h"
#include "cuda/drivers/drivers.h"
#include "cuda/drivers/product.h"

namespace sb::cuda {
namespace {

using ConvolutionAxes = std::array<ConvolutionAxis, kSpatialAxes>;

Patches patches_of(const View& x, const ConvolutionAxes& axes, const Dims& out_shape) {
  Patches patches{0, {}, x.strides[1], x.strides[0]};
  for (int i = kSpatialAxes - 1; i >= 0; --i) {
    const auto [taps, stride, dilation, padding, spread] = axes[i];
    const int64_t size = x.shape[2 + i], outputs = out_shape[2 + i];
    if (taps == 1 && outputs == 1 && padding == 0 && size > 0) continue;  // it reads place 0
    patches.axes[patches.rank++] = {
        divisor(taps), divisor(outputs), divisor(spread), stride, dilation, padding, size, x.strides[2 + i]};
  }
  return patches;
}

// The size and the step of the axes from `first` on, but for channels, which must merge into one.
std::pair<int64_t, int64_t> merged_positions(const View& view, int first) {
  if (view.size() == 0) return {0, 0};
  Loop<1> positions = positions_of(view, first);
  if (positions.shape.size() > 1) fail("the positions of a convolution's result must be dense");
  const auto [size, steps] = positions.pop();
  return {size, steps[0]};
}

// [groups, rows of one, cols]
View by_group(const Matrix& m, int64_t groups) {
  const int64_t rows = m.rows / groups;
  return on_device(m.data, m.dtype, {groups, rows, m.cols},
                   {rows * m.row_stride, m.row_stride, m.col_stride});
}

// Stands for the patches. Its two steps only say along which axis neighbouring threads had better load.
View patch_matrix(const View& x, int64_t groups, int64_t terms, int64_t positions) {
  const int64_t term_step = x.shape[1] > groups && x.strides[1] == 1 ? 1 : 3;
  return on_device(x.data, x.dtype, {groups, terms, positions},
                   {x.shape[1] / groups * x.strides[1], term_step, 2});
}

}  // namespace

void convolution(const View& x, const Matrix& weights, const View* bias, int64_t groups,
                 const ConvolutionAxes& axes, const View& out) {
  if (out.size() == 0) return;
  const auto [image_cols, col_step] = merged_positions(out, 2);
  const int64_t cols = out.shape[0] * image_cols;
  const View c = by_group({out.data, out.dtype, out.shape[1], cols, out.strides[1], col_step}, groups);
  const View biases =
      bias ? by_group({bias->data, bias->dtype, out.shape[1], cols, bias->strides[0], 0}, groups) : View();
  ProductArguments a = arguments_of({by_group(weights, groups), patch_matrix(x, groups, weights.cols, cols),
                                     c, out.dtype, bias ? &biases : nullptr});
  a.patches = patches_of(x, axes, out.shape);
  a.image_cols = divisor(image_cols), a.image_step = out.strides[0];
  const bool is_depthwise = a.rows <= 2 && a.pieces.size == 1;
  if (is_depthwise || suits_direct(a)) return launch_direct(KernelName::convolution_direct, a, out.dtype);
  suits_large(a, out.dtype) ? launch_tiled(KernelName::convolution_large, Tile::large, a, out.dtype)
                            : launch_tiled(KernelName::convolution_small, Tile::small, a, out.dtype);
}

void convolution_weight_gradient(const View& x, const Matrix& weights, int64_t groups,
                                 const ConvolutionAxes& axes, const View& grad) {
  if (weights.rows == 0 || weights.cols == 0) return;
  if (grad.size() > 0 && positions_of(grad, 0).shape.size() > 1) {
    const View merged = by_channel(grad, temporary(grad.dtype, grad.shape).data);
    cuda::copy(grad, merged);
    return cuda::convolution_weight_gradient(x, weights, groups, axes, merged);
  }
  const auto [positions, step] = merged_positions(grad, 0);
  ProductArguments a = arguments_of(
      {by_group({grad.data, grad.dtype, grad.shape[1], positions, grad.strides[1], step}, groups),
       turned(patch_matrix(x, groups, weights.cols, positions)), by_group(weights, groups), grad.dtype});
  a.patches = patches_of(x, axes, grad.shape);
  a.rows <= shape_of(Tile::few_rows, false).rows
      ? launch_tiled(KernelName::weight_gradient_few_rows, Tile::few_rows, a, grad.dtype)
      : launch_tiled(KernelName::weight_gradient_small, Tile::small, a, grad.dtype);
}

}  // namespace sb::cuda
