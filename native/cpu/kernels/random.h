// Floats from the words of Philox blocks.
#pragma once

#include <cstdint>

#include "cpu/kernels/convert.h"
#include "cpu/kernels/shuffle.h"
#include "math/random.h"
#include "simd/simd.h"

namespace sb::SB_ISA {

// This and to_normal turn words into as many floats, a whole vector or two at a time.
template <class T>
void to_uniform(const void* words, T* y, int64_t n) {
  for (int64_t i = 0; i < n; i += kLanes<T>) {
    store(y + i, unit_interval<Vec<T>>(load_words<Bits<Vec<T>>>(static_cast<const T*>(words) + i)));
  }
}

// A vector of pairs, from twice as many words.
template <class T>
SB_INLINE NormalPair<Vec<T>> normals_of(const T* words) {
  using V = Vec<T>;
  const auto a = load_words<Bits<V>>(words), b = load_words<Bits<V>>(words + kLanes<T>);
  return normal_pair<V>(shuffle<even_lanes>(a, b), shuffle<odd_lanes>(a, b));
}

template <class T>
void to_normal(const void* words, T* y, int64_t n) {
  for (int64_t i = 0; i < n; i += 2 * kLanes<T>) {
    const auto [even, odd] = normals_of(static_cast<const T*>(words) + i);
    store_zipped(y + i, even, odd);
  }
}

// Only the first value of each of n pairs.
template <class T>
void to_first_normal(const void* words, T* y, int64_t n) {
  for (int64_t i = 0; i < n; i += kLanes<T>) {
    store_first(y + i, normals_of(static_cast<const T*>(words) + 2 * i).even, lanes_left<T>(n - i));
  }
}

}  // namespace sb::SB_ISA
