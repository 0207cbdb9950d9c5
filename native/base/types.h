// The dtypes, the numbers of the contract, and the plain data that every device shares.
#pragma once

#include <cstdint>

#include "math/functions.h"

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

constexpr int64_t size_of(DType dtype) {
  switch (dtype) {
    case DType::boolean:
    case DType::int8:
    case DType::uint8: return 1;
    case DType::float16:
    case DType::bfloat16:
    case DType::int16:
    case DType::uint16: return 2;
    case DType::float32:
    case DType::int32:
    case DType::uint32: return 4;
    default: return 8;
  }
}

constexpr bool is_float(DType dtype) { return dtype <= DType::bfloat16; }

enum class Device : uint8_t { cpu, cuda, count };

// The numbers of the contract: the terms in one block of a product or a sum, the interleaved chains of a
// product, and the lanes of a sum.
constexpr int64_t kBlockTerms = 65536;
constexpr int kChains = 4;
constexpr int kSumLanes = 16;

// What a sum adds for each x: x itself, or (x - centre)^2.
enum class Term : uint8_t { value, squared_deviation };

// `safe` gives +0 for a row of -inf, where `plain` gives NaN.
enum class Softmax : uint8_t { plain, safe, log };

// A blending GRU is Keras's: its update gate comes first, and h = z h + (1 - z) n. It has no backward pass.
enum class Cell : uint8_t { lstm, gru, blending_gru };

constexpr int64_t gate_width(Cell cell, int64_t hidden) { return (cell == Cell::lstm ? 4 : 3) * hidden; }

// Of what a step saves for the backward pass. Each saved row starts with the h that entered the step.
constexpr int64_t saved_width(Cell cell, int64_t hidden) { return (cell == Cell::lstm ? 7 : 5) * hidden; }

// The positions along one axis that one output of a pool reads: start, start + step, ..., all inside the
// input.
struct Window {
  int64_t start, count, step;
  int64_t divisor;  // this axis's factor of what an average divides by
};

template <class T>
struct RowStatistics {
  T centre;  // the maximum of a softmax, the mean of a layer norm
  T scale;   // the denominator of a softmax, the reciprocal deviation of a norm
};

// Strides count elements, here and everywhere in the core.
struct Matrix {
  void* data;
  DType dtype;
  int64_t rows, cols, row_stride, col_stride;
};

struct AdamRates {
  double beta1, beta2;
  double decay;  // multiplies the parameter
  double bias;   // divides the root of the mean square
  double eps;
  double rate;  // multiplies the mean
};

}  // namespace sb
