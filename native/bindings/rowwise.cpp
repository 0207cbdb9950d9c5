#include "drivers/rowwise.h"

#include "bindings/array.h"
#include "bindings/checks.h"
#include "bindings/families.h"
#include "bindings/pointwise.h"

namespace sb {
namespace {

using namespace nb::literals;

void bind_softmax(nb::module_& m, const char* name, Softmax kind) {
  const auto function = [kind](nb::handle object, int64_t axis) {
    const Array x(object);
    check_float("the input", x.dtype);
    const int along = checked_axis(axis, std::max(x.ndim(), 1));
    const Array result = x.create(x.shape, x.dtype);
    compute(x, [&] {
      x.ndim() > 0 ? softmax(kind, x, along, result)
                   : softmax(kind, with_axis(x, 0), 0, with_axis(result, 0));
    });
    return result.object;
  };
  m.def(name, function, "x"_a, "axis"_a);
}

nb::object norm(bool centred, nb::handle object, nb::handle weight_object, nb::handle bias_object, double eps,
                bool statistics) {
  const Array x(object);
  const OptionalArray weight(weight_object), bias(bias_object);
  check_float("the input", x.dtype);
  if (x.ndim() == 0) fail("a norm needs at least one dimension");
  check_shape("the weight", weight.get(), {x.shape[-1]});
  check_shape("the bias", bias.get(), {x.shape[-1]});
  const Array result = x.create(x.shape, x.dtype);
  const auto run = [&](void* centres, void* scales) {
    compute(x, [&] { normalise({centred, eps, weight.get(), bias.get(), centres, scales}, x, result); });
  };
  if (!statistics) {
    run(nullptr, nullptr);
    return result.object;
  }
  Dims rows = x.shape;
  rows[-1] = 1;
  const Array centres = x.create(rows, compute_dtype(x.dtype)),
              scales = x.create(rows, compute_dtype(x.dtype));
  run(centres.data, scales.data);
  return nb::make_tuple(result.object, centres.object, scales.object);
}

void bind_norm(nb::module_& m, const char* name, bool centred, bool statistics) {
  const auto function = [=](nb::handle x, nb::handle weight, nb::handle bias, double eps) {
    return norm(centred, x, weight, bias, eps, statistics);
  };
  m.def(name, function, "x"_a, "weight"_a.none(), "bias"_a.none(), "eps"_a);
}

nb::object with_statistics(nb::handle x_object, nb::handle centre_object, nb::handle scale_object,
                           nb::handle weight_object, nb::handle bias_object, nb::handle out) {
  const Array x(x_object), centre(centre_object), scale(scale_object);
  const Array weight(weight_object, Array::Access::read_or_number),
      bias(bias_object, Array::Access::read_or_number);
  return apply<5>({&x, &centre, &scale, &weight, &bias}, out, {}, standardise);
}

}  // namespace

void bind_rowwise(nb::module_& m) {
  m.def("standardise", with_statistics, "x"_a, "centre"_a, "scale"_a, "weight"_a, "bias"_a,
        "out"_a = nb::none());
  bind_softmax(m, "softmax", Softmax::plain);
  bind_softmax(m, "safe_softmax", Softmax::safe);
  bind_softmax(m, "log_softmax", Softmax::log);
  bind_norm(m, "layer_norm", true, false);
  bind_norm(m, "layer_norm_with_statistics", true, true);
  bind_norm(m, "rms_norm", false, false);
}

}  // namespace sb
