// Primitives that give positions by the order of values.
#include "cpu/drivers/ordering.h"

#include "ops/families.h"
#include "ops/rule.h"

namespace sb::ops {
namespace {

struct Argsort : Rule {
  using Rule::Rule;
  const View& x = array("x");
  int64_t axis = integer("axis");
  bool descending = flag("descending");

  void types(Results& y) const { y.add(DType::int64, x.ndim()); }
  void shapes(Results& y) const {
    checked_axis(axis, x.ndim());
    y[0].shape = x.shape;
    y.depth = 16;
  }
  void run(const Results& y, const auto& driver) const {
    driver(x, checked_axis(axis, x.ndim()), descending, y[0]);
  }
  void on_cpu(const Results& y) const { run(y, argsort); }
  void on_cuda(const Results& y) const { run(y, cuda::argsort); }
};

struct ExtremePosition : Rule {
  using Rule::Rule;
  const View& x = array("x");
  int64_t axis = integer("axis");

  void types(Results& y) const {
    if (x.ndim() == 0) fail_index("a 0-d array has no axis to search");
    y.add(DType::int64, x.ndim() - 1);
  }
  void shapes(Results& y) const {
    const int along = checked_axis(axis, x.ndim());
    if (x.shape[along] == 0) fail("axis ", axis, " of shape ", x.shape, " is empty, so it has no extreme");
    y[0].shape = x.shape;
    y[0].shape.erase(along);
  }
  void run(const Results& y, const auto& driver) const {
    const int along = checked_axis(axis, x.ndim());
    driver(variant<Fold>(), x, along, with_axis(y[0], along));
  }
  void on_cpu(const Results& y) const { run(y, extreme_position); }
  void on_cuda(const Results& y) const { run(y, cuda::extreme_position); }
};

}  // namespace

Primitive define_argsort(const char* name) { return define<Argsort>(name); }
Primitive define_extreme_position(const char* name, Fold op) { return define<ExtremePosition>(name, op); }

}  // namespace sb::ops
