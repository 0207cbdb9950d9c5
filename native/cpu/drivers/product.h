// One matrix product, cut into cache blocks. Matmul, convolution, attention and the recurrent layers use it.
#pragma once

#include <cstdint>

#include "base/function_ref.h"
#include "base/view.h"
#include "cpu/kernels/table.h"
#include "cpu/runtime/scratch.h"

namespace sb {

// pack(row, rows, col, cols, to, width) lays out a part of a right operand as Kernels::pack would.
template <class T>
using Packer = FunctionRef<int64_t, int64_t, int64_t, int64_t, T*, int64_t>;

// c = a b + bias, computed in T.
template <class T>
struct Product {
  Matrix a, b, c;
  const T* col_bias = nullptr;  // at most one of the two
  const T* row_bias = nullptr;
  Packer<T> pack_b = {};    // for a b that exists nowhere in memory; only its shape is then read
  Partial<T> running = {};  // for RunningProduct
};

// Uses threads unless it is called from a parallel loop.
template <class T>
void multiply(const Kernels<T>& k, const Product<T>& product);

// The rough cost of a product, for threads_for.
template <class T>
double product_cycles(const Kernels<T>& k, int64_t rows, int64_t cols, int64_t depth) {
  constexpr double kLoadingRows = 8;  // fetching an operand costs about as much as this many rows
  return (static_cast<double>(rows) + kLoadingRows) * static_cast<double>(round_up(cols, k.lanes)) *
         static_cast<double>(depth + 1) / (2.0 * k.lanes);
}

// A product whose terms arrive in several parts, at most kBlockTerms in all.
template <class T>
class RunningProduct {
 public:
  RunningProduct(const Kernels<T>& k, int64_t rows, int64_t cols);
  void clear() const;
  // a may have fewer rows than the result. Every part but the last has a multiple of kChains terms.
  void add(const Matrix& a, const Matrix& b) const;
  [[nodiscard]] Matrix finish() const;

 private:
  const Kernels<T>& k_;
  int64_t rows_, cols_, stride_;
  Scratch<T> chains_;
};

// A right operand that is packed once and used many times. It has at most kBlockTerms rows.
template <class T>
class PackedMatrix {
 public:
  static int64_t size(const Kernels<T>& k, int64_t rows, int64_t cols) {
    return rows * round_up(cols, k.panel_width);
  }
  PackedMatrix(const Kernels<T>& k, const Matrix& b, T* storage);

  // c = a b + col_bias, on this thread.
  void multiply(const T* a, int64_t a_stride, int64_t rows, T* c, int64_t c_stride, const T* col_bias) const;

 private:
  const Kernels<T>& k_;
  const T* data_;
  int64_t depth_, cols_;
};

}  // namespace sb
