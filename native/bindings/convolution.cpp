#include "drivers/convolution.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/vector.h>

#include <vector>

#include "bindings/array.h"
#include "bindings/checks.h"
#include "bindings/families.h"

namespace sb {
namespace {

using namespace nb::literals;

constexpr int64_t kLargestSetting = int64_t{1} << 30;  // keeps the index arithmetic far from overflow

View with_three_spatial_axes(View view) {
  while (view.ndim() < 2 + kSpatialAxes) view = with_axis(view, 2);
  return view;
}

// Each entry is (taps, stride, dilation, padding, spread).
using Geometry = std::vector<std::array<int64_t, 5>>;

std::array<ConvolutionAxis, kSpatialAxes> checked_axes(const View& x, const View& weights, const View& out,
                                                       const Geometry& geometry, int64_t groups) {
  const int rank = static_cast<int>(geometry.size());
  if (rank < 1 || rank > kSpatialAxes) fail("a convolution has 1 to 3 spatial axes, not ", rank);
  check_float("the input", x.dtype);
  if (weights.dtype != x.dtype || out.dtype != x.dtype) {
    fail_type("the input is ", name_of(x.dtype), ", but the weight is ", name_of(weights.dtype));
  }
  check_ndim("the input", x, 2 + rank);
  check_ndim("the output", out, 2 + rank);
  if (out.shape[0] != x.shape[0])
    fail("input and output differ in batch size: ", x.shape, " and ", out.shape);
  if (groups < 1 || x.shape[1] % groups != 0 || out.shape[1] % groups != 0) {
    fail(x.shape[1], " input and ", out.shape[1], " output channels do not divide into ", groups, " groups");
  }
  std::array<ConvolutionAxis, kSpatialAxes> axes{};
  int64_t terms = x.shape[1] / groups;
  for (int i = 0; i < rank; ++i) {
    const auto [taps, stride, dilation, padding, spread] = geometry[i];
    if (std::min({taps, stride, dilation, spread}) < 1 || padding < -kLargestSetting ||
        std::max({stride, dilation, spread, padding}) > kLargestSetting ||
        __builtin_mul_overflow(terms, taps, &terms)) {
      fail("kernel sizes, strides and dilations must be positive, and they and paddings at most ",
           kLargestSetting);
    }
    axes[kSpatialAxes - rank + i] = {taps, stride, dilation, padding, spread};
  }
  check_shape("the flattened weight", &weights, {out.shape[1], terms});
  return axes;
}

void convolve(nb::handle x_object, nb::handle weight_object, nb::handle bias_object, nb::handle out_object,
              const Geometry& geometry, int64_t groups) {
  const Array x(x_object), weights(weight_object), out(out_object, Array::Access::write);
  const OptionalArray bias(bias_object);
  const auto axes = checked_axes(x, weights, out, geometry, groups);
  check_shape("the bias", bias.get(), {out.shape[1]});
  compute(out, weights.shape[1], [&] {
    convolution(with_three_spatial_axes(x), weights.matrix(), bias.get(), groups, axes,
                with_three_spatial_axes(out));
  });
}

void weight_gradient(nb::handle x_object, nb::handle weight_object, nb::handle grad_object,
                     const Geometry& geometry, int64_t groups) {
  const Array x(x_object), weights(weight_object, Array::Access::write), grad(grad_object);
  const auto axes = checked_axes(x, weights, grad, geometry, groups);
  compute(grad, weights.shape[1], [&] {
    convolution_weight_gradient(with_three_spatial_axes(x), weights.matrix(), groups, axes,
                                with_three_spatial_axes(grad));
  });
}

}  // namespace

void bind_convolution(nb::module_& m) {
  m.def("convolution", convolve, "x"_a, "weights"_a, "bias"_a.none(), "out"_a, "geometry"_a, "groups"_a);
  m.def("convolution_weight_gradient", weight_gradient, "x"_a, "weights"_a, "grad"_a, "geometry"_a,
        "groups"_a);
}

}  // namespace sb
