#include "drivers/recurrent.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "bindings/array.h"
#include "bindings/checks.h"
#include "bindings/families.h"
#include "drivers/elementwise.h"

namespace sb {
namespace {

using namespace nb::literals;

std::vector<TimeStep> dense_steps(const View& x, const View& y, int64_t rows) {
  check_ndim("the input", x, 3);
  check_shape("the input", &x, {x.shape[0], rows, x.shape[2]});
  std::vector<TimeStep> steps(x.shape[0]);
  for (int64_t t = 0; t < x.shape[0]; ++t) steps[t] = {rows, t * x.strides[0], t * y.strides[0]};
  return steps;
}

std::vector<TimeStep> packed_steps(const View& x, const View& y, int64_t rows,
                                   const std::vector<int64_t>& sizes) {
  check_ndim("packed input", x, 2);
  std::vector<TimeStep> steps;
  int64_t start = 0;
  for (const int64_t size : sizes) {
    if (size < 0 || size > rows)
      fail("batch sizes must not grow, nor pass the state's rows, but ", size, " follows ", rows);
    steps.push_back({size, start * x.strides[0], start * y.strides[0]});
    start += size;
    rows = size;
  }
  if (start != x.shape[0])
    fail("batch sizes add up to ", start, ", but the packed input has ", x.shape[0], " rows");
  return steps;
}

nb::object layer(nb::handle x_object, nb::handle y_object, nb::handle h_object, nb::handle c_object,
                 nb::handle w_x_object, nb::handle w_h_object, nb::handle bias_x_object,
                 nb::handle bias_h_object, bool reverse,
                 const std::optional<std::vector<int64_t>>& batch_sizes, nb::handle bias_object, bool save) {
  const Array x(x_object), y(y_object, Array::Access::write), h(h_object), w_x(w_x_object), w_h(w_h_object);
  const OptionalArray c(c_object), bias_x(bias_x_object), bias_h(bias_h_object), bias(bias_object);
  check_float("the input", x.dtype);
  for (const Array* other : {&y, &h, &w_x, &w_h, c.get(), bias_x.get(), bias_h.get()}) {
    if (other && other->dtype != x.dtype) {
      fail_type("the input is ", name_of(x.dtype), ", but a weight or state is ", name_of(other->dtype));
    }
  }
  check_ndim("the state", h, 2);
  check_ndim("the input", x, batch_sizes ? 2 : 3);
  const int64_t hidden = h.shape[1], gates = (c.get() ? 4 : 3) * hidden, inputs = x.shape[-1];
  if (std::max(hidden, inputs) > kBlockTerms) fail("a fused layer takes at most ", kBlockTerms, " features");
  Dims y_shape = x.shape;
  y_shape[-1] = hidden;
  check_shape("the output", &y, y_shape);
  check_shape("the cell state", c.get(), h.shape);
  check_shape("the input weight", &w_x, {gates, inputs});
  check_shape("the hidden weight", &w_h, {gates, hidden});
  check_shape("the input bias", bias_x.get(), {gates});
  check_shape("the hidden bias", bias_h.get(), {gates});
  check_shape("the bias", bias.get(), {gates});
  if (bias.get() && !c.get()) fail("only an LSTM takes a single bias");
  const Cell cell = c.get() ? Cell::lstm : Cell::gru;
  const int64_t all_rows = x.shape.first(x.ndim() - 1).product();
  const Array saved = x.create({save ? all_rows : 0, saved_width(cell, hidden)}, compute_dtype(x.dtype));

  const Array h_out = x.create(h.shape, x.dtype), c_out = x.create(c.get() ? h.shape : Dims{0, 0}, x.dtype);
  const Recurrent problem{
      cell,
      reverse,
      batch_sizes ? packed_steps(x, y, h.shape[0], *batch_sizes) : dense_steps(x, y, h.shape[0]),
      x.matrix(),
      y.matrix(),
      w_x.matrix(),
      w_h.matrix(),
      bias_x.get(),
      bias_h.get(),
      h.matrix(),
      c.get() ? c.get()->matrix() : Matrix{},
      h_out.matrix(),
      c_out.matrix(),
      bias.get(),
      save ? saved.data : nullptr};
  compute(y, gates, [&] { recurrent(problem); });
  const nb::object last_c = c.get() ? c_out.object : nb::none();
  return save ? nb::make_tuple(h_out.object, last_c, saved.object) : nb::make_tuple(h_out.object, last_c);
}

nb::object layer_backward(nb::handle saved_object, nb::handle dy_object, nb::handle dh_object,
                          nb::handle dc_object, nb::handle w_h_object, bool reverse,
                          const std::vector<int64_t>& batch_sizes) {
  const Array saved(saved_object), dy(dy_object), last_dh(dh_object), w_h(w_h_object);
  const OptionalArray last_dc(dc_object);
  check_float("the weight", w_h.dtype);
  check_float("the output's gradient", dy.dtype);
  check_ndim("the state's gradient", last_dh, 2);
  const Cell cell = last_dc.get() ? Cell::lstm : Cell::gru;
  const DType dtype = compute_dtype(w_h.dtype);
  const int64_t rows = last_dh.shape[0], hidden = last_dh.shape[1], gates = (last_dc.get() ? 4 : 3) * hidden;
  packed_steps(dy, dy, rows, batch_sizes);
  check_shape("the output's gradient", &dy, {dy.shape[0], hidden});
  check_shape("the cell state's gradient", last_dc.get(), last_dh.shape);
  check_shape("the hidden weight", &w_h, {gates, hidden});
  check_shape("the saved gates", &saved, {dy.shape[0], saved_width(cell, hidden)});
  if (saved.dtype != dtype || (saved.size() > 0 && saved.strides != dense_strides(saved.shape))) {
    fail("the saved gates must be as the forward pass gave them");
  }

  const Array dh = saved.create(last_dh.shape, dtype), dc = saved.create(last_dh.shape, dtype);
  const Array d_from_x = saved.create({dy.shape[0], gates}, dtype);
  const Array d_from_h = saved.create({last_dc.get() ? 0 : dy.shape[0], gates}, dtype);
  compute(dy, gates, [&] {
    unary(Unary::identity, last_dh, dh);
    if (last_dc.get()) unary(Unary::identity, *last_dc.get(), dc);
    recurrent_backward({cell, reverse, batch_sizes, rows, dy.matrix(), w_h.matrix(), saved.data, dh.data,
                        dc.data, d_from_x.data, d_from_h.data});
  });
  if (last_dc.get()) return nb::make_tuple(d_from_x.object, d_from_x.object, dh.object, dc.object);
  return nb::make_tuple(d_from_x.object, d_from_h.object, dh.object, nb::none());
}

}  // namespace

void bind_recurrent(nb::module_& m) {
  m.def("recurrent", layer, "x"_a, "y"_a, "h"_a, "c"_a.none(), "w_x"_a, "w_h"_a, "bias_x"_a = nb::none(),
        "bias_h"_a = nb::none(), "reverse"_a = false, "batch_sizes"_a = nb::none(), "bias"_a = nb::none(),
        "save"_a = false);
  m.def("recurrent_backward", layer_backward, "saved"_a, "dy"_a, "dh"_a, "dc"_a.none(), "w_h"_a, "reverse"_a,
        "batch_sizes"_a);
}

}  // namespace sb
