// Compiled once for each instruction set.
#include "cpu/kernels/sparse.h"

#include "cpu/kernels/elementwise.h"
#include "math/chains.h"
#include "simd/simd.h"

namespace sb::SB_ISA {
namespace {

// A linear model has one column, for which whole vectors would only wait on memory.
template <class T>
T multiply_column(const SparseTerm<T>* terms, int64_t count, const T* b, int64_t b_stride) {
  T chains[4] = {};
  for (int64_t t = 0; t < count; ++t) {
    T& chain = chains[terms[t].place & 3];
    if constexpr (sizeof(T) == sizeof(float)) {
      chain = __builtin_fmaf(terms[t].value, b[terms[t].place * b_stride], chain);
    } else {
      chain = __builtin_fma(terms[t].value, b[terms[t].place * b_stride], chain);
    }
  }
  return fold_chains(chains[0], chains[1], chains[2], chains[3]);
}

template <class T>
void multiply_row(const SparseTerm<T>* terms, int64_t count, const T* b, int64_t b_stride, T* y, int64_t n) {
  if (n == 1) {
    *y = multiply_column(terms, count, b, b_stride);
    return;
  }
  Vec<T> chains[kSparseStrip / kLanes<T>][4];
  for (int64_t v = 0; v * kLanes<T> < n; ++v) {
    for (Vec<T>& chain : chains[v]) chain = Vec<T>{};
  }
  for (int64_t t = 0; t < count; ++t) {
    const Vec<T> value = splat(terms[t].value);
    const T* row = b + terms[t].place * b_stride;
    const int64_t which = terms[t].place & 3;
    for_each_vector<T>(n, [&](int64_t i, auto at) SB_LAMBDA {
      Vec<T>& chain = chains[i / kLanes<T>][which];
      chain = fma(value, at.get(row + i), chain);
    });
  }
  for_each_vector<T>(n, [&](int64_t i, auto at) SB_LAMBDA {
    const Vec<T>* four = chains[i / kLanes<T>];
    at.put(y + i, fold_chains(four[0], four[1], four[2], four[3]));
  });
}

}  // namespace

extern constexpr SparseKernels kSparseKernels{multiply_row<float>, multiply_row<double>};

}  // namespace sb::SB_ISA
