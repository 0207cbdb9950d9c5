// Philox4x32-10, and the floats that docs/random.md makes from its words.
#pragma once

#include <cstdint>
#include <utility>

#include "kernels/elementwise.h"
#include "kernels/math/log.h"
#include "kernels/math/sin.h"
#include "kernels/table.h"
#include "simd/simd.h"

namespace sb::SB_ISA {

template <class V, class T>
SB_INLINE V load_words(const T* from) {
  V v;
  __builtin_memcpy(&v, from, sizeof v);
  return v;
}

// Lane i of the result is lane kAt(i, width) of a followed by b. Compilers turn this into one shuffle.
template <int (*kAt)(int, int), class V>
SB_INLINE V shuffle(V a, V b) {
  if constexpr (requires { a[0]; }) {
    constexpr int kCount = sizeof(V) / sizeof(a[0]);
    return [&]<int... kI>(std::integer_sequence<int, kI...>) SB_LAMBDA {
      return V{(kAt(kI, kCount) < kCount ? a : b)[kAt(kI, kCount) % kCount]...};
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
  const V first = shuffle<first_zipped>(a, b), second = shuffle<second_zipped>(a, b);
  __builtin_memcpy(to, &first, sizeof(V));
  __builtin_memcpy(to + sizeof(V) / sizeof(T), &second, sizeof(V));
}

// One round waits for the last, so kWays vectors of blocks take turns.
template <int kWays>
SB_INLINE void philox_vectors(const U64 (&keys)[10][2], const uint64_t* low, const uint64_t* high,
                              uint64_t* out) {
  constexpr int kWidth = kLanes<double>;
  // Each word sits in the low half of a lane. Nothing reads the high half.
  U64 words[kWays][4];
  SB_UNROLL
  for (int way = 0; way < kWays; ++way) {
    U64* w = words[way];
    w[0] = load_words<U64>(low + way * kWidth), w[1] = w[0] >> 32;
    w[2] = load_words<U64>(high + way * kWidth), w[3] = w[2] >> 32;
  }
  SB_UNROLL
  for (const auto& round_key : keys) {
    SB_UNROLL
    for (auto& w : words) {
      const U64 first = multiply_wide(w[0], 0xd2511f53U), second = multiply_wide(w[2], 0xcd9e8d57U);
      w[0] = (second >> 32) ^ (w[1] ^ round_key[0]), w[1] = second;
      w[2] = (first >> 32) ^ (w[3] ^ round_key[1]), w[3] = first;
    }
  }
  SB_UNROLL
  for (int way = 0; way < kWays; ++way) {
    const U64* w = words[way];
    store_zipped(out + 2 * way * kWidth, (w[0] & 0xffffffffU) | w[1] << 32,
                 (w[2] & 0xffffffffU) | w[3] << 32);
  }
}

// Block i has the counter low[i] + 2^64 high[i], and goes to out[2 i] and out[2 i + 1] in the same way.
// Works on whole groups of kPhiloxGroup blocks.
inline void philox(uint64_t key, const uint64_t* low, const uint64_t* high, uint64_t* out, int64_t n) {
  constexpr int kWays = kLanes<double> > 1 ? 4 : 2, kStep = kWays * kLanes<double>;
  static_assert(kPhiloxGroup % kStep == 0);
  U64 keys[10][2];
  for (uint32_t round = 0; round < 10; ++round) {
    keys[round][0] = U64{} + (static_cast<uint32_t>(key) + round * 0x9e3779b9U);
    keys[round][1] = U64{} + (static_cast<uint32_t>(key >> 32) + round * 0xbb67ae85U);
  }
  int64_t i = 0;
  if constexpr (kLanes<double> >= 4) {
    for (; i + kStep < n; i += 2 * kStep) philox_vectors<2 * kWays>(keys, low + i, high + i, out + 2 * i);
  }
  for (; i < n; i += kStep) philox_vectors<kWays>(keys, low + i, high + i, out + 2 * i);
}

// word / 2^bits, rounded once. Each half is exact as the fraction of a float with a fixed exponent.
template <class V>
SB_INLINE V fraction(Bits<V> word) {
  constexpr int kHalf = 4 * sizeof(Element<V>);
  const V upper = math::constant<V>(0x1p7, 0x1p20), lower = math::constant<V>(0x1p-9, 0x1p-12);
  return (from_bits<V>(word >> kHalf | to_bits(upper)) - (upper + lower)) +
         from_bits<V>((word & (~Bits<V>{} >> kHalf)) | to_bits(lower));
}

// In [0, 1), from as many of the top bits as V holds.
template <class V>
SB_INLINE V unit_interval(Bits<V> word) {
  if constexpr (!math::kSingle<V>) {
    return fraction<V>(word & (~Bits<V>{} << 11));  // AVX2 cannot convert 64-bit integers
  } else if constexpr (kLanes<float> > 1) {
    return __builtin_convertvector(__builtin_bit_cast(Int<V>, word >> 8), V) * 0x1p-24F;
  } else {
    return static_cast<V>(word >> 8) * 0x1p-24F;
  }
}

// Both turn words into as many floats, a whole vector or two at a time.
template <class T>
void to_uniform(const void* words, T* y, int64_t n) {
  for (int64_t i = 0; i < n; i += kLanes<T>) {
    store(y + i, unit_interval<Vec<T>>(load_words<Bits<Vec<T>>>(static_cast<const T*>(words) + i)));
  }
}

// Box and Muller's method, on pairs of words.
template <class T>
void to_normal(const void* words, T* y, int64_t n) {
  using V = Vec<T>;
  for (int64_t i = 0; i < n; i += 2 * kLanes<T>) {
    const T* pairs = static_cast<const T*>(words) + i;
    const auto a = load_words<Bits<V>>(pairs), b = load_words<Bits<V>>(pairs + kLanes<T>);
    const V radius = sqrt(math::log(fraction<V>(shuffle<even_lanes>(a, b) | 1)) * T{-2});
    const V angle = unit_interval<V>(shuffle<odd_lanes>(a, b)) * static_cast<T>(0x1.921fb54442d18p2);
    const math::Quadrant<V> q = math::reduce_quadrant(angle);
    store_zipped(y + i, radius * math::sin_quadrant(q.n + 1, q.r), radius * math::sin_quadrant(q.n, q.r));
  }
}

}  // namespace sb::SB_ISA
