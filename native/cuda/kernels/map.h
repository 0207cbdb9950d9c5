// The loop of every elementwise kernel.
#pragma once

#include "cuda/kernels/storage.h"

namespace sb::cuda {

// Function::apply(arguments, bits of the inputs) gives the bits of a result.
template <int kInputs, class Function>
struct Map {
  using Arguments = MapArguments;
  static constexpr int kThreads = kBlockThreads;

  static SB_INLINE void run(const Arguments& a, int64_t block) {
    constexpr int kEach = Arguments::kEach;
    const int64_t first = block * kEach * kThreads + thread_index();
    int64_t places[kEach];
    uint64_t bits[kEach][kInputs];
    SB_UNROLL
    for (int64_t e = 0; e < kEach; ++e) {
      if (first + e * kThreads >= a.count) break;
      int64_t at[kInputs + 1];
      locate(a.layout, first + e * kThreads, at);
      places[e] = at[0];
      SB_UNROLL
      for (int i = 0; i < kInputs; ++i) {
        bits[e][i] = a.inputs[i].data ? fetch(a.inputs[i], at[i + 1]) : a.inputs[i].bits;
      }
    }
    SB_UNROLL
    for (int64_t e = 0; e < kEach; ++e) {
      if (first + e * kThreads >= a.count) break;
      put(a.out, places[e], Function::apply(a, bits[e]));
    }
  }
};

}  // namespace sb::cuda
