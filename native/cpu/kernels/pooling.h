// Maxima of neighbouring windows: the first largest value of each, or its last NaN.
#pragma once

#include <cstdint>
#include <type_traits>

#include "cpu/kernels/convert.h"
#include "cpu/kernels/elementwise.h"
#include "cpu/kernels/shuffle.h"
#include "cpu/kernels/types.h"
#include "simd/simd.h"

namespace sb::SB_ISA {

// The first n lanes, from every second value.
template <class T>
SB_INLINE Vec<T> load_alternate(const T* from, int n) {
  constexpr int kWidth = kLanes<T>;
  const int span = 2 * n - 1;
  if (span <= kWidth) return shuffle<even_lanes>(load_first(from, span), Vec<T>{});
  return shuffle<even_lanes>(load(from), load_first(from + kWidth, span - kWidth));
}

// Window i holds x[i * stride + tap.offset] for each of `count` >= 1 taps. Unless `places` is null, it gets
// i * place_stride + tap.place for the winner. Those of the taps are below 2^31.
template <class T>
void window_maxima(const T* x, int64_t stride, const WindowTap* taps, int64_t count, int64_t n, T* y,
                   int64_t* places, int64_t place_stride) {
  using V = Vec<T>;
  using Place = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;
  const auto run = [=](auto get) SB_LAMBDA {
    for (int64_t i = 0; i < n; i += kLanes<T>) {
      const int lanes = lanes_left<T>(n - i);
      const T* first = x + i * stride;
      V best = get(first + taps[0].offset, lanes);
      Int<V> winner = Int<V>{} + static_cast<Place>(taps[0].place);
      for (int64_t t = 1; t < count; ++t) {
        prefetch(first + taps[t].offset, 1024 / sizeof(T));
        const V value = get(first + taps[t].offset, lanes);
        const Int<V> here = Int<V>{} + static_cast<Place>(taps[t].place);
        winner = select(value != value, here, select(value > best, here, winner));
        best = select(value != value, value, max(value, best));
      }
      store_first(y + i, best, lanes);
      if (!places) continue;
      Place found[kLanes<T>];
      __builtin_memcpy(found, &winner, sizeof found);
      const auto put = [&](int many) SB_LAMBDA {
        for (int j = 0; j < many; ++j) places[i + j] = (i + j) * place_stride + found[j];
      };
      lanes == kLanes<T> ? put(kLanes<T>) : put(lanes);
    }
  };
  if (stride == 2) return run([](const T* from, int lanes) SB_LAMBDA { return load_alternate(from, lanes); });
  run([=](const T* from, int lanes) SB_LAMBDA { return load_as<T>(from, stride, lanes); });
}

}  // namespace sb::SB_ISA
