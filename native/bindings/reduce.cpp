#include "drivers/reduce.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include <vector>

#include "bindings/array.h"
#include "bindings/checks.h"
#include "bindings/families.h"
#include "drivers/elementwise.h"
#include "runtime/scratch.h"

namespace sb {
namespace {

using namespace nb::literals;

nb::object sum_axes(nb::handle object, const std::vector<int64_t>& axes, bool keepdims,
                    std::optional<DType> dtype, double divisor, nb::handle centre_object) {
  const Array x(object), centre(centre_object.is_none() ? nb::int_(0) : nb::borrow(centre_object),
                                Array::Access::read_or_number);
  check_float("the result", dtype.value_or(x.dtype));
  Dims kept = x.shape, summed(x.ndim(), 0), shape;
  for (const int64_t axis : axes) {
    const int i = checked_axis(axis, x.ndim());
    if (summed[i]++) fail("axis ", axis, " is given twice");
    kept[i] = 1;
  }
  for (int i = 0; i < x.ndim(); ++i) {
    if (keepdims || !summed[i]) shape.push_back(kept[i]);
  }
  if (centre.dtype != DType::float64) fail_type("the centre must be float64, not ", name_of(centre.dtype));
  const View centres = broadcast_to(broadcast_to(centre, kept), x.shape);
  const Term term = centre_object.is_none() ? Term::value : Term::squared_deviation;
  const Array result = x.create(shape, dtype.value_or(x.dtype));
  compute(x, [&] {
    const bool direct = result.dtype == DType::float64;
    const Scratch<double> buffer(direct ? 0 : result.size());
    const View totals = dense_view(direct ? static_cast<double*>(result.data) : buffer.data(), kept);
    sum(x, term, centres, totals);
    if (divisor != 1) binary(Binary::divide, totals, broadcast_to(dense_view(&divisor, {}), kept), totals);
    if (!direct) unary(Unary::identity, totals, {result.data, result.dtype, kept, totals.strides});
  });
  return result.object;
}

void bind_scan(nb::module_& m, const char* name, Binary op) {
  const auto function = [op](nb::handle object, int64_t axis, std::optional<DType> dtype) {
    const Array x(object);
    check_float("the result", dtype.value_or(x.dtype));
    const int along = checked_axis(axis, x.ndim());
    const Array result = x.create(x.shape, dtype.value_or(x.dtype));
    compute(x, [&] { scan(op, x, along, result); });
    return result.object;
  };
  m.def(name, function, "x"_a, "axis"_a, "dtype"_a = nb::none());
}

}  // namespace

void bind_reduce(nb::module_& m) {
  m.def("sum", sum_axes, "x"_a, "axes"_a, "keepdims"_a = false, "dtype"_a = nb::none(), "divisor"_a = 1.0,
        "centre"_a = nb::none());
  bind_scan(m, "cumsum", Binary::add);
  bind_scan(m, "cumprod", Binary::multiply);
}

}  // namespace sb
