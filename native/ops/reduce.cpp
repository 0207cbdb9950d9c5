// Sums, extremes and running totals.
#include "cpu/drivers/reduce.h"

#include "cpu/drivers/elementwise.h"
#include "cpu/drivers/ordering.h"
#include "cpu/runtime/scratch.h"
#include "ops/families.h"
#include "ops/rule.h"

namespace sb::ops {
namespace {

struct Reduction : Rule {
  using Rule::Rule;
  const View& x = array("x");
  Integers axes = integers("axes");
  bool keepdims = flag("keepdims");

  void add_result(Results& y, DType type) const {
    y.add(type, keepdims ? x.ndim() : std::max(x.ndim() - static_cast<int>(axes.size()), 0));
  }

  void shapes(Results& y) const {
    const Dims reduced = marked_axes(axes, x.ndim());
    Dims& shape = y[0].shape = {};
    for (int i = 0; i < x.ndim(); ++i) {
      if (keepdims || !reduced[i]) shape.push_back(reduced[i] ? 1 : x.shape[i]);
    }
  }

  // The shape of x, with size 1 on the reduced axes.
  [[nodiscard]] Dims kept() const {
    Dims shape = x.shape;
    for (const int64_t axis : axes) shape[static_cast<int>(axis)] = 1;
    return shape;
  }

  [[nodiscard]] View with_kept_axes(const View& result) const {
    const Dims shape = kept();
    return {result.data, result.dtype, shape, dense_strides(shape), result.device};
  }
};

struct Sum : Reduction {
  using Reduction::Reduction;
  DType type = optional_dtype("dtype").value_or(x.dtype);
  double divisor = optional_real("divisor").value_or(1);
  const View* centre = optional_operand("centre");

  void types(Results& y) const {
    check_float("the result", type);
    if (centre && centre->dtype != DType::float64) {
      fail_type("the centre must be float64, not ", name_of(centre->dtype));
    }
    add_result(y, type);
  }

  void shapes(Results& y) const {
    Reduction::shapes(y);
    if (centre) check_broadcast(centre->shape, kept());
  }

  void on_cpu(const Results& y) const {
    const Dims shape = kept();
    const bool direct = type == DType::float64;
    const Scratch<double> buffer(direct ? 0 : y[0].size());
    const View totals = dense_view(direct ? static_cast<double*>(y[0].data) : buffer.data(), shape);
    double zero = 0, over = divisor;
    const View centres = broadcast_to(centre ? *centre : dense_view(&zero, {}), x.shape);
    sum(x, centre ? Term::squared_deviation : Term::value, centres, totals);
    if (over != 1) binary(Binary::divide, totals, broadcast_to(dense_view(&over, {}), shape), totals);
    if (!direct) unary(Unary::identity, totals, with_kept_axes(y[0]));
  }
  void on_cuda(const Results& y) const {
    const View centres = centre ? broadcast_to(*centre, x.shape) : View();
    cuda::sum(x, centre ? &centres : nullptr, divisor, with_kept_axes(y[0]));
  }
};

struct FoldRule : Reduction {
  using Reduction::Reduction;

  void types(Results& y) const {
    if (variant<Fold>() >= Fold::add) check_discrete("the input", x.dtype);
    add_result(y, x.dtype);
  }

  void on_cpu(const Results& y) const { fold(variant<Fold>(), x, with_kept_axes(y[0])); }
  void on_cuda(const Results& y) const { cuda::fold(variant<Fold>(), x, with_kept_axes(y[0])); }
};

struct Scan : Rule {
  using Rule::Rule;
  const View& x = array("x");
  int64_t axis = integer("axis");
  DType type = optional_dtype("dtype").value_or(x.dtype);

  void types(Results& y) const {
    check_float("the result", type);
    y.add(type, x.ndim());
  }
  void shapes(Results& y) const {
    checked_axis(axis, x.ndim());
    y[0].shape = x.shape;
  }
  void on_cpu(const Results& y) const { scan(variant<Binary>(), x, checked_axis(axis, x.ndim()), y[0]); }
  void on_cuda(const Results& y) const {
    cuda::scan(variant<Binary>(), x, checked_axis(axis, x.ndim()), y[0]);
  }
};

struct IntegerScan : Rule {
  using Rule::Rule;
  const View& x = array("x");
  int64_t axis = integer("axis");

  void types(Results& y) const {
    check_discrete("the input", x.dtype);
    y.add(DType::int64, x.ndim());
  }
  void shapes(Results& y) const {
    checked_axis(axis, x.ndim());
    y[0].shape = x.shape;
  }
  void on_cpu(const Results& y) const { integer_scan(x, checked_axis(axis, x.ndim()), y[0]); }
  void on_cuda(const Results& y) const { cuda::scan(Binary::add, x, checked_axis(axis, x.ndim()), y[0]); }
};

}  // namespace

Primitive define_integer_scan(const char* name) { return define<IntegerScan>(name); }
Primitive define_sum(const char* name) { return define<Sum>(name); }
Primitive define_fold(const char* name, Fold op) { return define<FoldRule>(name, op); }
Primitive define_scan(const char* name, Binary op) { return define<Scan>(name, op); }

}  // namespace sb::ops
