#include "cpu/drivers/product.h"

#include <algorithm>

#include "cpu/drivers/blocking.h"
#include "cpu/drivers/chains.h"
#include "cpu/drivers/rows.h"
#include "cpu/runtime/scratch.h"
#include "cpu/runtime/threads.h"

namespace sb {
namespace {

// The block of c that is held in T when c itself cannot take partial results.
constexpr int64_t kHeldRows = 384, kHeldCols = 256;

// Blocks of kBlockTerms terms, added in order in float64.
template <class T>
void add_long_chains(const Kernels<T>& k, const Product<T>& p, Range rows, Range cols, T* held) {
  const int64_t count = rows.size * cols.size;
  const Scratch<double> totals(count);
  std::fill_n(totals.data(), count, 0.0);
  for_each_piece({0, p.a.cols}, kBlockTerms, [&](Range terms) {
    Chains<T>(k, p, rows, terms, held, cols.size, false).run(cols);
    for (int64_t i = 0; i < count; ++i) totals[i] += held[i];
  });
  for (int64_t i = 0; i < count; ++i) held[i] = static_cast<T>(totals[i]) + T(0);
}

// Rounds the product to the dtype of c before the bias is added, as a separate matmul and add would.
template <class T>
void write_rows(const Kernels<T>& k, const Matrix& c, T* held, int64_t stride, const T* row_bias,
                const T* col_bias) {
  for (int64_t i = 0; i < c.rows; ++i, held += stride) {
    if (row_bias || col_bias) {
      k.round(held, c.dtype, c.cols);
      update(k, Binary::add, held, row_bias ? row_bias + i : col_bias, row_bias ? 0 : 1, c.cols);
    }
    k.write(held, element(c, i, 0), c.dtype, c.col_stride, c.cols);
  }
}

template <class T>
void multiply_held(const Kernels<T>& k, const Product<T>& p, Range rows, Range cols) {
  const Scratch<T> held(rows.size * cols.size);
  if (p.a.cols > kBlockTerms) {
    add_long_chains(k, p, rows, cols, held.data());
  } else {
    Chains<T>(k, p, rows, {0, p.a.cols}, held.data(), cols.size, false).run(cols);
  }
  const Matrix c = part(p.c, rows.start, rows.size, cols.start, cols.size);
  const T* row_bias = p.row_bias ? p.row_bias + rows.start : nullptr;
  const T* col_bias = p.col_bias ? p.col_bias + cols.start : nullptr;
  if (c.row_stride != 1 || c.col_stride == 1)
    return write_rows(k, c, held.data(), cols.size, row_bias, col_bias);
  const int64_t stride = round_up(rows.size, k.lanes);
  const Scratch<T> turned(k.lanes * stride);
  const Matrix columns = transposed(dense_matrix(held.data(), rows.size, cols.size, cols.size));
  for_each_piece({0, cols.size}, k.lanes, [&](Range few) {
    k.pack(part(columns, few.start, few.size, 0, rows.size), turned.data(), stride);
    write_rows(k, part(transposed(c), few.start, few.size, 0, rows.size), turned.data(), stride,
               col_bias ? col_bias + few.start : nullptr, row_bias);
  });
}

template <class T>
void multiply_part(const Kernels<T>& k, const Product<T>& p, Range rows, Range cols) {
  if (has_dense_rows<T>(p.c) && p.a.cols <= kBlockTerms) {
    T* c = static_cast<T*>(element(p.c, rows.start, cols.start));
    return Chains<T>(k, p, rows, {0, p.a.cols}, c, p.c.row_stride, true).run(cols);
  }
  const int64_t held_rows = piece_size(rows.size, kHeldRows, kRowUnit);
  const int64_t most_cols = std::max(kHeldCols, kHeldCols * kRowUnit / held_rows);
  for_each_piece(cols, piece_size(cols.size, most_cols, k.panel_width), [&](Range some_cols) {
    for_each_piece(rows, held_rows, [&](Range some_rows) { multiply_held(k, p, some_rows, some_cols); });
  });
}

// In units of one lane of one fma.
template <class T>
double estimated_cost(const Kernels<T>& k, const Matrix& a, const Matrix& b, const Matrix& c) {
  constexpr double kCopy = 4, kTurn = 8, kGather = 32;
  const auto moving = [](const Matrix& m) {
    const double each = m.col_stride == 1 || m.cols == 1 ? kCopy : m.row_stride == 1 ? kTurn : kGather;
    return each * static_cast<double>(m.rows) * static_cast<double>(m.cols);
  };
  const double b_size = static_cast<double>(b.rows) * static_cast<double>(round_up(b.cols, k.lanes));
  double cost = static_cast<double>(a.rows) * b_size;
  cost += suits_thin(k, a.rows, b) ? cost / 4 : moving(b);
  if (!has_dense_rows<T>(a)) cost += moving(a);
  if (!has_dense_rows<T>(c)) cost += 3 * moving(c);
  return cost;
}

// c = a b has the same chains as c' = b' a'. The right operand is the one that gets packed, so few rows times
// large weights is far cheaper turned around.
template <class T>
Product<T> cheaper_orientation(const Kernels<T>& k, const Product<T>& p) {
  if (p.pack_b || p.running.data) return p;
  const Product<T> turned{transposed(p.b), transposed(p.a), transposed(p.c), p.row_bias, p.col_bias};
  return estimated_cost(k, turned.a, turned.b, turned.c) < estimated_cost(k, p.a, p.b, p.c) ? turned : p;
}

}  // namespace

template <class T>
void multiply(const Kernels<T>& k, const Product<T>& product) {
  if (product.c.rows == 0 || product.c.cols == 0) return;
  const Product<T> p = cheaper_orientation(k, product);
  const int64_t rows = p.c.rows, cols = p.c.cols;
  const int threads = threads_for(product_cycles(k, rows, cols, p.a.cols));
  if (threads == 1) return multiply_part(k, p, {0, rows}, {0, cols});

  // Each part packs its own columns of b, so cutting rows repeats that work, and cutting columns rereads a.
  int64_t row_step = rows, col_step = cols;
  double best = 0;
  for (int64_t col_parts = 1; col_parts <= threads; ++col_parts) {
    const int64_t some_cols =
        round_up(ceil_div(cols, col_parts), rows <= k.thin_rows ? k.lanes : k.panel_width);
    const int64_t some_rows = ceil_div(rows, threads / ceil_div(cols, some_cols));
    const double time =
        static_cast<double>(some_rows + 12) * static_cast<double>(std::min(some_cols, cols) + 8);
    if (col_parts == 1 || time < best) {
      best = time;
      row_step = some_rows;
      col_step = some_cols;
    }
  }
  const int64_t across = ceil_div(cols, col_step);
  run_tasks(ceil_div(rows, row_step) * across, threads, [&](int64_t i) {
    const int64_t row = i / across * row_step, col = i % across * col_step;
    multiply_part(k, p, {row, std::min(row_step, rows - row)}, {col, std::min(col_step, cols - col)});
  });
}

template <class T>
RunningProduct<T>::RunningProduct(const Kernels<T>& k, int64_t rows, int64_t cols)
    : k_(k), rows_(rows), cols_(cols), stride_(round_up(cols, k.lanes)), chains_(kChains * rows * stride_) {}

template <class T>
void RunningProduct<T>::clear() const {
  std::fill_n(chains_.data(), kChains * rows_ * stride_, T(0));
}

template <class T>
void RunningProduct<T>::add(const Matrix& a, const Matrix& b) const {
  multiply<T>(k_, {.a = a,
                   .b = b,
                   .c = dense_matrix(chains_.data(), a.rows, cols_, stride_),
                   .running = {chains_.data(), stride_, rows_ * stride_}});
}

template <class T>
Matrix RunningProduct<T>::finish() const {
  const int64_t plane = rows_ * stride_;
  const T zero = 0;
  T* chains = chains_.data();
  update(k_, Binary::add, chains, chains + 2 * plane, 1, 2 * plane);
  update(k_, Binary::add, chains, chains + plane, 1, plane);
  update(k_, Binary::add, chains, &zero, 0, plane);
  return dense_matrix(chains, rows_, cols_, stride_);
}

template <class T>
PackedMatrix<T>::PackedMatrix(const Kernels<T>& k, const Matrix& b, T* storage)
    : k_(k), data_(storage), depth_(b.rows), cols_(b.cols) {
  k.pack(b, storage, k.panel_width);
}

template <class T>
void PackedMatrix<T>::multiply(const T* a, int64_t a_stride, int64_t rows, T* c, int64_t c_stride,
                               const T* col_bias) const {
  const int64_t width = k_.panel_width, panel = width * depth_;
  const int64_t panels = std::max<int64_t>(packed_size<T>() / (panel + 1), 1);
  for_each_piece({0, cols_}, panels * width, [&](Range cols) {
    k_.multiply({.a = {a, a_stride},
                 .b = data_ + cols.start * depth_,
                 .c = c + cols.start,
                 .rows = rows,
                 .cols = cols.size,
                 .depth = depth_,
                 .width = width,
                 .c_stride = c_stride,
                 .col_bias = col_bias ? col_bias + cols.start : nullptr});
  });
}

template void multiply(const Kernels<float>&, const Product<float>&);
template void multiply(const Kernels<double>&, const Product<double>&);
template class RunningProduct<float>;
template class RunningProduct<double>;
template class PackedMatrix<float>;
template class PackedMatrix<double>;

}  // namespace sb
