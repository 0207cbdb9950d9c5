// Register tiles for products. Term k of an output goes to chain k mod 4, acc = fma(a[k], b[k], acc) with k
// ascending, and the result is ((chain 0 + chain 2) + (chain 1 + chain 3)) + 0. A vector holds neighbouring
// outputs, never parts of one, so no tile shape can change a bit.
#pragma once

#include <cstdint>

#include "cpu/kernels/convert.h"
#include "cpu/kernels/elementwise.h"
#include "cpu/kernels/registers.h"
#include "cpu/kernels/types.h"
#include "math/chains.h"
#include "simd/simd.h"

namespace sb::SB_ISA {

// More than 8 rows would run out of address registers.
constexpr int kTileVectors = kRegisters / 8;
constexpr int kTileRows = 8;
constexpr int64_t kTermsAhead = 32;  // a pass skips rows of b, which the hardware is slow to foresee

// Adds the bias to each product(i, v), and stores it.
template <class T, int kRows, int kVectors, class Product>
SB_INLINE void write_tile(const ProductBlock<T>& block, int64_t row, int64_t col, int64_t cols,
                          Product product) {
  constexpr int64_t kWidth = kLanes<T>;
  const int last = static_cast<int>(cols - (kVectors - 1) * kWidth);
  const T* col_bias = block.col_bias;
  const T* row_bias = block.row_bias;
  const int64_t c_stride = block.c_stride;
  T* c = block.c + row * c_stride + col;
  const auto write = [&](auto last_vector) SB_LAMBDA {
    for_each_register<kRows, kVectors>([&](int i, int v) SB_LAMBDA {
      const auto finish = [&](auto at) SB_LAMBDA {
        Vec<T> value = product(i, v);
        if (col_bias) value += at.get(col_bias + col + v * kWidth);
        if (row_bias) value += row_bias[row + i];
        at.put(c + i * c_stride + v * kWidth, value);
      };
      v + 1 < kVectors ? finish(WholeVector{}) : finish(last_vector);
    });
  };
  last == kWidth ? write(WholeVector{}) : write(PartialVector{last});
}

// The tile of `block` at (row, col), `cols` wide, with b at its first column. The registers hold one chain of
// every output at a time, in the order in which the chains fold.
template <class T, int kRows, int kVectors>
void multiply_tile(const ProductBlock<T>& block, const T* b, int64_t row, int64_t col, int64_t cols) {
  constexpr int64_t kWidth = kLanes<T>;
  const int64_t a_stride = block.a.row_stride, a_step = block.a.step, width = block.width,
                depth = block.depth;
  const T* a = block.a.data + row * a_stride;
  const auto each = [](auto body) SB_LAMBDA { for_each_register<kRows, kVectors>(body); };

  Vec<T> acc[kRows][kVectors], even[kRows][kVectors], odd[kRows][kVectors];
#pragma GCC unroll 1
  for (int pass = 0; pass < kChains; ++pass) {
    const int chain = pass / 2 + pass % 2 * 2;
    const auto partial = [&](int i, int v) SB_LAMBDA {
      const Partial<T>& p = block.partial;
      return p.data + chain * p.plane_stride + (row + i) * p.row_stride + col + v * kWidth;
    };
    if (block.resume) {
      each([&](int i, int v) SB_LAMBDA { acc[i][v] = load(partial(i, v)); });
    } else {
      each([&](int i, int v) SB_LAMBDA { acc[i][v] = Vec<T>{}; });
    }

    const T* left = a + chain * block.a.chain_stride;
    const T* right_row = b + chain * width;
#pragma GCC unroll 4
    for (int64_t terms = (depth - chain + kChains - 1) / kChains; terms > 0; --terms) {
      Vec<T> right[kVectors];
      SB_UNROLL
      for (int v = 0; v < kVectors; ++v) right[v] = load(right_row + v * kWidth);
      if constexpr (kWidth > 1) prefetch(right_row, kTermsAhead * kVectors * kWidth);
      each([&](int i, int v) SB_LAMBDA { acc[i][v] = fma(splat(left[i * a_stride]), right[v], acc[i][v]); });
      left += a_step;
      right_row += kChains * width;
    }

    if (!block.finish) {
      each([&](int i, int v) SB_LAMBDA { store(partial(i, v), acc[i][v]); });
    } else if (pass == 0) {
      each([&](int i, int v) SB_LAMBDA { even[i][v] = acc[i][v]; });
    } else if (pass == 1) {
      each([&](int i, int v) SB_LAMBDA { even[i][v] += acc[i][v]; });
    } else if (pass == 2) {
      each([&](int i, int v) SB_LAMBDA { odd[i][v] = acc[i][v]; });
    }
  }
  if (!block.finish) return;

  write_tile<T, kRows, kVectors>(block, row, col, cols, [&](int i, int v) SB_LAMBDA {
    return finish_fold(even[i][v], odd[i][v], acc[i][v]);
  });
}

// A lone row has all its chains in registers at once: one at a time would wait on fma latency.
template <class T, int kVectors>
SB_INLINE void multiply_row(const ProductBlock<T>& block, const T* b, int64_t col, int64_t cols) {
  const T* left = block.a.data;
  Vec<T> acc[kChains][kVectors] = {};
  const auto add = [&](int chain, int v) SB_LAMBDA {
    const Vec<T> right = load(b + chain * block.width + v * kLanes<T>);
    acc[chain][v] = fma(splat(left[chain * block.a.chain_stride]), right, acc[chain][v]);
  };
  int64_t terms = block.depth;
  for (; terms >= kChains; terms -= kChains, left += block.a.step, b += kChains * block.width) {
    for_each_register<kChains, kVectors>(add);
  }
  for_each_register<kChains - 1, kVectors>([&](int chain, int v) SB_LAMBDA {
    if (chain < terms) add(chain, v);
  });
  write_tile<T, 1, kVectors>(block, 0, col, cols, [&](int, int v) SB_LAMBDA {
    return fold_chains(acc[0][v], acc[1][v], acc[2][v], acc[3][v]);
  });
}

// Copies n terms so that those of each chain are neighbours, with the chains `stride` apart.
template <class T>
void separate_chains(const T* __restrict from, T* __restrict to, int64_t stride, int64_t n) {
  const int64_t whole = n / kChains;
#pragma GCC ivdep
  for (int64_t i = 0; i < whole; ++i) {
    SB_UNROLL
    for (int r = 0; r < kChains; ++r) to[r * stride + i] = from[i * kChains + r];
  }
  for (int r = 0; r < n % kChains; ++r) to[r * stride + whole] = from[whole * kChains + r];
}

// Calls body(b, col, cols, vectors) for each panel of b, with `vectors` as a compile-time constant.
template <class T, class Body>
SB_INLINE void for_each_panel(const ProductBlock<T>& block, Body body) {
  const T* b = block.b;
  for (int64_t col = 0; col < block.cols; col += block.width, b += block.width * block.depth) {
    const int64_t cols = block.cols - col < block.width ? block.cols - col : block.width;
    with_constant<kTileVectors>((cols + kLanes<T> - 1) / kLanes<T>,
                                [&](auto vectors) SB_LAMBDA { body(b, col, cols, vectors); });
  }
}

template <class T>
void multiply(const ProductBlock<T>& block) {
  if (block.rows == 1 && block.finish && !block.resume) {
    return for_each_panel(block, [&](const T* b, int64_t col, int64_t cols, auto vectors) SB_LAMBDA {
      multiply_row<T, decltype(vectors)::value>(block, b, col, cols);
    });
  }
  const int64_t widest = ((block.cols < block.width ? block.cols : block.width) + kLanes<T> - 1) / kLanes<T>;
  const int64_t most_rows = kAccumulators / widest < kTileRows ? kAccumulators / widest : kTileRows;
  for (int64_t row = 0; row < block.rows;) {
    // The last two strips share their rows evenly: a strip of one or two rows would wait on fma latency.
    const int64_t left = block.rows - row;
    const int64_t rows = left <= most_rows ? left : left < 2 * most_rows ? (left + 1) / 2 : most_rows;
    for_each_panel(block, [&](const T* b, int64_t col, int64_t cols, auto vectors) SB_LAMBDA {
      constexpr int kVectors = decltype(vectors)::value;
      constexpr int kMost = kAccumulators / kVectors < kTileRows ? kAccumulators / kVectors : kTileRows;
      with_constant<kMost>(rows, [&](auto n) SB_LAMBDA {
        multiply_tile<T, decltype(n)::value, kVectors>(block, b, row, col, cols);
      });
    });
    row += rows;
  }
}

}  // namespace sb::SB_ISA
