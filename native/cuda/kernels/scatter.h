// Accumulation at given indices, without atomics: of the terms of one output, the first adds them all.
#pragma once

#include "cuda/kernels/storage.h"
#include "math/arithmetic.h"

namespace sb::cuda {

struct Scatter {
  using Arguments = ScatterArguments;
  static constexpr int kThreads = kBlockThreads, kInFlight = 8;
  enum Array : uint8_t { kOut, kSource, kIndex, kOrder, kPlace };

  static SB_INLINE double combined(Binary op, double a, double b) {
    switch (op) {
      case Binary::add: return a + b;
      case Binary::multiply: return a * b;
      case Binary::maximum: return scalar::arithmetic::maximum(a, b);
      default: return scalar::arithmetic::minimum(a, b);
    }
  }

  static SB_INLINE void run(const Arguments& a, int64_t block) {
    if (thread_in(block) >= a.count) return;
    int64_t at[5];
    locate(a.layout, thread_in(block), at);
    const auto term_at = [&](int64_t i) { return global(a.order + at[kOrder] + i * a.steps[kOrder]); };
    const auto target_at = [&](int64_t i) {
      return global(a.index + at[kIndex] + term_at(i) * a.steps[kIndex]);
    };
    const int64_t first = at[kPlace], target = target_at(first);
    SB_REQUIRE(target >= 0 && target < a.size, "an index is out of range");
    if (first > 0 && target_at(first - 1) == target) return;

    // Strides that double and then halve find the last term, at once if it is the first.
    int64_t last = first, stride = 1;
    const auto reaches = [&] { return last + stride < a.length && target_at(last + stride) == target; };
    for (; reaches(); stride *= 2) last += stride;
    while ((stride /= 2) > 0) last += reaches() ? stride : 0;

    const int64_t place = at[kOut] + target * a.steps[kOut];
    auto running = read<double>(a.out, place);
    for (int64_t i = first; i <= last; i += kInFlight) {
      uint64_t bits[kInFlight];
      SB_UNROLL
      for (int j = 0; j < kInFlight; ++j) {
        bits[j] = i + j <= last ? fetch(a.source, at[kSource] + term_at(i + j) * a.steps[kSource]) : 0;
      }
      SB_UNROLL
      for (int j = 0; j < kInFlight; ++j) {
        if (i + j <= last) running = combined(a.op, running, decode<double>(bits[j], a.source.dtype));
      }
    }
    write(a.out, place, running);
  }
};

}  // namespace sb::cuda
