// Softmax of one row, and the masking that attention does before it.
#pragma once

#include <cstdint>

#include "kernels/elementwise.h"
#include "kernels/math/math.h"
#include "kernels/reduce.h"
#include "kernels/types.h"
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

// Adds, rather than overwrites, so that a boolean mask equals an additive one.
template <class T>
void mask_scores(T* __restrict scores, const uint8_t* __restrict keep, int64_t stride, int64_t n) {
  for (int64_t i = 0; i < n; ++i) scores[i] += keep[i * stride] ? T(0) : kMinusInfinity<T>;
}

}  // namespace sb::SB_ISA
