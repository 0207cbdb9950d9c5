#include "drivers/recurrent.h"

#include <algorithm>
#include <optional>

#include "drivers/product.h"
#include "drivers/rows.h"
#include "runtime/isa.h"
#include "runtime/scratch.h"
#include "runtime/threads.h"

namespace sb {
namespace {

constexpr int64_t kRowBlock = 48;
constexpr size_t kStepsWorthPacking = 3;

// result = input weights + bias, with the weights packed once if they are used often enough.
template <class T>
class Projection {
 public:
  Projection(const Kernels<T>& k, const Matrix& weights, const View* bias, bool packed)
      : k_(k),
        weights_(weights),
        storage_(packed ? PackedMatrix<T>::size(k, weights.rows, weights.cols) : 0),
        bias_buffer_(weights.cols),
        bias_(read_vector(k, bias, bias_buffer_.data())) {
    if (packed) packed_.emplace(k, weights_, storage_.data());
  }

  void apply(const T* input, int64_t rows, T* result) const {
    const int64_t depth = weights_.rows, n = weights_.cols;
    if (packed_) return packed_->multiply(input, depth, rows, result, n, bias_);
    multiply<T>(k_,
                {dense_matrix(input, rows, depth, depth), weights_, dense_matrix(result, rows, n, n), bias_});
  }

 private:
  const Kernels<T>& k_;
  Matrix weights_;
  Scratch<T> storage_, bias_buffer_;
  const T* bias_;
  std::optional<PackedMatrix<T>> packed_;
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

template <class Body>
void for_each_row_block(int64_t rows, double cycles, const Body& body) {
  const int threads = threads_for(cycles);
  const int64_t block = ceil_div(rows, round_up(ceil_div(rows, kRowBlock), threads));
  run_tasks(ceil_div(rows, block), threads,
            [&](int64_t i) { body(i * block, std::min(block, rows - i * block)); });
}

template <class T>
void run_rows(const Kernels<T>& k, const Recurrent& r, const Projection<T>& of_x, const Projection<T>& of_h,
              int64_t first, int64_t count) {
  const int64_t hidden = r.w_h.cols, gates = r.w_h.rows, inputs = r.x.cols,
                width = saved_width(r.cell, hidden);
  const bool lstm = r.cell == Cell::lstm;
  const Scratch<T> x(count * inputs), h(count * hidden), c(count * hidden);
  const Scratch<T> from_x(count * gates), from_h(count * gates), bias_buffer(gates);
  const T* late_bias = read_vector(k, r.late_bias, bias_buffer.data());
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
          } else {
            k.gru_cell(second, &from_h[i * gates], &h[i * hidden], hidden, r.y.dtype, saved);
          }
        }
        write_rows(k, h.data(), at_offset(r.y, r.steps[t].y_offset), first, rows);
      });
  write_rows(k, h.data(), r.h_out, first, count);
  if (lstm) write_rows(k, c.data(), r.c_out, first, count);
}

template <class T>
void run_rows_backward(const Kernels<T>& k, const RecurrentBackward& r, const Projection<T>& to_h,
                       int64_t first, int64_t count) {
  const int64_t hidden = r.w_h.cols, gates = r.w_h.rows, width = saved_width(r.cell, hidden);
  const Scratch<T> incoming(count * hidden);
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
    const Projection<T> of_x(k, transposed(r.w_x), r.bias_x, packed),
        of_h(k, transposed(r.w_h), r.bias_h, packed);
    const double cycles = product_cycles(k, rows, r.w_h.rows, r.w_x.cols + r.w_h.cols + 32);
    for_each_row_block(rows, cycles * static_cast<double>(r.steps.size()),
                       [&](int64_t first, int64_t count) { run_rows(k, r, of_x, of_h, first, count); });
  });
}

void recurrent_backward(const RecurrentBackward& r) {
  if (r.rows == 0 || r.w_h.cols == 0) return;
  with_compute_type(r.w_h.dtype, [&]<class T>(T) {
    const Kernels<T>& k = kernels<T>();
    const Projection<T> to_h(k, r.w_h, nullptr, r.w_h.rows <= kBlockTerms);
    for_each_row_block(r.rows, product_cycles(k, r.dy.rows, r.w_h.cols, r.w_h.rows),
                       [&](int64_t first, int64_t count) { run_rows_backward(k, r, to_h, first, count); });
  });
}

}  // namespace sb
