// Norms. In those of one row, y must not be x, and weight and bias may be null.
#pragma once

#include <cstdint>

#include "kernels/elementwise.h"
#include "kernels/reduce.h"
#include "kernels/types.h"
#include "simd/simd.h"

namespace sb::SB_ISA {

template <class T>
SB_INLINE void normalise(const T* x, T* y, int64_t n, const T* weight, const T* bias, RowStatistics<T> row) {
  for_each_vector<T>(n, [=](int64_t i, auto at) SB_LAMBDA {
    Vec<T> v = (at.get(x + i) - row.centre) * row.scale;
    if (weight) v *= at.get(weight + i);
    if (bias) v += at.get(bias + i);
    at.put(y + i, v);
  });
}

// The same formula for any axes. Each of x, centre, scale, weight and bias is a run of n values, or one
// value.
template <class T>
void standardise(const T* const* operands, const int* steps, T* y, int64_t n) {
  const auto operand = [=](int which) SB_LAMBDA {
    return [from = operands[which], varies = steps[which], same = splat(*operands[which])](int64_t i, auto at)
               SB_LAMBDA { return varies ? at.get(from + i) : same; };
  };
  const auto x = operand(0), centre = operand(1), scale = operand(2), weight = operand(3), bias = operand(4);
  for_each_vector<T>(n, [=](int64_t i, auto at) SB_LAMBDA {
    at.put(y + i, (x(i, at) - centre(i, at)) * scale(i, at) * weight(i, at) + bias(i, at));
  });
}

template <class T>
RowStatistics<T> layer_norm(const T* x, T* y, int64_t n, const T* weight, const T* bias, double eps) {
  const double mean = sum(x, n, Term::value, 0) / static_cast<double>(n);
  const double variance = sum(x, n, Term::squared_deviation, mean) / static_cast<double>(n);
  const RowStatistics<T> row{static_cast<T>(mean), static_cast<T>(1 / __builtin_sqrt(variance + eps))};
  normalise(x, y, n, weight, bias, row);
  return row;
}

// Rounds where x * rsqrt(mean(x * x) + eps) does, since many models spell it that way.
template <class T>
RowStatistics<T> rms_norm(const T* x, T* y, int64_t n, const T* weight, const T* bias, double eps) {
  for_each_vector<T>(n, [=](int64_t i, auto at) SB_LAMBDA { at.put(y + i, at.get(x + i) * at.get(x + i)); });
  const T shifted = static_cast<T>(sum(y, n, Term::value, 0) / static_cast<double>(n)) + static_cast<T>(eps);
  T scale;
  store_first(&scale, T(1) / sqrt(splat(shifted)), 1);
  normalise(x, y, n, weight, bias, {0, scale});
  return {0, scale};
}

}  // namespace sb::SB_ISA
