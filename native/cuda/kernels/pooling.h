// Pooling, with a thread for each output.
#pragma once

#include "cuda/kernels/storage.h"

namespace sb::cuda {

// The contract's sum, but for the sign of a zero, by one thread that holds few lanes at a time. Taken in the
// order of their reversed numbers, the lanes that the fold adds together are neighbours. Lanes that hold no
// term are left out.
template <class Terms>
SB_INLINE double sum_alone(int64_t count, Terms term) {
  constexpr int kLevels = 4;
  static_assert(1 << kLevels == kSumLanes);
  int levels = 0;
  while (levels < kLevels && 1 << levels < count) ++levels;
  double total = 0;
  for (int64_t piece = 0; piece < count; piece += kBlockTerms) {
    double waiting[kLevels] = {}, sum = 0;
    for (int turn = 0; turn < 1 << levels; ++turn) {
      const int lane =
          ((turn & 1) << 3 | (turn & 2) << 1 | (turn & 4) >> 1 | turn >> 3) >> (kLevels - levels);
      sum = 0;
      for (int64_t i = piece + lane; i < lesser(piece + kBlockTerms, count); i += kSumLanes) sum += term(i);
      bool carries = true;
      SB_UNROLL
      for (int level = 0; level < kLevels; ++level) {
        const bool has_partner = (turn >> level & 1) != 0;
        if (carries && has_partner) sum += waiting[level];
        waiting[level] = carries && !has_partner ? sum : waiting[level];
        carries = carries && has_partner;
      }
    }
    total += sum;
  }
  return total;
}

struct PoolPlace {
  enum Array : uint8_t { kOut, kPlane, kIndices, kAlong };
  int64_t at[6];
  Window d, h, w;

  SB_INLINE PoolPlace(const PoolArguments& a, int64_t output) {
    locate(a.layout, output, at);
    d = global(a.windows + a.first_windows[0] + at[kAlong]);
    h = global(a.windows + a.first_windows[1] + at[kAlong + 1]);
    w = global(a.windows + a.first_windows[2] + at[kAlong + 2]);
  }

  // At a place in the plane.
  [[nodiscard]] SB_INLINE double value(const PoolArguments& a, int64_t i, int64_t j, int64_t k) const {
    return read<double>(a.x, at[kPlane] + i * a.steps[0] + j * a.steps[1] + k * a.steps[2]);
  }
};

struct PoolAverage {
  using Arguments = PoolArguments;
  static constexpr int kThreads = kBlockThreads;

  static SB_INLINE void run(const Arguments& a, int64_t block) {
    if (thread_in(block) >= a.count) return;
    const PoolPlace p(a, thread_in(block));
    const double total = sum_alone(p.d.count, [&](int64_t i) {
      return sum_alone(p.h.count, [&](int64_t j) {
        return sum_alone(p.w.count, [&](int64_t k) {
          return p.value(a, p.d.start + i * p.d.step, p.h.start + j * p.h.step, p.w.start + k * p.w.step);
        });
      });
    });
    const double outer = static_cast<double>(p.d.divisor) * static_cast<double>(p.h.divisor);
    write(a.out, p.at[PoolPlace::kOut], total / (outer * static_cast<double>(p.w.divisor)));
  }
};

struct PoolMaximum {
  using Arguments = PoolArguments;
  static constexpr int kThreads = kBlockThreads;

  static SB_INLINE void run(const Arguments& a, int64_t block) {
    if (thread_in(block) >= a.count) return;
    const PoolPlace p(a, thread_in(block));
    const auto number = [&](int64_t i, int64_t j, int64_t k) {
      return (i * a.sizes[1] + j) * a.sizes[2] + k;
    };
    const auto end = [](const Window& window) { return window.start + window.count * window.step; };
    double best = -__builtin_inf();
    int64_t place = number(p.d.start, p.h.start, p.w.start);
    for (int64_t i = p.d.start; i < end(p.d); i += p.d.step) {
      for (int64_t j = p.h.start; j < end(p.h); j += p.h.step) {
        for (int64_t k = p.w.start; k < end(p.w); k += p.w.step) {
          const double value = p.value(a, i, j, k);
          if (value > best || value != value) best = value, place = number(i, j, k);
        }
      }
    }
    write(a.out, p.at[PoolPlace::kOut], best);
    if (a.indices) global(a.indices + p.at[PoolPlace::kIndices]) = place;
  }
};

}  // namespace sb::cuda
