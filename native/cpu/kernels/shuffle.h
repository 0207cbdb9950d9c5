// Moves lanes between vectors of any type.
#pragma once

#include <utility>

#include "cpu/kernels/elementwise.h"
#include "simd/simd.h"

namespace sb::SB_ISA {

template <class V, class T>
SB_INLINE V load_words(const T* from) {
  V v;
  __builtin_memcpy(&v, from, sizeof v);
  return v;
}

template <class V>
SB_INLINE void store_words(void* to, V v) {
  __builtin_memcpy(to, &v, sizeof v);
}

// Lane i of the result is lane kAt(i, width) of a followed by b.
template <int (*kAt)(int, int), class V>
SB_INLINE V shuffle(V a, V b) {
  if constexpr (requires { a[0]; }) {
    constexpr int kCount = sizeof(V) / sizeof(a[0]);
    return [&]<int... kI>(std::integer_sequence<int, kI...>) SB_LAMBDA {
#if defined(__clang__)
      return __builtin_shufflevector(a, b, kAt(kI, kCount)...);
#else
      return __builtin_shuffle(a, b, decltype(a < b){kAt(kI, kCount)...});
#endif
    }(std::make_integer_sequence<int, kCount>{});
  } else {
    return kAt(0, 1) == 0 ? a : b;
  }
}

constexpr int even_lanes(int i, int /*count*/) { return 2 * i; }
constexpr int odd_lanes(int i, int /*count*/) { return 2 * i + 1; }
constexpr int first_zipped(int i, int count) { return i / 2 + i % 2 * count; }
constexpr int second_zipped(int i, int count) { return first_zipped(i + count, count); }

template <class V, class T>
SB_INLINE void store_zipped(T* to, V a, V b) {
  store_words(to, shuffle<first_zipped>(a, b));
  store_words(to + sizeof(V) / sizeof(T), shuffle<second_zipped>(a, b));
}

}  // namespace sb::SB_ISA
