// Products whose operands are found through tables, with the chains of matmul.h. A convolution can thus read
// its input where it lies, and leave out the terms that are known to be zeros.
#pragma once

#include <cstdint>

#include "cpu/kernels/convert.h"
#include "cpu/kernels/elementwise.h"
#include "cpu/kernels/matmul.h"
#include "cpu/kernels/registers.h"
#include "cpu/kernels/types.h"
#include "math/chains.h"
#include "simd/simd.h"

namespace sb::SB_ISA {

// Copies row i of a floating matrix to to + places[i]. The last vector of each row is filled up with +0.
template <class T>
void pack_indexed(const Matrix& matrix, const int64_t* places, T* to) {
  constexpr int kWidth = kLanes<T>;
  const Matrix m = matrix;
  with_float_storage(m.dtype, [=]<class S>(S*) {
    const S* from = static_cast<const S*>(m.data);
    if (m.row_stride != 1 || m.col_stride == 1 || m.rows == 1) {
      for (int64_t i = 0; i < m.rows; ++i) {
        const S* row = from + i * m.row_stride;
        T* const target = to + places[i];
        int64_t j = 0;
        for (; m.col_stride == 1 && j + kWidth <= m.cols; j += kWidth) {
          prefetch(row + j, 16 * m.row_stride);
          store(target + j, load_as<T>(row + j));
        }
        for (; j < m.cols; j += kWidth) {
          store(target + j, load_as<T>(row + j * m.col_stride, m.col_stride, lanes_left<T>(m.cols - j)));
        }
      }
      return;
    }
    for (int64_t j = 0; j < m.cols; j += kWidth) {
      const int cols = lanes_left<T>(m.cols - j);
      for (int64_t i = 0; i < m.rows; i += kWidth) {
        constexpr int64_t kAhead = 128 / sizeof(S);
        const S* corner = from + j * m.col_stride + i;
        // Near the end of these columns, fetch the start of the next.
        const int64_t ahead = i + kAhead < m.rows ? kAhead
                              : m.rows < kAhead   ? kWidth * m.col_stride
                                                  : kWidth * m.col_stride + kAhead - m.rows;
        for (int c = 0; kWidth > 1 && c < cols; ++c) prefetch(corner + c * m.col_stride, ahead);
        const int rows = lanes_left<T>(m.rows - i);
        Vec<T> square[kWidth];
        load_square<T>(corner, m.col_stride, rows, cols, square);
        SB_UNROLL
        for (int r = 0; r < kWidth; ++r) {
          if (r < rows) store(to + places[i + r] + j, square[r]);
        }
      }
    }
  });
}

// Some rows of a product. Rows past its end repeat the last one, so that few sizes of tile are needed.
template <class T, int kRows>
struct IndexedStrip {
  const IndexedProduct<T>& product;
  int64_t first;

  [[nodiscard]] SB_INLINE const IndexedRow& row(int i) const {
    return product.rows[first + i < product.row_count ? first + i : product.row_count - 1];
  }
  [[nodiscard]] SB_INLINE T* chain(int r, int i) const {
    return product.chains + r * product.plane_stride + row(i).c;
  }

  // Adds the bias to result(i) for each row, and stores those vectors from `col` on.
  template <class Result>
  SB_INLINE void write(int64_t col, Result result) const {
    T* const c = product.c + col;
    const Vec<T> bias = product.bias ? load(product.bias + col) : Vec<T>{};  // no result is -0
    const auto put = [&](auto at) SB_LAMBDA {
      SB_UNROLL
      for (int i = 0; i < kRows; ++i) at.put(c + row(i).c, result(i) + bias);
    };
    const int64_t left = product.cols - col;
    left >= kLanes<T> ? put(WholeVector{}) : put(PartialVector{static_cast<int>(left)});
  }
};

// As multiply_tile: the registers hold one chain of every output at a time.
template <class T, int kRows, int kVectors>
void multiply_indexed_tile(const IndexedProduct<T>& product, int64_t first) {
  constexpr int64_t kWidth = kLanes<T>;
  const IndexedStrip<T, kRows> strip{product, first};
  const auto each = [](auto body) SB_LAMBDA { for_each_register<kRows, kVectors>(body); };
  const int64_t width = product.width;
  const T* a[kRows];
  SB_UNROLL
  for (int i = 0; i < kRows; ++i) a[i] = product.a + strip.row(i).a;

  Vec<T> acc[kRows][kVectors], even[kRows][kVectors], odd[kRows][kVectors];
#pragma GCC unroll 1
  for (int pass = 0; pass < kChains; ++pass) {
    const int chain = pass / 2 + pass % 2 * 2;
    if (product.resume) {
      each([&](int i, int v) SB_LAMBDA { acc[i][v] = load(strip.chain(chain, i) + v * kWidth); });
    } else {
      each([&](int i, int v) SB_LAMBDA { acc[i][v] = Vec<T>{}; });
    }

    const IndexedChain<T> terms = product.terms[chain];
    const T* b = terms.b;
#pragma GCC unroll 2
    for (int64_t t = 0; t < terms.count; ++t, b += width) {
      Vec<T> right[kVectors];
      SB_UNROLL
      for (int v = 0; v < kVectors; ++v) right[v] = load(b + v * kWidth);
      each([&](int i, int v)
               SB_LAMBDA { acc[i][v] = fma(splat(a[i][terms.offsets[t]]), right[v], acc[i][v]); });
    }

    if (!product.finish) {
      each([&](int i, int v) SB_LAMBDA { store(strip.chain(chain, i) + v * kWidth, acc[i][v]); });
    } else if (pass == 0) {
      each([&](int i, int v) SB_LAMBDA { even[i][v] = acc[i][v]; });
    } else if (pass == 1) {
      each([&](int i, int v) SB_LAMBDA { even[i][v] += acc[i][v]; });
    } else if (pass == 2) {
      each([&](int i, int v) SB_LAMBDA { odd[i][v] = acc[i][v]; });
    }
  }
  if (!product.finish) return;
  SB_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    strip.write(v * kWidth, [&](int i) SB_LAMBDA { return finish_fold(even[i][v], odd[i][v], acc[i][v]); });
  }
}

// At most one panel of columns.
template <class T>
void multiply_indexed(const IndexedProduct<T>& product) {
  with_constant<kTileVectors>((product.cols + kLanes<T> - 1) / kLanes<T>, [&](auto vectors) SB_LAMBDA {
    constexpr int kVectors = decltype(vectors)::value;
    constexpr int kRows = kAccumulators / kVectors < kTileRows ? kAccumulators / kVectors : kTileRows;
    int64_t row = 0;
    for (; row + kRows / 2 < product.row_count; row += kRows) {
      multiply_indexed_tile<T, kRows, kVectors>(product, row);
    }
    if (row < product.row_count) multiply_indexed_tile<T, kRows / 2, kVectors>(product, row);
  });
}

// Every fma has a load of its own here, so all four chains advance together, over neighbours in the cache.
template <class T, int kRows>
void multiply_lanewise_strip(const IndexedProduct<T>& product, int64_t first) {
  const IndexedStrip<T, kRows> strip{product, first};
  const auto each = [](auto body) SB_LAMBDA { for_each_register<kChains, kRows>(body); };
  int64_t shortest = product.terms[0].count;
  for (const auto& chain : product.terms) shortest = chain.count < shortest ? chain.count : shortest;

  for (int64_t col = 0; col < product.cols; col += kLanes<T>) {
    const T* a[kRows];
    SB_UNROLL
    for (int i = 0; i < kRows; ++i) a[i] = product.a + strip.row(i).a + col;
    Vec<T> acc[kChains][kRows];
    if (product.resume) {
      each([&](int r, int i) SB_LAMBDA { acc[r][i] = load(strip.chain(r, i) + col); });
    } else {
      each([&](int r, int i) SB_LAMBDA { acc[r][i] = Vec<T>{}; });
    }
    const auto add = [&](int r, int64_t t) SB_LAMBDA {
      const int64_t offset = product.terms[r].offsets[t];
      const Vec<T> right = load(product.terms[r].b + t * product.width + col);
      SB_UNROLL
      for (int i = 0; i < kRows; ++i) acc[r][i] = fma(load(a[i] + offset), right, acc[r][i]);
    };
    for (int64_t t = 0; t < shortest; ++t) {
      SB_UNROLL
      for (int r = 0; r < kChains; ++r) add(r, t);
    }
    SB_UNROLL
    for (int r = 0; r < kChains; ++r) {
      for (int64_t t = shortest; t < product.terms[r].count; ++t) add(r, t);
    }
    if (product.finish) {
      strip.write(col,
                  [&](int i) SB_LAMBDA { return fold_chains(acc[0][i], acc[1][i], acc[2][i], acc[3][i]); });
    } else {
      each([&](int r, int i) SB_LAMBDA { store(strip.chain(r, i) + col, acc[r][i]); });
    }
  }
}

// Each column has a left operand of its own: a[row.a + offset + j], which extends to whole vectors.
template <class T>
void multiply_lanewise(const IndexedProduct<T>& product) {
  constexpr int kRows = kAccumulators / kChains;
  int64_t row = 0;
  for (; row + kRows / 2 < product.row_count; row += kRows) multiply_lanewise_strip<T, kRows>(product, row);
  if (row < product.row_count) multiply_lanewise_strip<T, kRows / 2>(product, row);
}

}  // namespace sb::SB_ISA
