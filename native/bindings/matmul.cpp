#include "drivers/matmul.h"

#include "bindings/array.h"
#include "bindings/checks.h"
#include "bindings/families.h"

namespace sb {
namespace {

using namespace nb::literals;

View with_batch(const View& x, Dims batch) {
  batch.push_back(x.shape[-2]);
  batch.push_back(x.shape[-1]);
  return broadcast_to(x, batch);
}

// NumPy's rules: a vector is a matrix whose extra axis is dropped from the result, and batches broadcast.
nb::object product(const Array& a, const View& b, nb::handle bias_object, bool wide, nb::handle target) {
  check_float("a factor", a.dtype);
  if (a.dtype != b.dtype)
    fail_type("the factors' dtypes differ: ", name_of(a.dtype), " and ", name_of(b.dtype));
  if (a.ndim() == 0 || b.ndim() == 0)
    fail("matmul needs at least one dimension, but got shapes ", a.shape, " and ", b.shape);
  const View left = a.ndim() == 1 ? with_axis(a, 0) : static_cast<const View&>(a);
  const View right = b.ndim() == 1 ? with_axis(b, 1) : b;
  if (left.shape[-1] != right.shape[-2]) {
    fail("shapes ", a.shape, " and ", b.shape, " cannot be multiplied: ", left.shape[-1], " is not ",
         right.shape[-2]);
  }
  const OptionalArray bias(bias_object);
  check_shape("the bias", bias.get(), {right.shape[-1]});
  const Dims batch = broadcast_shapes(left.shape.first(left.ndim() - 2), right.shape.first(right.ndim() - 2));
  Dims shape = batch;
  if (a.ndim() > 1) shape.push_back(left.shape[-2]);
  if (b.ndim() > 1) shape.push_back(right.shape[-1]);
  const Array result = target.is_none() ? a.create(shape, a.dtype) : Array(target, Array::Access::write);
  check_shape("the output", &result, shape);
  if (result.dtype != a.dtype)
    fail_type("the output must be ", name_of(a.dtype), ", not ", name_of(result.dtype));
  View out = a.ndim() == 1 ? with_axis(result, batch.size()) : static_cast<const View&>(result);
  if (b.ndim() == 1) out = with_axis(out, out.ndim());
  compute(result, left.shape[-1] / 8 + 1, [&] {
    matmul(with_batch(left, batch), with_batch(right, batch), bias.get(), out,
           wide ? DType::float64 : a.dtype);
  });
  return result.object;
}

nb::object linear(nb::handle x, nb::handle weight_object, nb::handle bias) {
  const Array weight(weight_object);
  check_ndim("the weight", weight, 2);
  const View turned{
      weight.data, weight.dtype, {weight.shape[1], weight.shape[0]}, {weight.strides[1], weight.strides[0]}};
  return product(Array(x), turned, bias, false, nb::none());
}

}  // namespace

void bind_matmul(nb::module_& m) {
  m.def(
      "matmul",
      [](nb::handle a, nb::handle b, nb::handle bias, bool wide, nb::handle out) {
        return product(Array(a), Array(b), bias, wide, out);
      },
      "a"_a, "b"_a, "bias"_a = nb::none(), "wide"_a = false, "out"_a = nb::none());
  m.def("linear", linear, "x"_a, "weight"_a, "bias"_a = nb::none());
}

}  // namespace sb
