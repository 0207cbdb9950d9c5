// Convolution, and the gradient of its weights.
#include "cpu/drivers/convolution.h"

#include "cpu/drivers/packed_convolution.h"
#include "ops/families.h"
#include "ops/rule.h"

namespace sb::ops {
namespace {

constexpr int64_t kLargestSetting = int64_t{1} << 30;  // keeps the index arithmetic far from overflow
constexpr size_t kSettings = 5;                        // of one axis, in the order of ConvolutionAxis

View with_three_spatial_axes(View view) {
  while (view.ndim() < 2 + kSpatialAxes) view = with_axis(view, 2);
  return view;
}

struct Problem {
  const View &x, &weights, &out;
  Integers geometry;
  int64_t groups;

  [[nodiscard]] int rank() const { return static_cast<int>(geometry.size() / kSettings); }

  [[nodiscard]] std::array<ConvolutionAxis, kSpatialAxes> axes() const {
    std::array<ConvolutionAxis, kSpatialAxes> result{};
    for (int i = 0; i < rank(); ++i) {
      const Integers n = geometry.subspan(i * kSettings);
      result[kSpatialAxes - rank() + i] = {n[0], n[1], n[2], n[3], n[4]};
    }
    return result;
  }

  void check_types() const {
    if (geometry.size() % kSettings != 0) fail("each spatial axis has ", kSettings, " settings");
    if (rank() < 1 || rank() > kSpatialAxes) fail("a convolution has 1 to 3 spatial axes, not ", rank());
    check_float("the input", x.dtype);
    if (weights.dtype != x.dtype || out.dtype != x.dtype) {
      fail_type("the input is ", name_of(x.dtype), ", but the weight is ", name_of(weights.dtype));
    }
    check_ndim("the input", x, 2 + rank());
    check_ndim("the output", out, 2 + rank());
  }

  void check_shapes(Results& y) const {
    if (out.shape[0] != x.shape[0])
      fail("input and output differ in batch size: ", x.shape, " and ", out.shape);
    if (groups < 1 || x.shape[1] % groups != 0 || out.shape[1] % groups != 0) {
      fail(x.shape[1], " input and ", out.shape[1], " output channels do not divide into ", groups,
           " groups");
    }
    int64_t terms = x.shape[1] / groups;
    for (const auto [taps, stride, dilation, padding, spread] : axes()) {
      if (std::min({taps, stride, dilation, spread}) < 1 || padding < -kLargestSetting ||
          std::max({stride, dilation, spread, padding}) > kLargestSetting ||
          __builtin_mul_overflow(terms, taps, &terms)) {
        fail("kernel sizes, strides and dilations must be positive, and they and paddings at most ",
             kLargestSetting);
      }
    }
    check_shape("the flattened weight", &weights, {out.shape[1], terms});
    y.depth = static_cast<double>(terms);
  }
};

struct Convolution : Rule {
  using Rule::Rule;
  const View &x = array("x"), &weights = array("weights");
  const Panels* packed = its_panels();
  const View* bias = optional_array("bias");
  const View& out = target("out");
  Problem problem{x, weights, out, integers("geometry"), integer("groups")};

  void types(Results&) const { problem.check_types(); }
  void shapes(Results& y) const {
    problem.check_shapes(y);
    check_shape("the bias", bias, {out.shape[1]});
  }
  void run(const Results& y, const auto& driver) const {
    driver(with_three_spatial_axes(x), weights.matrix(), bias, problem.groups, problem.axes(),
           with_three_spatial_axes(y[0]));
  }
  void on_cpu(const Results& y) const {
    if (!packed) return run(y, convolution);
    packed_convolution(with_three_spatial_axes(x), *packed, bias, problem.axes(),
                       with_three_spatial_axes(y[0]), y.epilogue);
  }
  void on_cuda(const Results& y) const { run(y, cuda::convolution); }
};

struct WeightGradient : Rule {
  using Rule::Rule;
  const View &x = array("x"), &weights = target("weights"), &grad = array("grad");
  Problem problem{x, weights, grad, integers("geometry"), integer("groups")};

  void types(Results&) const { problem.check_types(); }
  void shapes(Results& y) const { problem.check_shapes(y); }
  void run(const Results& y, const auto& driver) const {
    driver(with_three_spatial_axes(x), y[0].matrix(), problem.groups, problem.axes(),
           with_three_spatial_axes(grad));
  }
  void on_cpu(const Results& y) const { run(y, convolution_weight_gradient); }
  void on_cuda(const Results& y) const { run(y, cuda::convolution_weight_gradient); }
};

}  // namespace

Primitive define_convolution(const char* name) { return define<Convolution>(name); }
Primitive define_convolution_weight_gradient(const char* name) { return define<WeightGradient>(name); }

}  // namespace sb::ops
