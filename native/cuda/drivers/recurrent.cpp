// The inputs of many steps are projected at once. Then each step is one product and one cell kernel.
#include "cuda/drivers/drivers.h"
#include "cuda/drivers/product.h"

namespace sb::cuda {
namespace {

void project(const View& input, const Matrix& weights, const View* bias, const View& result) {
  View right = view_of(transposed(weights));
  if (input.ndim() == 3) right.shape.insert(0, input.shape[0]), right.strides.insert(0, 0);
  matmul(input, right, bias, result, result.dtype);
}

// Gives [rows of all steps, gates]. Steps that have equal rows, at equal distances, share a launch.
View project_inputs(const Recurrent& r, DType type, int64_t all_rows) {
  const int64_t gates = r.w_x.rows;
  const View all = temporary(type, {all_rows, gates});
  int64_t start = 0;
  for (size_t first = 0, end = 0; first < r.steps.size(); first = end) {
    const TimeStep& step = r.steps[first];
    const auto distance = [&](size_t t) { return r.steps[t].x_offset - r.steps[t - 1].x_offset; };
    for (end = first + 1; end < r.steps.size(); ++end) {
      if (r.steps[end].rows != step.rows || distance(end) != distance(first + 1)) break;
    }
    const auto count = static_cast<int64_t>(end - first);
    const Dims shape{count, step.rows, gates};
    project(on_device(advance(r.x.data, r.x.dtype, step.x_offset), r.x.dtype, {count, step.rows, r.x.cols},
                      {count > 1 ? distance(first + 1) : 0, r.x.row_stride, r.x.col_stride}),
            r.w_x, r.bias_x, on_device(all.at(start * gates), type, shape, dense_strides(shape)));
    start += count * step.rows;
  }
  return all;
}

// Calls body(step, its first row among those of all steps), with the last step first if `backwards`.
template <class Body>
void in_time_order(const std::vector<int64_t>& rows, int64_t all_rows, bool backwards, const Body& body) {
  int64_t start = backwards ? all_rows : 0;
  for (size_t i = 0; i < rows.size(); ++i) {
    const size_t t = backwards ? rows.size() - 1 - i : i;
    if (backwards) start -= rows[t];
    body(t, start);
    if (!backwards) start += rows[t];
  }
}

View widened(const View& x, DType type) {
  View wide = temporary(type, x.shape);
  convert(x, wide);
  return wide;
}

}  // namespace

void recurrent(const Recurrent& r) {
  const int64_t hidden = r.w_h.cols, gates = r.w_h.rows;
  if (r.h_in.rows == 0 || hidden == 0) return;
  const DType type = compute_type_of(r.y.dtype);
  const bool lstm = r.cell == Cell::lstm;
  std::vector<int64_t> rows;
  int64_t all_rows = 0;
  for (const TimeStep& step : r.steps) all_rows += rows.emplace_back(step.rows);

  const View h = widened(view_of(r.h_in), type), c = lstm ? widened(view_of(r.c_in), type) : View();
  const View from_x = project_inputs(r, type, all_rows), from_h = temporary(type, {r.h_in.rows, gates});
  CellArguments a{};
  a.cell = r.cell, a.dtype = r.y.dtype, a.hidden = divisor(hidden);
  a.from_h = from_h.data, a.h = h.data, a.c = c.data;
  a.late_bias = r.late_bias ? widened(*r.late_bias, type).data : nullptr;
  a.y_row_step = r.y.row_stride, a.y_col_step = r.y.col_stride;
  in_time_order(rows, all_rows, r.reverse, [&](size_t t, int64_t start) {
    const View of_x = from_x.slice(0, start, rows[t]), of_h = from_h.slice(0, 0, rows[t]);
    project(h.slice(0, 0, rows[t]), r.w_h, r.bias_h, of_h);
    if (r.late_bias) {
      static const Formula add{2, {{Step::Kind::binary, static_cast<int>(Binary::add), {0, 1, 0}}}};
      evaluate(add, std::array{of_h, of_x}, of_h);
    }
    a.count = rows[t] * hidden, a.from_x = of_x.data;
    if (r.saved) a.saved = advance(r.saved, type, start * saved_width(r.cell, hidden));
    if (r.y.data) a.y = elements_at(advance(r.y.data, r.y.dtype, r.steps[t].y_offset), r.y.dtype);
    launch_threads(kernel(KernelName::cell_forward, type), a.count, a);
  });
  convert(h, view_of(r.h_out));
  if (lstm) convert(c, view_of(r.c_out));
}

void recurrent_backward(const RecurrentBackward& r) {
  const int64_t hidden = r.w_h.cols, gates = r.w_h.rows;
  if (r.rows == 0 || hidden == 0) return;
  const DType type = compute_type_of(r.w_h.dtype);
  const bool lstm = r.cell == Cell::lstm;
  CellArguments a{};
  a.cell = r.cell, a.hidden = divisor(hidden), a.h = r.dh, a.c = r.dc;
  a.y_row_step = r.dy.row_stride, a.y_col_step = r.dy.col_stride;
  in_time_order(r.batch_sizes, r.dy.rows, !r.reverse, [&](size_t t, int64_t start) {
    const int64_t rows = r.batch_sizes[t];
    a.count = rows * hidden, a.y = elements_at(element(r.dy, start, 0), r.dy.dtype);
    a.saved = advance(const_cast<void*>(r.saved), type, start * saved_width(r.cell, hidden));
    a.from_x = advance(r.d_from_x, type, start * gates);
    a.from_h = lstm ? a.from_x : advance(r.d_from_h, type, start * gates);
    launch_threads(kernel(KernelName::cell_backward, type), a.count, a);
    const View dh = on_device(r.dh, type, {rows, hidden}, {hidden, 1});
    multiply({on_device(a.from_h, type, {rows, gates}, {gates, 1}), view_of(r.w_h), dh, type,
              lstm ? nullptr : &dh});
  });
}

}  // namespace sb::cuda
