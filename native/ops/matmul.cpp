// Matrix products.
#include "cpu/drivers/matmul.h"

#include "cpu/drivers/packed_matmul.h"
#include "ops/families.h"
#include "ops/rule.h"

namespace sb::ops {
namespace {

// NumPy's rules: a vector is a matrix whose extra axis is dropped from the result, and batches broadcast.
struct Product {
  const View &a, &b;
  const View *bias, *out;

  [[nodiscard]] static Dims batch_of(const View& x) { return x.shape.first(std::max(x.ndim() - 2, 0)); }
  [[nodiscard]] int batch_rank() const { return std::max({a.ndim(), b.ndim(), 2}) - 2; }

  void types(Results& y) const {
    check_float("a factor", a.dtype);
    check_same_dtype("the factors'", a, b);
    if (a.ndim() == 0 || b.ndim() == 0) fail("matmul needs at least one dimension in each factor");
    if (!out) return y.add(a.dtype, batch_rank() + (a.ndim() > 1 ? 1 : 0) + (b.ndim() > 1 ? 1 : 0));
    if (out->dtype != a.dtype) {
      fail_type("the output must be ", name_of(a.dtype), ", not ", name_of(out->dtype));
    }
  }

  void shapes(Results& y) const {
    const int64_t depth = b.shape[b.ndim() > 1 ? -2 : -1];
    if (a.shape[-1] != depth) {
      fail("shapes ", a.shape, " and ", b.shape, " cannot be multiplied: ", a.shape[-1], " is not ", depth);
    }
    check_shape("the bias", bias, {b.ndim() > 1 ? b.shape[-1] : 1});
    Dims shape = broadcast_shapes(batch_of(a), batch_of(b));
    if (a.ndim() > 1) shape.push_back(a.shape[-2]);
    if (b.ndim() > 1) shape.push_back(b.shape[-1]);
    if (out) {
      check_shape("the output", out, shape);
      check_writable(*out);
      for (const View* input : {&a, &b, bias}) check_apart(*out, input);
    }
    y[0].shape = shape;
    y.depth = static_cast<double>(depth / 8 + 1);
  }

  void run(const Results& y, DType precision, const auto& driver) const {
    const auto batched = [&](const View& x) {
      Dims shape = y[0].shape.first(batch_rank());
      shape.push_back(x.shape[-2]);
      shape.push_back(x.shape[-1]);
      return broadcast_to(x, shape);
    };
    View result = a.ndim() == 1 ? with_axis(y[0], batch_rank()) : y[0];
    if (b.ndim() == 1) result = with_axis(result, result.ndim());
    driver(a.ndim() == 1 ? batched(with_axis(a, 0)) : batched(a),
           b.ndim() == 1 ? batched(with_axis(b, 1)) : batched(b), bias, result, precision);
  }
};

struct Matmul : Rule {
  using Rule::Rule;
  const View &a = array("a"), &b = array("b");
  const Panels* packed = its_panels();
  const View* bias = optional_array("bias");
  bool wide = flag("wide");
  const View* out = optional_target("out");

  void types(Results& y) const { Product{a, b, bias, out}.types(y); }
  void shapes(Results& y) const { Product{a, b, bias, out}.shapes(y); }
  [[nodiscard]] DType precision() const { return wide ? DType::float64 : a.dtype; }
  void on_cpu(const Results& y) const {
    if (packed) return packed_matmul(a, *packed, bias, y[0], y.epilogue);
    Product{a, b, bias, out}.run(y, precision(), matmul);
  }
  void on_cuda(const Results& y) const { Product{a, b, bias, out}.run(y, precision(), cuda::matmul); }
};

struct Linear : Rule {
  using Rule::Rule;
  const View &x = array("x"), &weight = array("weight");
  const Panels* packed = its_panels();
  const View* bias = optional_array("bias");

  [[nodiscard]] View turned() const {
    return {weight.data,
            weight.dtype,
            {weight.shape[1], weight.shape[0]},
            {weight.strides[1], weight.strides[0]},
            weight.device};
  }

  void types(Results& y) const {
    check_ndim("the weight", weight, 2);
    Product{x, weight, bias, nullptr}.types(y);
  }
  void shapes(Results& y) const { Product{x, turned(), bias, nullptr}.shapes(y); }
  void on_cpu(const Results& y) const {
    if (packed) return packed_matmul(x, *packed, bias, y[0], y.epilogue);
    Product{x, turned(), bias, nullptr}.run(y, x.dtype, matmul);
  }
  void on_cuda(const Results& y) const { Product{x, turned(), bias, nullptr}.run(y, x.dtype, cuda::matmul); }
};

}  // namespace

Primitive define_matmul(const char* name) { return define<Matmul>(name); }
Primitive define_linear(const char* name) { return define<Linear>(name); }

}  // namespace sb::ops
