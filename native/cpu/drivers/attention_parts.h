// What attention's two drivers share.
#pragma once

#include <algorithm>

#include "base/problems.h"
#include "cpu/drivers/product.h"
#include "cpu/drivers/rows.h"
#include "cpu/runtime/scratch.h"

namespace sb {

constexpr int64_t kQueryBlock = 96;
constexpr int64_t kMostScores = 1 << 20;  // held by one thread, unless a few rows are more

inline Matrix head_of(const View& x, int64_t batch, int64_t head) {
  return x.matrix(batch * x.strides[0] + head * x.strides[1]);
}

inline Matrix some_rows(const Matrix& m, int64_t start, int64_t count) {
  return part(m, start, count, 0, m.cols);
}

inline int64_t query_block(const Attention& a) {
  const int64_t queries = std::max<int64_t>(a.q.shape[2], 1);
  const int64_t most = std::clamp<int64_t>(kMostScores / (a.k.shape[2] + 1), 1, a.causal ? kQueryBlock : 128);
  return round_up(ceil_div(queries, ceil_div(queries, most)), kChains);
}

template <class T>
double block_cycles(const Kernels<T>& k, const Attention& a, int64_t queries) {
  return 500 + product_cycles(k, queries, a.k.shape[2], a.q.shape[3] + a.v.shape[3] + 32);
}

template <class T>
void write_scaled(const Kernels<T>& k, const Matrix& from, T scale, const Matrix& to) {
  for (int64_t i = 0; i < to.rows; ++i) {
    T* row = static_cast<T*>(element(from, i, 0));
    update(k, Binary::multiply, row, &scale, 0, to.cols);
    k.write(row, element(to, i, 0), to.dtype, to.col_stride, to.cols);
  }
}

// c = a (b * scale). Scaling while packing spares a copy of b.
template <class T>
void multiply_scaled(const Kernels<T>& k, const Matrix& a, const Matrix& b, T scale, const Matrix& c) {
  const auto pack = [&](int64_t row, int64_t rows, int64_t col, int64_t cols, T* to, int64_t width) {
    k.pack(part(b, row, rows, col, cols), to, width);
    const int64_t whole = cols / width * width;
    update(k, Binary::multiply, to, &scale, 0, rows * whole);
    for (int64_t i = 0; i < rows && whole < cols; ++i) {
      update(k, Binary::multiply, to + rows * whole + i * width, &scale, 0, cols - whole);
    }
  };
  multiply<T>(k, {.a = a, .b = b, .c = c, .pack_b = pack});
}

// Turns the gradient of the weights p into that of the scores, p (dp - sum(dp p)), in place.
template <class T>
void softmax_backward(const Kernels<T>& k, const Matrix& p, T* dp) {
  const Scratch<T> products(p.cols);
  for (int64_t i = 0; i < p.rows && p.cols > 0; ++i, dp += p.cols) {
    const auto* row = static_cast<const T*>(element(p, i, 0));
    k.binary[static_cast<int>(Binary::multiply)](dp, 1, row, 1, products.data(), p.cols);
    const T total = static_cast<T>(k.sum(products.data(), p.cols, Term::value, 0));
    update(k, Binary::subtract, dp, &total, 0, p.cols);
    update(k, Binary::multiply, dp, row, 1, p.cols);
  }
}

}  // namespace sb
