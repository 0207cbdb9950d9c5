// Softmax and the norms.
#include "cpu/drivers/rowwise.h"

#include "ops/families.h"
#include "ops/pointwise.h"

namespace sb::ops {
namespace {

struct SoftmaxRule : Rule {
  using Rule::Rule;
  const View& x = array("x");
  int64_t axis = integer("axis");

  void types(Results& y) const {
    check_float("the input", x.dtype);
    y.add(x.dtype, x.ndim());
  }
  void shapes(Results& y) const {
    checked_axis(axis, std::max(x.ndim(), 1));
    y[0].shape = x.shape;
  }
  void run(const Results& y, const auto& driver) const {
    x.ndim() > 0 ? driver(variant<Softmax>(), x, checked_axis(axis, x.ndim()), y[0])
                 : driver(variant<Softmax>(), with_axis(x, 0), 0, with_axis(y[0], 0));
  }
  void on_cpu(const Results& y) const { run(y, softmax); }
  void on_cuda(const Results& y) const { run(y, cuda::softmax); }
};

struct LayerNorm : Rule {
  using Rule::Rule;
  const View& x = array("x");
  const View *weight = optional_array("weight"), *bias = optional_array("bias");
  double eps = real("eps");
  bool with_statistics = variant<bool>();

  void types(Results& y) const {
    check_float("the input", x.dtype);
    if (x.ndim() == 0) fail("a norm needs at least one dimension");
    y.add(x.dtype, x.ndim());
    if (!with_statistics) return;
    y.add(compute_dtype(x.dtype), x.ndim());
    y.add(compute_dtype(x.dtype), x.ndim());
  }

  void shapes(Results& y) const {
    check_shape("the weight", weight, {x.shape[-1]});
    check_shape("the bias", bias, {x.shape[-1]});
    for (int i = 0; i < y.size(); ++i) {
      y[i].shape = x.shape;
      if (i > 0) y[i].shape[-1] = 1;
    }
  }

  void run(const Results& y, const auto& driver) const {
    driver({eps, weight, bias, y.data_or_null(1), y.data_or_null(2)}, x, y[0]);
  }
  void on_cpu(const Results& y) const { run(y, layer_norm); }
  void on_cuda(const Results& y) const { run(y, cuda::layer_norm); }
};

struct Standardise : Pointwise<5> {
  static constexpr const char* kNames[] = {"x", "centre", "scale", "weight", "bias"};
  explicit Standardise(auto& source) : Pointwise(source, kNames) {}

  void on_cpu(const Results& y) const { apply(y[0], standardise); }
  void on_cuda(const Results& y) const { apply(y[0], cuda::standardise); }
};

}  // namespace

Primitive define_softmax(const char* name, Softmax kind) { return define<SoftmaxRule>(name, kind); }
Primitive define_layer_norm(const char* name, bool with_statistics) {
  return define<LayerNorm>(name, with_statistics);
}
Primitive define_standardise(const char* name) { return define<Standardise>(name); }

}  // namespace sb::ops
