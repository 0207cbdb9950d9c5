// Sums. Term i goes to float64 lane i mod 16, whatever the vector width, and the lanes fold by halves.
#pragma once

#include <cstdint>

#include "cpu/kernels/convert.h"
#include "cpu/kernels/elementwise.h"
#include "cpu/kernels/types.h"
#include "math/statistics.h"
#include "simd/simd.h"

namespace sb::SB_ISA {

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
    prefetch(x + i, kTerm == Term::squared_deviation ? n : 2048 / sizeof(T));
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
  return fold_lanes(lanes);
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
SB_INLINE void sum_rows_of(const T* x, int64_t stride, int64_t rows, int64_t n, const double* centres,
                           int64_t centre_stride, double* sums) {
  constexpr int kWidth = kLanes<double>, kVectors = kSumLanes / kWidth;
  static constexpr double kPlaces[kSumLanes] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  const auto fold = []<int kCount>(F64(&values)[kCount]) SB_LAMBDA {
    SB_UNROLL
    for (int half = kCount / 2; half > 0; half /= 2) {
      SB_UNROLL
      for (int i = 0; i < half; ++i) values[i] += values[i + half];
    }
    return values[0];
  };
  const int64_t whole = n - n % kSumLanes;
  const F64 left = splat(static_cast<double>(n - whole));
  const auto row_lanes = [=](int64_t index) SB_LAMBDA {
    const T* const row = x + index * stride;
    const F64 centre = kTerm == Term::value ? F64{} : splat(centres[index * centre_stride]);
    F64 lanes[kVectors] = {};
    for (int64_t i = 0; i < whole; i += kSumLanes) {
      prefetch(row + i, 4 * kWidth * stride);
      SB_UNROLL
      for (int v = 0; v < kVectors; ++v)
        lanes[v] = add_term<kTerm>(lanes[v], load_wide(row + i + v * kWidth), centre);
    }
    if (whole == n) return fold(lanes);
    T tail[kSumLanes];
    SB_UNROLL
    for (int j = 0; j < kSumLanes; j += kLanes<T>) {
      store(tail + j, whole + j < n ? load_first(row + whole + j, lanes_left<T>(n - whole - j)) : Vec<T>{});
    }
    SB_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const F64 own =
          kTerm == Term::value ? centre : select(load(kPlaces + v * kWidth) < left, centre, F64{});
      lanes[v] = add_term<kTerm>(lanes[v], load_wide(tail + v * kWidth), own);
    }
    return fold(lanes);
  };
  for (int64_t first = 0; first < rows; first += kWidth) {
    F64 square[kWidth];
    for (int i = 0; i < kWidth; ++i) square[i] = first + i < rows ? row_lanes(first + i) : F64{};
    transpose(square);
    store(sums + first, fold(square));
  }
}

// The sums of `rows` rows of n <= kBlockTerms values. On short rows the fold is most of the work, so as many
// as a vector has lanes fold together. `sums` extends to a whole vector.
template <class T>
void sum_rows(const T* x, int64_t stride, int64_t rows, int64_t n, Term term, const double* centres,
              int64_t centre_stride, double* sums) {
  if (term == Term::value) return sum_rows_of<Term::value>(x, stride, rows, n, centres, centre_stride, sums);
  sum_rows_of<Term::squared_deviation>(x, stride, rows, n, centres, centre_stride, sums);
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
