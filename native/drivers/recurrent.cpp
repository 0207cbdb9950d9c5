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

// gates = input weights' + bias, with the weights packed once if they are used often enough.
template <class T>
class Projection {
 public:
  Projection(const Kernels<T>& k, const Matrix& weights, const View* bias, DType dtype, bool packed)
      : k_(k),
        weights_(transposed(weights)),
        dtype_(dtype),
        storage_(packed ? PackedMatrix<T>::size(k, weights.cols, weights.rows) : 0),
        bias_buffer_(weights.rows),
        bias_(read_vector(k, bias, bias_buffer_.data())) {
    if (packed) packed_.emplace(k, weights_, storage_.data());
  }

  void apply(const T* input, int64_t stride, int64_t rows, T* gates) const {
    const int64_t n = weights_.cols;
    const bool is_half = dtype_ != kDTypeOf<T>;
    const T* fused_bias = is_half ? nullptr : bias_;
    if (packed_) {
      packed_->multiply(input, stride, rows, gates, n, fused_bias);
    } else {
      multiply<T>(k_, {dense_matrix(input, rows, weights_.rows, stride), weights_,
                       dense_matrix(gates, rows, n, n), fused_bias});
    }
    if (!is_half) return;
    k_.round(gates, dtype_, rows * n);
    for (int64_t i = 0; i < rows && bias_; ++i) update(k_, Binary::add, gates + i * n, bias_, 1, n);
    k_.round(gates, dtype_, rows * n);
  }

 private:
  const Kernels<T>& k_;
  Matrix weights_;
  DType dtype_;
  Scratch<T> storage_, bias_buffer_;
  const T* bias_;
  std::optional<PackedMatrix<T>> packed_;
};

template <class T>
void read_rows(const Kernels<T>& k, const Matrix& from, int64_t first, int64_t rows, T* to) {
  for (int64_t i = 0; i < rows; ++i) {
    k.read(element(from, first + i, 0), from.dtype, from.col_stride, to + i * from.cols, from.cols);
  }
}

template <class T>
void write_rows(const Kernels<T>& k, const T* from, const Matrix& to, int64_t first, int64_t rows) {
  for (int64_t i = 0; i < rows; ++i) {
    k.write(from + i * to.cols, element(to, first + i, 0), to.dtype, to.col_stride, to.cols);
  }
}

Matrix at_offset(Matrix m, int64_t offset) {
  m.data = advance(m.data, m.dtype, offset);
  return m;
}

template <class T>
void run_rows(const Kernels<T>& k, const Recurrent& r, const Projection<T>& of_x, const Projection<T>& of_h,
              int64_t first, int64_t count) {
  const int64_t hidden = r.w_h.cols, gates = r.w_h.rows, inputs = r.x.cols;
  const bool lstm = r.cell == Cell::lstm;
  const Scratch<T> x(count * inputs), h(count * hidden), c(count * hidden);
  const Scratch<T> from_x(count * gates), from_h(count * gates);
  read_rows(k, r.h_in, first, count, h.data());
  if (lstm) read_rows(k, r.c_in, first, count, c.data());
  for (size_t t = 0; t < r.steps.size(); ++t) {
    const TimeStep& step = r.steps[r.reverse ? r.steps.size() - 1 - t : t];
    const int64_t rows = std::min(count, step.rows - first);
    if (rows <= 0) continue;
    read_rows(k, at_offset(r.x, step.x_offset), first, rows, x.data());
    of_x.apply(x.data(), inputs, rows, from_x.data());
    of_h.apply(h.data(), hidden, rows, from_h.data());
    for (int64_t i = 0; i < rows; ++i) {
      if (lstm) {
        k.lstm_cell(&from_x[i * gates], &from_h[i * gates], &h[i * hidden], &c[i * hidden], hidden,
                    r.y.dtype);
      } else {
        k.gru_cell(&from_x[i * gates], &from_h[i * gates], &h[i * hidden], hidden, r.y.dtype);
      }
    }
    write_rows(k, h.data(), at_offset(r.y, step.y_offset), first, rows);
  }
  write_rows(k, h.data(), r.h_out, first, count);
  if (lstm) write_rows(k, c.data(), r.c_out, first, count);
}

}  // namespace

void recurrent(const Recurrent& r) {
  const int64_t rows = r.h_in.rows;
  if (rows == 0 || r.w_h.cols == 0) return;
  with_compute_type(r.y.dtype, [&]<class T>(T) {
    const Kernels<T>& k = kernels<T>();
    const bool packed = r.steps.size() >= kStepsWorthPacking || rows > kRowBlock;
    const Projection<T> of_x(k, r.w_x, r.bias_x, r.y.dtype, packed),
        of_h(k, r.w_h, r.bias_h, r.y.dtype, packed);
    const double cycles = product_cycles(k, rows, r.w_h.rows, r.w_x.cols + r.w_h.cols + 32);
    const int threads = threads_for(cycles * static_cast<double>(r.steps.size()));
    const int64_t block = ceil_div(rows, round_up(ceil_div(rows, kRowBlock), threads));
    run_tasks(ceil_div(rows, block), threads,
              [&](int64_t i) { run_rows(k, r, of_x, of_h, i * block, std::min(block, rows - i * block)); });
  });
}

}  // namespace sb
