// One Adam step in one pass.
#pragma once

#include "cpu/kernels/elementwise.h"
#include "math/adam.h"

namespace sb::SB_ISA {

template <class T>
void adam(const AdamRates& rates, const T* grad, T* param, T* mean, T* square, int64_t n) {
  const AdamStep<T> step(rates);
  for_each_vector<T>(
      n, [=](int64_t i, auto at) SB_LAMBDA { step.take(grad + i, param + i, mean + i, square + i, at); });
}

}  // namespace sb::SB_ISA
