// The leaf loop of a product with sparse rows, under the rules of table.h.
#pragma once

#include <cstdint>

namespace sb {

constexpr int64_t kSparseStrip = 256;  // most columns of one call

template <class T>
struct SparseTerm {
  int64_t place;
  T value;
};

// y = the terms times their rows of b, for n columns. The places ascend, within one block of terms.
template <class T>
using SparseProduct = void (*)(const SparseTerm<T>* terms, int64_t count, const T* b, int64_t b_stride, T* y,
                               int64_t n);

struct SparseKernels {
  SparseProduct<float> f32;
  SparseProduct<double> f64;
};

}  // namespace sb
