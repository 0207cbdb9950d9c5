// The steps of Philox4x32-10, and the floats that docs/random.md makes from its words.
#pragma once

#include "math/log.h"
#include "math/sin.h"

namespace sb::SB_ISA {

constexpr int kPhiloxRounds = 10;
constexpr uint32_t kPhiloxFirst = 0xd2511f53U, kPhiloxSecond = 0xcd9e8d57U;  // multiply words 0 and 2

// Half 0 or 1 of a round's key.
SB_INLINE uint32_t philox_key(uint64_t key, uint32_t round, int half) {
  return static_cast<uint32_t>(key >> 32 * half) + round * (half == 0 ? 0x9e3779b9U : 0xbb67ae85U);
}

// Each word sits in the low half of a lane. Nothing reads the high half.
SB_INLINE void philox_round(U64 (&w)[4], U64 first_key, U64 second_key) {
  const U64 first = multiply_wide(w[0], kPhiloxFirst), second = multiply_wide(w[2], kPhiloxSecond);
  w[0] = (second >> 32) ^ (w[1] ^ first_key), w[1] = second;
  w[2] = (first >> 32) ^ (w[3] ^ second_key), w[3] = first;
}

SB_INLINE U64 joined_words(U64 low, U64 high) { return (low & 0xffffffffU) | high << 32; }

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

template <class V>
struct NormalPair {
  V even, odd;
};

// Box and Muller's method.
template <class V>
SB_INLINE NormalPair<V> normal_pair(Bits<V> even, Bits<V> odd) {
  const V radius = sqrt(math::log(fraction<V>(even | 1)) * Element<V>{-2});
  const V angle = unit_interval<V>(odd) * static_cast<Element<V>>(0x1.921fb54442d18p2);
  const math::Quadrant<V> q = math::reduce_quadrant(angle);
  return {radius * math::sin_quadrant(q.n + 1, q.r), radius * math::sin_quadrant(q.n, q.r)};
}

}  // namespace sb::SB_ISA
