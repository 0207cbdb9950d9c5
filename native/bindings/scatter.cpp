#include "drivers/scatter.h"

#include "bindings/array.h"
#include "bindings/checks.h"
#include "bindings/families.h"
#include "bindings/pointwise.h"

namespace sb {
namespace {

using namespace nb::literals;

void bind_one(nb::module_& m, const char* name, Binary op) {
  const auto function = [op](nb::handle out_object, int64_t axis, nb::handle index_object,
                             nb::handle source_object) {
    const Array out(out_object, Array::Access::write), index(index_object), source(source_object);
    check_float("the result", out.dtype);
    if (index.dtype != DType::int64) fail_type("indices must be int64, not ", name_of(index.dtype));
    const int along = checked_axis(axis, out.ndim());
    check_ndim("the source", source, out.ndim());
    Dims shape = out.shape;
    shape[along] = source.shape[along];
    check_shape("the source", &source, shape);
    const View indices = broadcast_to(index, shape);
    if (source.size() == 0) return out.object;
    for (int i = 0; i < out.ndim(); ++i) {
      if (out.shape[i] > 1 && out.strides[i] == 0 && out.size() > 0) {
        fail("several elements of the output share one memory location; copy it first");
      }
    }
    for (const View* input : {static_cast<const View*>(&source), &indices}) {
      const auto a = extent(out), b = extent(*input);
      if (out.size() > 0 && a.first < b.second && b.first < a.second) {
        fail("the output shares memory with an input; copy one first");
      }
    }
    compute(source, [&] { scatter(op, out, along, indices, source); });
    return out.object;
  };
  m.def(name, function, "out"_a, "axis"_a, "index"_a, "source"_a);
}

}  // namespace

void bind_scatter(nb::module_& m) {
  bind_one(m, "scatter_add", Binary::add);
  bind_one(m, "scatter_multiply", Binary::multiply);
  bind_one(m, "scatter_maximum", Binary::maximum);
  bind_one(m, "scatter_minimum", Binary::minimum);
}

}  // namespace sb
