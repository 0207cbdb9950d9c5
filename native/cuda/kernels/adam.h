// One Adam step.
#pragma once

#include "cuda/kernels/storage.h"
#include "math/adam.h"

namespace sb::cuda {

template <class T>
struct Adam {
  using Arguments = AdamArguments;
  static constexpr int kThreads = kBlockThreads;

  static SB_INLINE void run(const Arguments& a, int64_t block) {
    const int64_t i = thread_in(block);
    if (i >= a.count) return;
    const auto mine = [i](void* data) { return static_cast<T*>(data) + i; };
    scalar::AdamStep<T>(a.rates).take(mine(a.grad), mine(a.param), mine(a.mean), mine(a.square), OneValue{});
  }
};

}  // namespace sb::cuda
