// The steps of a sum, and the norms that stand on them.
#pragma once

#include "base/types.h"
#include "simd/simd.h"

namespace sb::SB_ISA {

template <Term kTerm>
SB_INLINE F64 add_term(F64 sum, F64 x, F64 centre) {
  if constexpr (kTerm == Term::value) return sum + x;
  return fma(x - centre, x - centre, sum);
}

SB_INLINE double fold_lanes(const double* lanes) {
  double sums[kSumLanes / 2];
  SB_UNROLL
  for (int i = 0; i < kSumLanes / 2; ++i) sums[i] = lanes[i] + lanes[i + kSumLanes / 2];
  SB_UNROLL
  for (int half = kSumLanes / 4; half > 0; half /= 2) {
    SB_UNROLL
    for (int i = 0; i < half; ++i) sums[i] += sums[i + half];
  }
  return sums[0];
}

// Of a row of n values, given sum(term, centre) over it.
template <class T, class Sum>
SB_INLINE RowStatistics<T> norm_statistics(int64_t n, double eps, Sum sum) {
  const double mean = sum(Term::value, 0) / static_cast<double>(n);
  const double variance = sum(Term::squared_deviation, mean) / static_cast<double>(n);
  return {static_cast<T>(mean), static_cast<T>(1 / __builtin_sqrt(variance + eps))};
}

// The formula of every norm. A weight of 1 and a bias of -0 change no bit.
template <class V, class Statistic>
SB_INLINE V normalised(V x, Statistic centre, Statistic scale, V weight, V bias) {
  return (x - centre) * scale * weight + bias;
}

}  // namespace sb::SB_ISA
