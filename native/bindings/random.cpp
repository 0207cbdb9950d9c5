#include "drivers/random.h"

#include <deque>

#include "bindings/array.h"
#include "bindings/checks.h"
#include "bindings/families.h"

namespace sb {
namespace {

void check_dense(const char* what, const View& view) {
  const Dims dense = dense_strides(view.shape);
  for (int i = 0; i < view.ndim() && view.size() > 0; ++i) {
    if (view.shape[i] > 1 && view.strides[i] != dense[i]) fail(what, " must be dense and row-major");
  }
}

Coordinates coordinates_of(const Array& array, const View& out, int axis) {
  if (array.dtype != DType::uint64) fail_type("coordinates must be uint64, not ", name_of(array.dtype));
  const int64_t size = out.shape[axis];
  const bool by_row = axis > 0 && array.ndim() == 2;
  check_shape("coordinates", &array, by_row ? Dims{out.shape[0], size} : Dims{size});
  check_dense("coordinates", array);
  return {static_cast<const uint64_t*>(array.data), by_row ? size : 0};
}

void draw_into(nb::handle object, bool normal, uint64_t key, uint64_t low, uint64_t high,
               const nb::sequence& coordinates) {
  const Array out(object, Array::Access::write);
  const bool words = out.dtype == DType::uint32 || out.dtype == DType::uint64;
  if (out.dtype != DType::float32 && out.dtype != DType::float64 && (normal || !words)) {
    fail_type("cannot draw ", name_of(out.dtype));
  }
  if (out.ndim() == 0 || nb::len(coordinates) != static_cast<size_t>(out.ndim())) {
    fail("a draw needs an axis or more, and coordinates or None for each");
  }
  check_dense("the result", out);
  Draw stream{key, low, high, normal, {}};
  std::deque<Array> held;
  for (int axis = 0; axis < out.ndim(); ++axis) {
    const nb::object item = coordinates[axis];
    stream.axes.push_back(item.is_none() ? Coordinates{}
                                         : coordinates_of(held.emplace_back(item), out, axis));
  }
  compute(out, [&] { draw(stream, out); });
}

}  // namespace

void bind_random(nb::module_& m) { m.def("draw", draw_into); }

}  // namespace sb
