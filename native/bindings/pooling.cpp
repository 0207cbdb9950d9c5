#include "drivers/pooling.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/vector.h>

#include "bindings/array.h"
#include "bindings/checks.h"
#include "bindings/families.h"

namespace sb {
namespace {

using namespace nb::literals;

// For each spatial axis, each output's (start, count, step, divisor).
using Listed = std::vector<std::vector<std::array<int64_t, 4>>>;

constexpr int kAxes = std::tuple_size_v<Windows>;

View with_all_axes(View view) {
  while (view.ndim() < 2 + kAxes) view = with_axis(view, 2);
  return view;
}

Windows checked_windows(const View& x, const Listed& listed, const View& out) {
  const int rank = static_cast<int>(listed.size());
  if (rank < 1 || rank > kAxes) fail("pooling has 1 to 3 spatial axes, not ", rank);
  check_ndim("the input", x, 2 + rank);
  for (const DType dtype : {x.dtype, out.dtype}) {
    if (dtype != compute_dtype(dtype)) fail_type("pooling takes float32 or float64, not ", name_of(dtype));
  }
  Windows windows;
  windows.fill({{0, 1, 1, 1}});
  Dims shape = x.shape.first(2);
  for (int axis = 0; axis < rank; ++axis) {
    const int64_t size = x.shape[2 + axis];
    std::vector<Window>& along = windows[kAxes - rank + axis];
    along.clear();
    for (const auto [start, count, step, divisor] : listed[axis]) {
      if (start < 0 || start >= size || count < 0 || step < 1 || count - 1 > (size - 1 - start) / step) {
        fail("a window of ", count, " values from ", start, " does not fit an axis of size ", size);
      }
      along.push_back({start, count, std::min(step, size), divisor});
    }
    shape.push_back(static_cast<int64_t>(along.size()));
  }
  check_shape("the output", &out, shape);
  return windows;
}

void average(nb::handle x_object, const Listed& listed, nb::handle out_object) {
  const Array x(x_object), out(out_object, Array::Access::write);
  const Windows windows = checked_windows(x, listed, out);
  compute(x, [&] { pool_average(with_all_axes(x), windows, with_all_axes(out)); });
}

void largest(nb::handle x_object, const Listed& listed, nb::handle out_object, nb::handle indices_object) {
  const Array x(x_object), out(out_object, Array::Access::write);
  const Windows windows = checked_windows(x, listed, out);
  if (out.dtype != x.dtype)
    fail_type("the input is ", name_of(x.dtype), ", but the output is ", name_of(out.dtype));
  std::optional<Array> indices;
  View places;
  if (!indices_object.is_none()) {
    check_shape("the indices", &indices.emplace(indices_object, Array::Access::write), out.shape);
    if (indices->dtype != DType::int64) fail_type("indices must be int64, not ", name_of(indices->dtype));
    places = with_all_axes(*indices);
  }
  compute(x, [&] { pool_max(with_all_axes(x), windows, with_all_axes(out), indices ? &places : nullptr); });
}

}  // namespace

void bind_pooling(nb::module_& m) {
  m.def("pool_average", average, "x"_a, "windows"_a, "out"_a);
  m.def("pool_max", largest, "x"_a, "windows"_a, "out"_a, "indices"_a = nb::none());
}

}  // namespace sb
