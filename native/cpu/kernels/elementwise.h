// Loops that apply one formula along an array. A tail is a partial vector, never a second formula.
#pragma once

#include <cstdint>

#include "simd/simd.h"

namespace sb::SB_ISA {

// Asks for the value `offset` places on, which may lie past the array.
template <class S>
SB_INLINE void prefetch(const S* from, int64_t offset) {
  const uintptr_t address = reinterpret_cast<uintptr_t>(from) + offset * sizeof(S);
  __builtin_prefetch(reinterpret_cast<const void*>(address));  // NOLINT(performance-no-int-to-ptr)
}

// Loads and stores at one position: of a whole vector, or of the first `count` lanes.
struct WholeVector {
  template <class T>
  SB_INLINE Vec<T> get(const T* from) const {
    return load(from);
  }
  template <class T>
  SB_INLINE void put(T* to, Vec<T> v) const {
    store(to, v);
  }
};

struct PartialVector {
  int count;
  template <class T>
  SB_INLINE Vec<T> get(const T* from) const {
    return load_first(from, count);
  }
  template <class T>
  SB_INLINE void put(T* to, Vec<T> v) const {
    store_first(to, v, count);
  }
};

// Calls body(i, access) for each vector of n elements.
template <class T, class Body>
SB_INLINE void for_each_vector(int64_t n, Body body) {
  int64_t i = 0;
  for (; i + kLanes<T> <= n; i += kLanes<T>) body(i, WholeVector{});
  if constexpr (kLanes<T> > 1) {
    if (i < n) body(i, PartialVector{static_cast<int>(n - i)});
  }
}

#define SB_LAMBDA __attribute__((always_inline))

template <class T, class F>
void map_unary(const T* x, T* y, int64_t n) {
  for_each_vector<T>(n, [=](int64_t i, auto at) SB_LAMBDA { at.put(y + i, F::apply(at.get(x + i))); });
}

template <class T, class F>
void map_binary(const T* a, int a_step, const T* b, int b_step, T* y, int64_t n) {
  const Vec<T> a0 = splat(*a), b0 = splat(*b);
  for_each_vector<T>(n, [=](int64_t i, auto at) SB_LAMBDA {
    at.put(y + i, F::apply(a_step ? at.get(a + i) : a0, b_step ? at.get(b + i) : b0));
  });
}

}  // namespace sb::SB_ISA
