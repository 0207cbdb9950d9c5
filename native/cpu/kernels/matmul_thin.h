// Products of a few rows, with the chains of matmul.h. Each value of b is used only a few times, so b is read
// once, where it lies: packing it would cost more than the product.
#pragma once

#include <cstdint>
#include <type_traits>

#include "cpu/kernels/convert.h"
#include "cpu/kernels/matmul.h"
#include "cpu/kernels/types.h"
#include "math/chains.h"
#include "simd/simd.h"

namespace sb::SB_ISA {

constexpr int kThinRows = 8;

// Contiguous columns. Here the four chains of an output lie side by side in a vector, as its terms do in
// memory, so only quads of values change places. A narrow vector holds a part of one quad.
template <class T, int kRows>
struct ColumnTile {
  static constexpr int kWidth = kLanes<T>;
  static constexpr int kQuads = kWidth > kChains ? kWidth / kChains : 1;  // in a vector
  static constexpr int kParts = kWidth < kChains ? kChains / kWidth : 1;  // of a quad
  static constexpr int kStep = kQuads * kChains;

  // More columns hide the latency of fma, but more than 8 streams would fight over one cache set.
  static constexpr bool fits(int groups) {
    return groups * (kRows * kParts + kQuads) <= kRegisters - 2 &&
           groups * kQuads <= (kWidth < 8 ? kWidth : 8);
  }
  static constexpr int kGroups = fits(4) ? 4 : fits(2) ? 2 : 1, kCols = kGroups * kQuads;

  Vec<T> acc[kGroups][kRows][kParts] = {};

  // Adds kStep terms. right(column, term) loads a vector of them.
  template <class Load>
  SB_INLINE void advance(const T* a, int64_t a_stride, Load right) {
    SB_UNROLL
    for (int part = 0; part < kParts; ++part) {
      Vec<T> square[kGroups][kQuads];
      for_each_register<kGroups, kQuads>(
          [&](int g, int j) SB_LAMBDA { square[g][j] = right(g * kQuads + j, part * kWidth); });
      SB_UNROLL
      for (int g = 0; g < kGroups; ++g) {
        if constexpr (kQuads > 1) transpose_quads(square[g]);
      }
      for_each_register<kQuads, kRows>([&](int q, int i) SB_LAMBDA {
        const T* terms = a + i * a_stride + (q * kChains + part * kWidth);
        Vec<T> left;
        if constexpr (kQuads > 1) {
          left = splat_quad(terms);
        } else {
          left = load(terms);
        }
        SB_UNROLL
        for (int g = 0; g < kGroups; ++g) acc[g][i][part] = fma(left, square[g][q], acc[g][i][part]);
      });
    }
  }

  SB_INLINE void finish(T* c, int64_t c_stride, int cols) const {
    SB_UNROLL
    for (int i = 0; i < kRows; ++i) {
      T chains[kCols][kChains];
      for_each_register<kGroups, kParts>([&](int g, int part) SB_LAMBDA {
        store(reinterpret_cast<T*>(chains) + (g * kStep + part * kWidth), acc[g][i][part]);
      });
      for (int j = 0; j < cols; ++j) {
        c[i * c_stride + j] = fold_chains(chains[j][0], chains[j][1], chains[j][2], chains[j][3]);
      }
    }
  }
};

template <class T, class S, int kRows>
void multiply_by_columns(const T* a, int64_t a_stride, const S* b, const Matrix& shape, T* c,
                         int64_t c_stride) {
  using Tile = ColumnTile<T, kRows>;
  constexpr int64_t kLine = 64 / sizeof(S), kAhead = 4 * kLine;
  const int64_t b_stride = shape.col_stride, whole = shape.rows / Tile::kStep * Tile::kStep;
  const int rest = static_cast<int>(shape.rows - whole);
  T last_terms[kRows][Tile::kStep] = {};  // trailing zeros change no chain
  for (int i = 0; i < kRows; ++i) __builtin_memcpy(last_terms[i], a + i * a_stride + whole, rest * sizeof(T));

  for (int64_t col = 0; col < shape.cols; col += Tile::kCols) {
    const S* columns = b + col * b_stride;
    const int cols = shape.cols - col < Tile::kCols ? static_cast<int>(shape.cols - col) : Tile::kCols;
    const S* column[Tile::kCols];
    for (int j = 0; j < Tile::kCols; ++j) column[j] = columns + (j < cols ? j : 0) * b_stride;
    Tile tile;

    for (int64_t k = 0; k < whole; k += Tile::kStep) {
      // Near the end of these columns, fetch the start of the next.
      const int64_t ahead = k + kAhead < whole ? kAhead : kAhead - whole + Tile::kCols * b_stride;
      if (k % kLine == 0) {
        SB_UNROLL
        for (const S* values : column) prefetch(values + k, ahead);
      }
      tile.advance(a + k, a_stride,
                   [&](int j, int term) SB_LAMBDA { return load_as<T>(column[j] + k + term); });
    }
    if (rest > 0) {
      tile.advance(last_terms[0], Tile::kStep, [&](int j, int term) SB_LAMBDA {
        return term < rest ? load_as<T>(column[j] + whole + term, 1, lanes_left<T>(rest - term)) : Vec<T>{};
      });
    }
    tile.finish(c + col, c_stride, cols);
  }
}

// Adds kTerms terms of one chain to every column. Each of those rows of b is read from end to end, as a
// stream.
template <class T, class S, int kRows, int kTerms>
SB_INLINE void add_rows(const T* a, int64_t a_stride, const S* b, int64_t b_stride, int64_t cols, T* chain) {
  Vec<T> left[kRows][kTerms];
  for_each_register<kRows, kTerms>(
      [&](int i, int t) SB_LAMBDA { left[i][t] = splat(a[i * a_stride + int64_t{t} * kChains]); });
  for (int64_t j = 0; j < cols; j += kLanes<T>, chain += int64_t{kRows} * kLanes<T>) {
    Vec<T> acc[kRows];
    SB_UNROLL
    for (int i = 0; i < kRows; ++i) acc[i] = load(chain + int64_t{i} * kLanes<T>);
    SB_UNROLL
    for (int t = 0; t < kTerms; ++t) {
      const Vec<T> right = load_as<T>(b + int64_t{t} * kChains * b_stride + j);
      SB_UNROLL
      for (int i = 0; i < kRows; ++i) acc[i] = fma(left[i][t], right, acc[i]);
    }
    SB_UNROLL
    for (int i = 0; i < kRows; ++i) store(chain + int64_t{i} * kLanes<T>, acc[i]);
  }
}

// Contiguous rows. The chains wait in the first-level cache.
template <class T, class S, int kRows>
void multiply_by_rows(const T* a, int64_t a_stride, const S* b, const Matrix& shape, T* c, int64_t c_stride) {
  constexpr int kTerms = kRows <= 2 ? 8 : 4;
  constexpr int64_t kPlane = 8192 / sizeof(T), kCols = kPlane / kRows / kLanes<T> * kLanes<T>;
  alignas(64) T chains[kChains][kPlane];
  const int64_t depth = shape.rows, b_stride = shape.row_stride;
  for (int64_t start = 0; start < shape.cols; start += kCols) {
    const int64_t cols = shape.cols - start < kCols ? shape.cols - start : kCols;
    for (auto& chain : chains) __builtin_memset(chain, 0, kRows * cols * sizeof(T));
    int64_t k = 0;
    for (; k + int64_t{kChains} * kTerms <= depth; k += int64_t{kChains} * kTerms) {
      for (int r = 0; r < kChains; ++r) {
        add_rows<T, S, kRows, kTerms>(a + k + r, a_stride, b + (k + r) * b_stride + start, b_stride, cols,
                                      chains[r]);
      }
    }
    for (; k < depth; ++k)
      add_rows<T, S, kRows, 1>(a + k, a_stride, b + k * b_stride + start, b_stride, cols,
                               chains[k % kChains]);
    for (int64_t j = 0; j < cols; j += kLanes<T>) {
      for (int64_t i = 0; i < kRows; ++i) {
        const auto chain = [&](int r) SB_LAMBDA { return load(chains[r] + j * kRows + i * kLanes<T>); };
        store(c + i * c_stride + start + j, fold_chains(chain(0), chain(1), chain(2), chain(3)));
      }
    }
  }
}

// b has contiguous columns, or contiguous rows of whole vectors. It is stored as T, or as a half
// type if T is float.
template <class T>
void multiply_thin(const T* a, int64_t a_stride, int64_t rows, const Matrix& b, T* c, int64_t c_stride) {
  with_float_storage(b.dtype, [&]<class S>(S*) {
    if constexpr (std::is_same_v<S, T> || (kIsHalf<S> && std::is_same_v<T, float>)) {
      const S* values = static_cast<const S*>(b.data);
      with_constant<kThinRows>(rows, [&](auto n) {
        constexpr int kRows = decltype(n)::value;
        if (b.row_stride != 1) return multiply_by_rows<T, S, kRows>(a, a_stride, values, b, c, c_stride);
        multiply_by_columns<T, S, kRows>(a, a_stride, values, b, c, c_stride);
      });
    }
  });
}

}  // namespace sb::SB_ISA
