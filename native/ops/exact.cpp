// Elementwise primitives with one possible result: integer arithmetic, comparisons, selection and casts.
#include "cpu/drivers/exact.h"

#include "ops/families.h"
#include "ops/pointwise.h"

namespace sb::ops {
namespace {

struct Pair : Rule {
  using Rule::Rule;
  static constexpr bool kElementwise = true;
  const View &a = array("a"), &b = array("b");

  void add_result(Results& y, DType type) const {
    check_same_dtype("the operands'", a, b);
    y.add(type, std::max(a.ndim(), b.ndim()));
  }
  void shapes(Results& y) const { shape_like(std::array{&a, &b}, y[0]); }
};

struct IntegerRule : Pair {
  using Pair::Pair;

  void types(Results& y) const {
    check_discrete("an operand", a.dtype);
    add_result(y, a.dtype);
  }
  void run(const Results& y, const auto& driver) const {
    driver(variant<IntegerOp>(), broadcast_to(a, y[0].shape), broadcast_to(b, y[0].shape), y[0]);
  }
  void on_cpu(const Results& y) const { run(y, integer_arithmetic); }
  void on_cuda(const Results& y) const { run(y, cuda::integer_arithmetic); }
};

struct ComparisonRule : Pair {
  using Pair::Pair;

  void types(Results& y) const { add_result(y, DType::boolean); }
  void run(const Results& y, const auto& driver) const {
    driver(variant<Comparison>(), broadcast_to(a, y[0].shape), broadcast_to(b, y[0].shape), y[0]);
  }
  void on_cpu(const Results& y) const { run(y, compare); }
  void on_cuda(const Results& y) const { run(y, cuda::compare); }
};

struct Where : Rule {
  using Rule::Rule;
  static constexpr bool kElementwise = true;
  const View &test = array("test"), &yes = array("yes"), &no = array("no");

  void types(Results& y) const {
    if (test.dtype != DType::boolean) fail_type("the condition must be boolean, not ", name_of(test.dtype));
    check_same_dtype("the choices'", yes, no);
    y.add(yes.dtype, broadcast_rank(std::array{&test, &yes, &no}));
  }
  void shapes(Results& y) const { shape_like(std::array{&test, &yes, &no}, y[0]); }
  void run(const Results& y, const auto& driver) const {
    const Dims& shape = y[0].shape;
    driver(broadcast_to(test, shape), broadcast_to(yes, shape), broadcast_to(no, shape), y[0]);
  }
  void on_cpu(const Results& y) const { run(y, choose); }
  void on_cuda(const Results& y) const { run(y, cuda::choose); }
};

struct Convert : Rule {
  using Rule::Rule;
  static constexpr bool kElementwise = true;
  const View& x = array("x");
  DType type = dtype("dtype");

  void types(Results& y) const { y.add(type, x.ndim()); }
  void shapes(Results& y) const { shape_like(std::array{&x}, y[0]); }
  void on_cpu(const Results& y) const { convert(x, y[0]); }
  void on_cuda(const Results& y) const { cuda::convert(x, y[0]); }
};

}  // namespace

Primitive define_integer(const char* name, IntegerOp op) { return define<IntegerRule>(name, op); }
Primitive define_comparison(const char* name, Comparison op) { return define<ComparisonRule>(name, op); }
Primitive define_where(const char* name) { return define<Where>(name); }
Primitive define_convert(const char* name) { return define<Convert>(name); }

}  // namespace sb::ops
