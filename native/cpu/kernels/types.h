// Plain data shared by the kernels and their drivers.
#pragma once

#include <cstdint>

#include "base/types.h"

namespace sb {

// The unfinished chains of a block of outputs: one plane for each chain, with rows of whole vectors.
template <class T>
struct Partial {
  T* data = nullptr;
  int64_t row_stride = 0, plane_stride = 0;
};

// A product whose left operand is found through tables. Output j of a row is c[row.c + j], and term t of a
// chain adds a[row.a + chain.offsets[t]] chain.b[t * width + j]. b, the bias and the chains are whole
// vectors.
struct IndexedRow {
  int64_t a, c;
};
template <class T>
struct IndexedChain {
  const int64_t* offsets;
  const T* b;
  int64_t count;
};
template <class T>
struct IndexedProduct {
  const T* a;
  T* c;
  const IndexedRow* rows;
  int64_t row_count, cols, width;
  IndexedChain<T> terms[kChains] = {};
  const T* bias = nullptr;
  T* chains = nullptr;  // unfinished: one plane for each chain, laid out as c is
  int64_t plane_stride = 0;
  bool resume = false;  // the chains go on from `chains`, not from +0
  bool finish = true;   // they are folded into c, not left in `chains`
};

// One line of a depthwise convolution, for one vector of channels. Term t of output i multiplies the vectors
// at x + offsets[t] + i * stride * lanes and at weights + t * lanes. The stride is 1 or 2.
constexpr int kSlideOutputs = 8;  // x is read for fewer than this many outputs past the last
template <class T>
struct SlidingLine {
  const T* x;
  const int64_t* offsets;
  const T *weights, *bias;
  T* y;
  int64_t terms, stride, outputs, y_step;
};

// The same for a window of 3 x 3, on whole vectors of channels, which are last. Output i and tap t meet at
// pixel first + i * stride + t of a line. A null line, and pixels outside [0, pixels), read `zeros`.
constexpr int kSquare = 3;
template <class T>
struct SquareLine {
  const T* lines[kSquare] = {};
  const T *zeros, *weights, *bias;
  T* y = nullptr;
  int64_t stride, first, pixels, outputs, channels, x_step, y_step;
};

// The steps of a formula that have a kernel, besides the functions.
enum class Condition : uint8_t { less, less_equal, equal, where };

// Where a window's value is, and the index that a maximum reports for it.
struct WindowTap {
  int64_t offset, place;
};

// The blocks of a long product that advance together, and the terms that each takes in one step.
constexpr int kDotBlocks = 4, kDotStep = 16;

// Term k of row i is at data[i * row_stride + k % kChains * chain_stride + k / kChains * step].
template <class T>
struct LeftOperand {
  const T* data;
  int64_t row_stride, chain_stride = 1, step = kChains;
};

// One cache block of a product, which starts at a multiple of kChains terms. b is as Kernels::pack leaves it.
template <class T>
struct ProductBlock {
  LeftOperand<T> a;
  const T* b;
  T* c;
  int64_t rows, cols, depth;
  int64_t width, c_stride;
  Partial<T> partial = {};
  bool resume = false;  // the chains go on from `partial`, not from +0
  bool finish = true;   // they are folded into c, not left in `partial`
  const T* row_bias = nullptr;
  const T* col_bias = nullptr;
};

}  // namespace sb
