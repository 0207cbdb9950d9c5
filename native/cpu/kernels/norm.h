// Norms. In that of one row, weight and bias may be null.
#pragma once

#include <cstdint>

#include "cpu/kernels/elementwise.h"
#include "cpu/kernels/reduce.h"
#include "cpu/kernels/types.h"
#include "simd/simd.h"

namespace sb::SB_ISA {

// With given statistics. Each of x, centre, scale, weight and bias is a run of n values, or one
// value.
template <class T>
void standardise(const T* const* operands, const int* steps, T* y, int64_t n) {
  const auto operand = [=](int which) SB_LAMBDA {
    return [from = operands[which], varies = steps[which], same = splat(*operands[which])](int64_t i, auto at)
               SB_LAMBDA { return varies ? at.get(from + i) : same; };
  };
  const auto x = operand(0), centre = operand(1), scale = operand(2), weight = operand(3), bias = operand(4);
  for_each_vector<T>(n, [=](int64_t i, auto at) SB_LAMBDA {
    at.put(y + i, normalised(x(i, at), centre(i, at), scale(i, at), weight(i, at), bias(i, at)));
  });
}

template <class T>
RowStatistics<T> layer_norm(const T* x, T* y, int64_t n, const T* weight, const T* bias, double eps) {
  const auto row = norm_statistics<T>(n, eps, [=](Term term, double mean) { return sum(x, n, term, mean); });
  for_each_vector<T>(n, [=](int64_t i, auto at) SB_LAMBDA {
    at.put(y + i, normalised(at.get(x + i), row.centre, row.scale, weight ? at.get(weight + i) : splat(T(1)),
                             bias ? at.get(bias + i) : splat(T(-0.0))));
  });
  return row;
}

}  // namespace sb::SB_ISA
