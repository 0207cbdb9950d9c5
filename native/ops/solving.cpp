// LU, Cholesky and triangular solves.
#include "cpu/drivers/solving.h"

#include "ops/families.h"
#include "ops/rule.h"

namespace sb::ops {
namespace {

void check_matrices(const char* what, const View& x) {
  if (x.dtype != DType::float64) fail_type(what, " must be float64, not ", name_of(x.dtype));
  if (x.ndim() < 2) fail(what, " must have at least 2 dimensions, not ", x.ndim());
}

void check_square(const View& a) {
  if (a.shape[-1] != a.shape[-2]) fail("the matrix must be square, not of shape ", a.shape);
}

Dims stack_shape(const View& x) { return x.shape.first(x.ndim() - 2); }

Dims followed_by(Dims shape, std::initializer_list<int64_t> sizes) {
  for (const int64_t size : sizes) shape.push_back(size);
  return shape;
}

struct LuFactor : Rule {
  using Rule::Rule;
  const View& a = array("a");

  void types(Results& y) const {
    check_matrices("the matrix", a);
    y.add(DType::float64, a.ndim());
    y.add(DType::int64, a.ndim() - 1);
    y.add(DType::int64, a.ndim() - 2);
  }
  void shapes(Results& y) const {
    const int64_t steps = std::min(a.shape[-2], a.shape[-1]);
    y[0].shape = a.shape;
    y[1].shape = followed_by(stack_shape(a), {steps});
    y[2].shape = stack_shape(a);
    y.depth = static_cast<double>(steps / 8 + 4);
  }
  void on_cpu(const Results& y) const { lu_factor(a, y[0], y[1], y[2]); }
  void on_cuda(const Results& y) const { cuda::lu_factor(a, y[0], y[1], y[2]); }
};

struct Cholesky : Rule {
  using Rule::Rule;
  const View& a = array("a");

  void types(Results& y) const {
    check_matrices("the matrix", a);
    y.add(DType::float64, a.ndim());
    y.add(DType::int64, a.ndim() - 2);
  }
  void shapes(Results& y) const {
    check_square(a);
    y[0].shape = a.shape;
    y[1].shape = stack_shape(a);
    y.depth = static_cast<double>(a.shape[-1] / 8 + 4);
  }
  void on_cpu(const Results& y) const { cholesky(a, y[0], y[1]); }
  void on_cuda(const Results& y) const { cuda::cholesky(a, y[0], y[1]); }
};

struct SolveTriangular : Rule {
  using Rule::Rule;
  const View &a = array("a"), &b = array("b");
  bool upper = flag("upper"), unit = flag("unit");
  const View* out = optional_target("out");

  void types(Results& y) const {
    check_matrices("the matrix", a);
    check_matrices("the right-hand side", b);
    out ? check_matrices("the output", *out) : y.add(DType::float64, std::max(a.ndim(), b.ndim()));
  }
  void shapes(Results& y) const {
    check_square(a);
    if (b.shape[-2] != a.shape[-1]) fail("a system of shape ", a.shape, " cannot be solved for ", b.shape);
    const Dims shape =
        followed_by(broadcast_shapes(stack_shape(a), stack_shape(b)), {b.shape[-2], b.shape[-1]});
    if (out) {
      check_shape("the output", out, shape);
      check_writable(*out);
      check_apart(*out, &a);
      if (out->data != b.data || b.shape != shape || !has_strides(b, out->strides)) check_apart(*out, &b);
    }
    y[0].shape = shape;
    y.depth = static_cast<double>(a.shape[-1] + 1);
  }
  void run(const Results& y, const auto& driver) const {
    driver(broadcast_to(a, followed_by(stack_shape(y[0]), {a.shape[-1], a.shape[-1]})),
           broadcast_to(b, y[0].shape), upper, unit, y[0]);
  }
  void on_cpu(const Results& y) const { run(y, solve_triangular); }
  void on_cuda(const Results& y) const { run(y, cuda::solve_triangular); }
};

struct RowOrder : Rule {
  using Rule::Rule;
  const View& pivots = array("pivots");
  int64_t rows = integer("rows");
  bool backwards = flag("backwards");

  void types(Results& y) const {
    if (pivots.dtype != DType::int64) fail_type("the pivots must be int64, not ", name_of(pivots.dtype));
    if (pivots.ndim() == 0) fail("the pivots must have at least 1 dimension");
    y.add(DType::int64, pivots.ndim());
  }
  void shapes(Results& y) const {
    if (pivots.shape[-1] > rows) fail(pivots.shape[-1], " pivots are too many for ", rows, " rows");
    y[0].shape = pivots.shape;
    y[0].shape[-1] = rows;
  }
  void on_cpu(const Results& y) const { row_order(pivots, backwards, y[0]); }
  void on_cuda(const Results& y) const { cuda::row_order(pivots, backwards, y[0]); }
};

}  // namespace

Primitive define_lu_factor(const char* name) { return define<LuFactor>(name); }
Primitive define_cholesky(const char* name) { return define<Cholesky>(name); }
Primitive define_solve_triangular(const char* name) { return define<SolveTriangular>(name); }
Primitive define_row_order(const char* name) { return define<RowOrder>(name); }

}  // namespace sb::ops
