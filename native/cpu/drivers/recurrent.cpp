#include "cpu/drivers/recurrent.h"

#include <algorithm>
#include <optional>

#include "cpu/drivers/panel_product.h"
#include "cpu/drivers/product.h"
#include "cpu/drivers/rows.h"
#include "cpu/runtime/isa.h"
#include "cpu/runtime/scratch.h"
#include "cpu/runtime/threads.h"

namespace sb {
namespace {

constexpr int64_t kRowBlock = 48;
constexpr size_t kStepsWorthPacking = 3;

// Weights and a bias. The weights are packed once if they are used often enough.
template <class T>
class Weights {
 public:
  Weights(const Matrix& weights, const Panels* frozen, const View* bias_vector, bool worth_packing)
      : storage_(!frozen && worth_packing && can_pack(weights) ? panels_for(weights).bytes() : 0),
        bias_buffer_(weights.cols),
        matrix(weights),
        bias(read_vector(kernels<T>(), bias_vector, bias_buffer_.data())) {
    if (frozen) {
      panels = *frozen;
    } else if (worth_packing && can_pack(weights)) {
      panels = pack_panels(weights, storage_.data());
    }
  }

 private:
  Scratch<char> storage_;
  Scratch<T> bias_buffer_;

 public:
  const Matrix matrix;
  const T* const bias;
  std::optional<Panels> panels;
};

// result = input weights + bias, on one thread's rows.
template <class T>
class Projection {
 public:
  Projection(const Weights<T>& weights, int64_t most_rows) : w_(weights) {
    if (w_.panels)
      multiplier_.emplace(*w_.panels, dense_matrix<T>(nullptr, most_rows, w_.matrix.rows, 0), most_rows);
  }

  void apply(const T* input, int64_t rows, T* result) {
    const int64_t depth = w_.matrix.rows, n = w_.matrix.cols;
    const Matrix a = dense_matrix(input, rows, depth, depth);
    if (!multiplier_)
      return multiply<T>(kernels<T>(), {a, w_.matrix, dense_matrix(result, rows, n, n), w_.bias});
    multiplier_->read(a);
    for_each_piece({0, n}, multiplier_->block_cols(), [&](Range cols) {
      multiplier_->run(cols, result + cols.start, n, {w_.bias ? w_.bias + cols.start : nullptr});
    });
  }

 private:
  const Weights<T>& w_;
  std::optional<PanelMultiplier<T>> multiplier_;
};

template <class T>
void read_rows(const Kernels<T>& k, const Matrix& from, int64_t first, int64_t rows, T* to) {
  k.read_matrix(part(from, first, rows, 0, from.cols), to, from.cols);
}

template <class T>
void write_rows(const Kernels<T>& k, const T* from, const Matrix& to, int64_t first, int64_t rows) {
  if (to.col_stride == 1 && to.row_stride == to.cols)
    return k.write(from, element(to, first, 0), to.dtype, 1, rows * to.cols);
  for (int64_t i = 0; i < rows; ++i) {
    k.write(from + i * to.cols, element(to, first + i, 0), to.dtype, to.col_stride, to.cols);
  }
}

Matrix at_offset(Matrix m, int64_t offset) {
  m.data = advance(m.data, m.dtype, offset);
  return m;
}

// Calls body(step index, first row of the step among all rows, rows of this block in it), first step first.
template <class RowsOf, class Body>
void for_each_step(int64_t steps, const RowsOf& rows_of, bool backwards, int64_t first, int64_t count,
                   const Body& body) {
  int64_t start = 0;
  for (int64_t t = 0; backwards && t < steps; ++t) start += rows_of(t);
  for (int64_t i = 0; i < steps; ++i) {
    const int64_t t = backwards ? steps - 1 - i : i;
    if (backwards) start -= rows_of(t);
    if (rows_of(t) > first) body(t, start + first, std::min(count, rows_of(t) - first));
    if (!backwards) start += rows_of(t);
  }
}

// With small weights, a block is so short that its gates go from the product to the cell in the first-level
// cache. Large ones are better fetched for many rows at once.
template <class Body>
void for_each_row_block(int64_t rows, const Matrix& weights, double cycles, const Body& body) {
  constexpr int64_t kSmallWeights = 1 << 16, kFewRows = 12;
  const int threads = threads_for(cycles);
  const int64_t most = weights.rows * weights.cols <= kSmallWeights ? kFewRows : kRowBlock;
  const int64_t block = ceil_div(rows, round_up(ceil_div(rows, most), threads));
  run_tasks(ceil_div(rows, block), threads,
            [&](int64_t i) { body(i * block, std::min(block, rows - i * block)); });
}

template <class T>
void run_rows(const Kernels<T>& k, const Recurrent& r, const Weights<T>& w_x, const Weights<T>& w_h,
              int64_t first, int64_t count) {
  const int64_t hidden = r.w_h.cols, gates = r.w_h.rows, inputs = r.x.cols,
                width = saved_width(r.cell, hidden);
  const bool lstm = r.cell == Cell::lstm;
  const Scratch<T> x(count * inputs), h(count * hidden), c(count * hidden);
  const Scratch<T> from_x(count * gates), from_h(count * gates), bias_buffer(gates);
  const T* late_bias = read_vector(k, r.late_bias, bias_buffer.data());
  Projection<T> of_x(w_x, count), of_h(w_h, count);
  read_rows(k, r.h_in, first, count, h.data());
  if (lstm) read_rows(k, r.c_in, first, count, c.data());
  const auto rows_of = [&](int64_t t) { return r.steps[t].rows; };
  for_each_step(
      std::ssize(r.steps), rows_of, r.reverse, first, count, [&](int64_t t, int64_t start, int64_t rows) {
        read_rows(k, at_offset(r.x, r.steps[t].x_offset), first, rows, x.data());
        of_x.apply(x.data(), rows, from_x.data());
        of_h.apply(h.data(), rows, from_h.data());
        if (late_bias) update(k, Binary::add, from_h.data(), from_x.data(), 1, rows * gates);
        for (int64_t i = 0; i < rows; ++i) {
          T* saved = r.saved ? static_cast<T*>(r.saved) + (start + i) * width : nullptr;
          const T* second = late_bias ? late_bias : &from_x[i * gates];
          if (lstm) {
            k.lstm_cell(second, &from_h[i * gates], &h[i * hidden], &c[i * hidden], hidden, r.y.dtype, saved);
          } else if (r.cell == Cell::blending_gru) {
            k.blending_gru_cell(second, &from_h[i * gates], &h[i * hidden], hidden, r.y.dtype);
          } else {
            k.gru_cell(second, &from_h[i * gates], &h[i * hidden], hidden, r.y.dtype, saved);
          }
        }
        if (r.y.data) write_rows(k, h.data(), at_offset(r.y, r.steps[t].y_offset), first, rows);
      });
  write_rows(k, h.data(), r.h_out, first, count);
  if (lstm) write_rows(k, c.data(), r.c_out, first, count);
}

template <class T>
void run_rows_backward(const Kernels<T>& k, const RecurrentBackward& r, const Weights<T>& w_h, int64_t first,
                       int64_t count) {
  const int64_t hidden = r.w_h.cols, gates = r.w_h.rows, width = saved_width(r.cell, hidden);
  const Scratch<T> incoming(count * hidden);
  Projection<T> to_h(w_h, count);
  T* dh = static_cast<T*>(r.dh) + first * hidden;
  const auto rows_of = [&](int64_t t) { return r.batch_sizes[t]; };
  for_each_step(std::ssize(r.batch_sizes), rows_of, !r.reverse, first, count,
                [&](int64_t, int64_t start, int64_t rows) {
                  const T* saved = static_cast<const T*>(r.saved) + start * width;
                  T* d_from_x = static_cast<T*>(r.d_from_x) + start * gates;
                  read_rows(k, r.dy, start, rows, incoming.data());
                  update(k, Binary::add, dh, incoming.data(), 1, rows * hidden);
                  if (r.cell == Cell::lstm) {
                    T* dc = static_cast<T*>(r.dc) + first * hidden;
                    for (int64_t i = 0; i < rows; ++i) {
                      k.lstm_cell_backward(saved + i * width, dh + i * hidden, dc + i * hidden,
                                           d_from_x + i * gates, hidden);
                    }
                    return to_h.apply(d_from_x, rows, dh);
                  }
                  T* d_from_h = static_cast<T*>(r.d_from_h) + start * gates;
                  for (int64_t i = 0; i < rows; ++i) {
                    k.gru_cell_backward(saved + i * width, dh + i * hidden, d_from_x + i * gates,
                                        d_from_h + i * gates, hidden);
                  }
                  to_h.apply(d_from_h, rows, incoming.data());
                  update(k, Binary::add, dh, incoming.data(), 1, rows * hidden);
                });
}

}  // namespace

void recurrent(const Recurrent& r) {
  const int64_t rows = r.h_in.rows;
  if (rows == 0 || r.w_h.cols == 0) return;
  with_compute_type(r.y.dtype, [&]<class T>(T) {
    const Kernels<T>& k = kernels<T>();
    const bool packed = r.steps.size() >= kStepsWorthPacking || rows > kRowBlock;
    const Weights<T> w_x(transposed(r.w_x), r.packed_x, r.bias_x, packed),
        w_h(transposed(r.w_h), r.packed_h, r.bias_h, packed);
    const double cycles = product_cycles(k, rows, r.w_h.rows, r.w_x.cols + r.w_h.cols + 32);
    for_each_row_block(rows, r.w_h, cycles * static_cast<double>(r.steps.size()),
                       [&](int64_t first, int64_t count) { run_rows(k, r, w_x, w_h, first, count); });
  });
}

void recurrent_backward(const RecurrentBackward& r) {
  if (r.rows == 0 || r.w_h.cols == 0) return;
  with_compute_type(r.w_h.dtype, [&]<class T>(T) {
    const Kernels<T>& k = kernels<T>();
    const Weights<T> w_h(r.w_h, nullptr, nullptr, true);
    for_each_row_block(r.rows, r.w_h, product_cycles(k, r.dy.rows, r.w_h.cols, r.w_h.rows),
                       [&](int64_t first, int64_t count) { run_rows_backward(k, r, w_h, first, count); });
  });
}

}  // namespace sb
