// Plain data shared by the kernels and their drivers.
#pragma once

#include <cstdint>

#include "kernels/functions.h"

namespace sb {

// clang-format off
#define SB_DTYPES(X) \
  X(float32) X(float64) X(float16) X(bfloat16) X(boolean) \
  X(int8) X(int16) X(int32) X(int64) X(uint8) X(uint16) X(uint32) X(uint64)
// clang-format on

#define SB_ENUMERATOR(name) name,
enum class DType : uint8_t { SB_DTYPES(SB_ENUMERATOR) count };
enum class Unary : uint8_t { SB_UNARY(SB_ENUMERATOR) count };
enum class Binary : uint8_t { SB_BINARY(SB_ENUMERATOR) count };
#undef SB_ENUMERATOR

// The numbers of the contract: the terms in one block of a product or a sum, the interleaved chains of a
// product, and the lanes of a sum.
constexpr int64_t kBlockTerms = 65536;
constexpr int kChains = 4;
constexpr int kSumLanes = 16;

// What a sum adds for each x: x itself, or (x - centre)^2.
enum class Term : uint8_t { value, squared_deviation };

// `safe` gives +0 for a row of -inf, where `plain` gives NaN.
enum class Softmax : uint8_t { plain, safe, log };

enum class Cell : uint8_t { lstm, gru };

// Strides count elements, here and everywhere in the core.
struct Matrix {
  void* data;
  DType dtype;
  int64_t rows, cols, row_stride, col_stride;
};

// The unfinished chains of a block of outputs: one plane for each chain, with rows of whole vectors.
template <class T>
struct Partial {
  T* data = nullptr;
  int64_t row_stride = 0, plane_stride = 0;
};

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

template <class T>
struct RowStatistics {
  T centre;  // the maximum of a softmax, the mean of a layer norm
  T scale;   // the denominator of a softmax, the reciprocal deviation of a norm
};

struct AdamRates {
  double beta1, beta2;
  double decay;  // multiplies the parameter
  double bias;   // divides the root of the mean square
  double eps;
  double rate;  // multiplies the mean
};

}  // namespace sb
