// A filter over one channel, with the chains of matmul.h. Each input serves many taps, so it is read in
// place.
#pragma once

#include <cstdint>

#include "cpu/kernels/elementwise.h"
#include "cpu/kernels/matmul.h"
#include "cpu/kernels/types.h"
#include "simd/simd.h"

namespace sb::SB_ISA {

// y[i] is the product of the weights with x[i + offsets[0]], x[i + offsets[1]], ...
template <class T>
void filter(const T* x, const int64_t* offsets, const T* weights, int64_t taps, T* y, int64_t n) {
  for_each_vector<T>(n, [=](int64_t i, auto at) SB_LAMBDA {
    Vec<T> acc[kChains] = {};
    for (int64_t tap = 0; tap < taps; tap += kChains) {
      SB_UNROLL
      for (int r = 0; r < kChains; ++r) {
        if (tap + r < taps) acc[r] = fma(splat(weights[tap + r]), at.get(x + i + offsets[tap + r]), acc[r]);
      }
    }
    at.put(y + i, fold_chains(acc[0], acc[1], acc[2], acc[3]));
  });
}

}  // namespace sb::SB_ISA
