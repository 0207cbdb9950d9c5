// Register tiles for products. Each output is one chain, acc = fma(a[k], b[k], acc) with k ascending; a
// vector holds neighbouring outputs, never parts of one chain, so no tile shape can change a bit.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kernels/convert.h"
#include "kernels/types.h"
#include "simd/simd.h"

namespace sb::SB_ISA {

// Three quarters of the registers accumulate. More than 8 rows would run out of address registers.
constexpr int kTileVectors = kRegisters / 8;
constexpr int kTileRows = 8;
constexpr int kAccumulators = kRegisters * 3 / 4;
constexpr int kThinRows = kRegisters / 4;
constexpr int kCacheLine = 64;

// The tile of `block` at (row, col), `cols` wide, with b at its first column.
template <class T, int kRows, int kVectors>
void multiply_tile(const ProductBlock<T>& block, const T* b, int64_t row, int64_t col, int64_t cols) {
  constexpr int64_t kWidth = kLanes<T>;
  const int64_t a_stride = block.a_stride, b_stride = block.b_stride, c_stride = block.c_stride;
  const int64_t depth = block.depth;
  const T* a = block.a + row * a_stride;
  T* c = block.c + row * c_stride + col;
  const int last = static_cast<int>(cols - (kVectors - 1) * kWidth);
  const auto get = [last](const T* from, int v) SB_LAMBDA {
    return v + 1 < kVectors || last == kWidth ? load(from + v * kWidth) : load_first(from + v * kWidth, last);
  };

  Vec<T> acc[kRows][kVectors];
  SB_UNROLL
  for (int i = 0; i < kRows; ++i) {
    SB_UNROLL
    for (int v = 0; v < kVectors; ++v) acc[i][v] = block.resume ? get(c + i * c_stride, v) : Vec<T>{};
  }

#pragma GCC unroll 2
  for (int64_t k = 0; k < depth; ++k, b += b_stride) {
    Vec<T> right[kVectors];
    SB_UNROLL
    for (int v = 0; v < kVectors; ++v) right[v] = load(b + v * kWidth);
    SB_UNROLL
    for (int i = 0; i < kRows; ++i) {
      const Vec<T> left = splat(a[i * a_stride + k]);
      SB_UNROLL
      for (int v = 0; v < kVectors; ++v) acc[i][v] = fma(left, right[v], acc[i][v]);
    }
  }

  // Adding +0 in the middle of a chain can only change the sign of a zero, which the last + 0 removes.
  const T* col_bias = block.col_bias;
  const T* row_bias = block.row_bias;
  SB_UNROLL
  for (int i = 0; i < kRows; ++i) {
    SB_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      Vec<T> value = acc[i][v] + T(0);
      if (col_bias) value += get(col_bias + col, v);
      if (row_bias) value += row_bias[row + i];
      if (v + 1 < kVectors || last == kWidth) {
        store(c + i * c_stride + v * kWidth, value);
      } else {
        store_first(c + i * c_stride + v * kWidth, value, last);
      }
    }
  }
}

// Calls body with n, 1 <= n <= kMost, as a compile-time constant.
template <int kMost, class Body>
SB_INLINE void with_constant(int64_t n, Body body) {
  if constexpr (kMost > 1) {
    if (n < kMost) return with_constant<kMost - 1>(n, body);
  }
  body(std::integral_constant<int, kMost>{});
}

template <class T>
void multiply(const ProductBlock<T>& block) {
  const int64_t widest = ((block.cols < block.width ? block.cols : block.width) + kLanes<T> - 1) / kLanes<T>;
  const int64_t most_rows = kAccumulators / widest < kTileRows ? kAccumulators / widest : kTileRows;
  for (int64_t row = 0; row < block.rows;) {
    // The last two strips share their rows evenly: a strip of one or two rows would wait on fma latency.
    const int64_t left = block.rows - row;
    const int64_t rows = left <= most_rows ? left : left < 2 * most_rows ? (left + 1) / 2 : most_rows;
    const T* b = block.b;
    for (int64_t col = 0; col < block.cols; col += block.width, b += block.panel_stride) {
      const int64_t cols = block.cols - col < block.width ? block.cols - col : block.width;
      with_constant<kTileVectors>((cols + kLanes<T> - 1) / kLanes<T>, [&](auto vectors) SB_LAMBDA {
        constexpr int kVectors = decltype(vectors)::value;
        constexpr int kMost = kAccumulators / kVectors < kTileRows ? kAccumulators / kVectors : kTileRows;
        with_constant<kMost>(rows, [&](auto n) SB_LAMBDA {
          multiply_tile<T, decltype(n)::value, kVectors>(block, b, row, col, cols);
        });
      });
    }
    row += rows;
  }
}

// A few rows times kGroups vectors of contiguous columns. The columns are read once and transposed in
// registers, since packing them would cost more than the product.
template <class T, class S, int kRows, int kGroups>
void multiply_thin_tile(const T* a, int64_t a_stride, const S* b, int64_t b_stride, int64_t depth, T* c,
                        int64_t c_stride) {
  constexpr int64_t kWidth = kLanes<T>;
  // Two bfloat16 values travel through the transpose as one float32.
  constexpr bool kPairs = std::is_same_v<S, BFloat16> && std::is_same_v<T, float>;
  constexpr int64_t kStep = kPairs ? 2 * kWidth : kWidth;
  Vec<T> acc[kGroups][kRows] = {};
  const auto advance = [&](int g, int64_t k, Vec<T> right) SB_LAMBDA {
    SB_UNROLL
    for (int i = 0; i < kRows; ++i) acc[g][i] = fma(splat(a[i * a_stride + k]), right, acc[g][i]);
  };

  int64_t k = 0;
  for (; k + kStep <= depth; k += kStep) {
    SB_UNROLL
    for (int g = 0; g < kGroups; ++g) {
      Vec<T> square[kWidth];
      const S* column = b + g * kWidth * b_stride + k;
      SB_UNROLL
      for (int j = 0; j < kWidth; ++j, column += b_stride) {
        if constexpr (kPairs) {
          __builtin_memcpy(&square[j], column, sizeof square[j]);
        } else {
          square[j] = load_as<T>(column);
        }
      }
      transpose(square);
      SB_UNROLL
      for (int j = 0; j < kWidth; ++j) {
        if constexpr (kPairs) {
          advance(g, k + 2 * int64_t{j}, from_bits<F32>(to_bits(square[j]) << 16));
          advance(g, k + 2 * int64_t{j} + 1, from_bits<F32>(to_bits(square[j]) & 0xffff0000U));
        } else {
          advance(g, k + j, square[j]);
        }
      }
    }
  }
  for (; k < depth; ++k) {
    SB_UNROLL
    for (int g = 0; g < kGroups; ++g)
      advance(g, k, load_as<T>(b + g * kWidth * b_stride + k, b_stride, kWidth));
  }

  SB_UNROLL
  for (int g = 0; g < kGroups; ++g) {
    SB_UNROLL
    for (int i = 0; i < kRows; ++i) store(c + i * c_stride + g * kWidth, acc[g][i] + T(0));
  }
}

// b has contiguous columns, a whole number of vectors of them, and is stored as T or (for float) a half type.
template <class T>
void multiply_thin(const T* a, int64_t a_stride, int64_t rows, const Matrix& b, T* c, int64_t c_stride) {
  with_float_storage(b.dtype, [&]<class S>(S*) {
    if constexpr (std::is_same_v<S, T> || (kIsHalf<S> && std::is_same_v<T, float>)) {
      const S* columns = static_cast<const S*>(b.data);
      with_constant<kThinRows>(rows, [&](auto n) {
        constexpr int kRows = decltype(n)::value;
        for (int64_t j = 0; j < b.cols; j += kLanes<T>) {
          multiply_thin_tile<T, S, kRows, 1>(a, a_stride, columns + j * b.col_stride, b.col_stride, b.rows,
                                             c + j, c_stride);
        }
      });
    }
  });
}

}  // namespace sb::SB_ISA
