// Sums. Term i goes to float64 lane i mod 16, whatever the vector width, and the lanes fold by halves.
#pragma once

#include <cstdint>

#include "kernels/elementwise.h"
#include "kernels/types.h"
#include "simd/simd.h"

namespace sb::SB_ISA {

template <Term kTerm>
SB_INLINE F64 add_term(F64 sum, F64 x, F64 centre) {
  if constexpr (kTerm == Term::value) return sum + x;
  return fma(x - centre, x - centre, sum);
}

template <Term kTerm, class T>
SB_INLINE double sum_block(const T* x, int64_t n, double centre) {
  constexpr int64_t kWidth = kLanes<double>, kVectors = kSumLanes / kWidth;
  F64 sums[kVectors] = {};
  const auto add = [&](const auto* terms, double origin) __attribute__((always_inline)) {
    SB_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      sums[v] = add_term<kTerm>(sums[v], load_wide(terms + v * kWidth), splat(origin));
    }
  };
  int64_t i = 0;
  for (; i + kSumLanes <= n; i += kSumLanes) {
    // A second pass finds its row in the cache, so memory is free to bring the next one.
    if constexpr (kTerm == Term::squared_deviation) prefetch(x + i, n);
    add(x + i, centre);
  }
  if (i < n) {
    double tail[kSumLanes];
    for (int j = 0; j < kSumLanes; ++j) tail[j] = i + j < n ? x[i + j] - centre : 0;
    add(tail, 0);
  }
  double lanes[kSumLanes];
  SB_UNROLL
  for (int v = 0; v < kVectors; ++v) store(lanes + v * kWidth, sums[v]);
  SB_UNROLL
  for (int half = kSumLanes / 2; half > 0; half /= 2) {
    SB_UNROLL
    for (int j = 0; j < half; ++j) lanes[j] += lanes[j + half];
  }
  return lanes[0];
}

template <class T>
double sum(const T* x, int64_t n, Term term, double centre) {
  double total = 0;
  for (int64_t i = 0; i < n; i += kBlockTerms) {
    const int64_t count = n - i < kBlockTerms ? n - i : kBlockTerms;
    total += term == Term::value ? sum_block<Term::value>(x + i, count, 0)
                                 : sum_block<Term::squared_deviation>(x + i, count, centre);
  }
  return total;
}

template <Term kTerm, class T>
SB_INLINE void add_terms_of(const T* x, int64_t stride, int64_t rows, int64_t n, const double* centres,
                            double* sums) {
  constexpr int64_t kWidth = kLanes<double>;
  const auto add = [=](int64_t i, auto terms_at) SB_LAMBDA {
    const F64 centre = kTerm == Term::value ? F64{} : load(centres + i);
    F64 total = load(sums + i);
    for (int64_t row = 0; row < rows; ++row)
      total = add_term<kTerm>(total, terms_at(x + row * stride + i), centre);
    store(sums + i, total);
  };
  int64_t i = 0;
  for (; i + kWidth <= n; i += kWidth) add(i, [](const T* terms) SB_LAMBDA { return load_wide(terms); });
  if (i == n) return;
  add(i, [left = n - i](const T* terms) SB_LAMBDA {
    double tail[kWidth];
    for (int j = 0; j < kWidth; ++j) tail[j] = j < left ? terms[j] : 0;
    return load(tail);
  });
}

// Adds `rows` terms, in order, to each of n separate sums. `centres` and `sums` extend to a whole vector.
template <class T>
void add_terms(const T* x, int64_t stride, int64_t rows, int64_t n, Term term, const double* centres,
               double* sums) {
  if (term == Term::value) return add_terms_of<Term::value>(x, stride, rows, n, centres, sums);
  add_terms_of<Term::squared_deviation>(x, stride, rows, n, centres, sums);
}

}  // namespace sb::SB_ISA
