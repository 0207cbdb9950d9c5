// Softmax of one row or of neighbouring columns, and the masking that attention does before it.
#pragma once

#include <cstdint>
#include <type_traits>

#include "cpu/kernels/elementwise.h"
#include "cpu/kernels/reduce.h"
#include "cpu/kernels/types.h"
#include "math/math.h"
#include "simd/simd.h"

namespace sb::SB_ISA {

template <class T>
constexpr T kMinusInfinity = static_cast<T>(-__builtin_inf());

// Skips NaN and never gives -0, so the order of the comparisons cannot show.
template <class T>
SB_INLINE T row_maximum(const T* x, int64_t n) {
  constexpr int64_t kWidth = kLanes<T>;
  T top = kMinusInfinity<T>;
  if (n < kWidth) {
    for (int64_t i = 0; i < n; ++i) top = max(x[i], top);
    return top + T(0);
  }
  Vec<T> even = splat(top), odd = max(load(x + n - kWidth), even);
  int64_t i = 0;
  for (; i + 2 * kWidth <= n; i += 2 * kWidth) {
    even = max(load(x + i), even);
    odd = max(load(x + i + kWidth), odd);
  }
  if (i + kWidth <= n) even = max(load(x + i), even);
  T lanes[kWidth];
  store(lanes, max(even, odd));
  SB_UNROLL
  for (int half = kWidth / 2; half > 0; half /= 2) {
    SB_UNROLL
    for (int j = 0; j < half; ++j) lanes[j] = max(lanes[j], lanes[j + half]);
  }
  return lanes[0] + T(0);
}

// y may be x, except for Softmax::log.
template <class T>
RowStatistics<T> softmax(const T* x, T* y, int64_t n, Softmax kind) {
  T top = row_maximum(x, n);
  const bool all_masked = kind == Softmax::safe && top == kMinusInfinity<T>;
  if (all_masked) top = 0;
  for_each_vector<T>(n, [=](int64_t i, auto at) SB_LAMBDA {
    prefetch(x + i, n);  // the next row, while memory has nothing else to do
    at.put(y + i, math::exp(at.get(x + i) - top));
  });
  T total = static_cast<T>(sum(y, n, Term::value, 0));
  if (all_masked && total == 0) total = 1;
  if (kind == Softmax::log) {
    const Vec<T> shift = math::log(splat(total));
    for_each_vector<T>(n, [=](int64_t i, auto at) SB_LAMBDA { at.put(y + i, at.get(x + i) - top - shift); });
  } else {
    for_each_vector<T>(n, [=](int64_t i, auto at) SB_LAMBDA { at.put(y + i, at.get(y + i) / total); });
  }
  return {top, total};
}

// The contract's sum of term(0) to term(n - 1) in each lane, rounded to T. There are 1 to kBlockTerms terms,
// and none is -0, so the lanes that hold no term are left out.
template <class T, class Terms>
SB_INLINE Vec<T> sum_of_vectors(int64_t n, Terms term) {
  constexpr int kParts = kLanes<T> / kLanes<double>;
  F64 lanes[kSumLanes][kParts];
  T values[kLanes<T>];
  for (int64_t i = 0; i < n; ++i) {
    store(values, term(i));
    SB_UNROLL
    for (int p = 0; p < kParts; ++p) {
      const F64 value = load_wide(values + p * kLanes<double>);
      lanes[i % kSumLanes][p] = i < kSumLanes ? value : lanes[i % kSumLanes][p] + value;
    }
  }
  for (int half = kSumLanes / 2; half > 0; half /= 2) {
    for (int i = 0; i < half && i + half < n; ++i) {
      SB_UNROLL
      for (int p = 0; p < kParts; ++p) lanes[i][p] += lanes[i + half][p];
    }
  }
  if constexpr (std::is_same_v<T, double>) {
    return lanes[0][0];
  } else {
    SB_UNROLL
    for (int p = 0; p < kParts; ++p) store_narrow(values + p * kLanes<double>, lanes[0][p]);
    return load(values);
  }
}

// Down each of `cols` columns of n <= kBlockTerms values, a vector of columns at a time. Rows far apart share
// a cache set, so they are read once, into `held`, which has room for n vectors. y may be x.
template <class T>
void softmax_columns(const T* x, int64_t x_stride, T* y, int64_t y_stride, int64_t n, int64_t cols,
                     Softmax kind, T* held) {
  constexpr int64_t kWidth = kLanes<T>, kAhead = 256 / sizeof(T);
  const Vec<T> zero{}, lowest = splat(kMinusInfinity<T>);
  for_each_vector<T>(cols, [=](int64_t j, auto at) SB_LAMBDA {
    Vec<T> top = lowest;
    for (int64_t i = 0; i < n; ++i) {
      const Vec<T> value = at.get(x + i * x_stride + j);
      store(held + i * kWidth, value);
      top = max(value, top);
    }
    const auto all_masked = top == lowest;
    top = kind == Softmax::safe ? select(all_masked, zero, top + zero) : top + zero;
    Vec<T> total = sum_of_vectors<T>(n, [=](int64_t i) SB_LAMBDA {
      prefetch(x + i * x_stride + j, kAhead);
      prefetch(y + i * y_stride + j, kAhead);
      const Vec<T> shifted = load(held + i * kWidth) - top, e = math::exp(shifted);
      store(held + i * kWidth, kind == Softmax::log ? shifted : e);
      return e;
    });
    if (kind == Softmax::safe) total = select(all_masked & (total == zero), splat(T(1)), total);
    if (kind == Softmax::log) {
      const Vec<T> shift = math::log(total);
      for (int64_t i = 0; i < n; ++i) at.put(y + i * y_stride + j, load(held + i * kWidth) - shift);
    } else {
      for (int64_t i = 0; i < n; ++i) at.put(y + i * y_stride + j, load(held + i * kWidth) / total);
    }
  });
}

// Adds, rather than overwrites, so that a boolean mask equals an additive one.
template <class T>
void mask_scores(T* __restrict scores, const uint8_t* __restrict keep, int64_t stride, int64_t n) {
  for (int64_t i = 0; i < n; ++i) scores[i] += keep[i * stride] ? T(0) : kMinusInfinity<T>;
}

}  // namespace sb::SB_ISA
