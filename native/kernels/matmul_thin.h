// Products of a few rows, with the chains of matmul.h. Each value of b is used only a few times, so b is read
// once, where it lies: packing it would cost more than the product.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kernels/convert.h"
#include "kernels/matmul.h"
#include "kernels/types.h"
#include "simd/simd.h"

namespace sb::SB_ISA {

constexpr int kThinRows = 8;

template <class V>
SB_INLINE V fold_chains(V first, V second, V third, V fourth) {
  return first + third + (second + fourth) + Element<V>(0);
}

// One vector of contiguous columns, transposed in registers.
template <class T, class S, int kRows>
void multiply_by_columns(const T* a, int64_t a_stride, const S* b, int64_t b_stride, int64_t depth, T* c,
                         int64_t c_stride) {
  constexpr int64_t kWidth = kLanes<T>;
  // Two bfloat16 values travel through the transpose as one float32.
  constexpr bool kPairs = std::is_same_v<S, BFloat16> && std::is_same_v<T, float>;
  constexpr int kSquare = kPairs ? 2 * kWidth : kWidth, kStep = kSquare < kChains ? kChains : kSquare;
  Vec<T> acc[kChains][kRows] = {};
  int64_t k = 0;
  const auto advance = [&](int j, Vec<T> right) SB_LAMBDA {
    SB_UNROLL
    for (int i = 0; i < kRows; ++i) {
      acc[j % kChains][i] = fma(splat(a[i * a_stride + k + j]), right, acc[j % kChains][i]);
    }
  };

  for (; k + kStep <= depth; k += kStep) {
    SB_UNROLL
    for (int start = 0; start < kStep; start += kSquare) {
      Vec<T> square[kWidth];
      const S* column = b + k + start;
      SB_UNROLL
      for (int j = 0; j < kWidth; ++j) {
        if constexpr (kPairs) {
          __builtin_memcpy(&square[j], column + j * b_stride, sizeof square[j]);
        } else {
          square[j] = load_as<T>(column + j * b_stride);
        }
      }
      if constexpr (kWidth > 1) {  // the next columns, in memory order if they are dense
        SB_UNROLL
        for (int j = 0; j < kWidth; ++j) prefetch(b, kWidth * (b_stride + k + start) + j * kSquare);
      }
      transpose(square);
      SB_UNROLL
      for (int j = 0; j < kWidth; ++j) {
        if constexpr (kPairs) {
          advance(start + 2 * j, from_bits<F32>(to_bits(square[j]) << 16));
          advance(start + 2 * j + 1, from_bits<F32>(to_bits(square[j]) & 0xffff0000U));
        } else {
          advance(start + j, square[j]);
        }
      }
    }
  }
  for (; k < depth; k += kChains) {
    SB_UNROLL
    for (int j = 0; j < kChains; ++j) {
      if (k + j < depth) advance(j, load_as<T>(b + k + j, b_stride, kWidth));
    }
  }

  SB_UNROLL
  for (int i = 0; i < kRows; ++i)
    store(c + i * c_stride, fold_chains(acc[0][i], acc[1][i], acc[2][i], acc[3][i]));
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

// b has contiguous rows or columns, and a whole number of vectors of columns. It is stored as T, or as a half
// type if T is float.
template <class T>
void multiply_thin(const T* a, int64_t a_stride, int64_t rows, const Matrix& b, T* c, int64_t c_stride) {
  with_float_storage(b.dtype, [&]<class S>(S*) {
    if constexpr (std::is_same_v<S, T> || (kIsHalf<S> && std::is_same_v<T, float>)) {
      const S* values = static_cast<const S*>(b.data);
      with_constant<kThinRows>(rows, [&](auto n) {
        constexpr int kRows = decltype(n)::value;
        if (b.row_stride != 1) return multiply_by_rows<T, S, kRows>(a, a_stride, values, b, c, c_stride);
        for (int64_t j = 0; j < b.cols; j += kLanes<T>) {
          multiply_by_columns<T, S, kRows>(a, a_stride, values + j * b.col_stride, b.col_stride, b.rows,
                                           c + j, c_stride);
        }
      });
    }
  });
}

}  // namespace sb::SB_ISA
