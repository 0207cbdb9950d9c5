// Range reduction for the circular functions: a = n pi/2 + r, with |r| about pi/4 at most.
#pragma once

#include "math/common.h"
#include "math/pair.h"

namespace sb::SB_ISA::math {

template <class V>
struct Quadrant {
  Bits<V> n;  // only the low two bits count
  Pair<V> r;
};

struct LaneQuadrant {
  uint64_t n;
  double high, low;
};

// Payne and Hanek's method, for finite a >= 2^16. With a = m 2^e, the bits of 2/pi before a 192-bit window
// only add multiples of 4 to a 2/pi, and those after it add less than 2^-137.
[[gnu::noinline]] inline LaneQuadrant reduce_huge_lane(double a) {
  __extension__ using Wide = unsigned __int128;
  constexpr uint64_t kFraction = (uint64_t{1} << 52) - 1;
  const auto bits = __builtin_bit_cast(uint64_t, a);
  const uint64_t m = (bits & kFraction) | (kFraction + 1);
  const uint64_t start = (bits >> 52) - 1075 + 62;
  uint64_t window[3];
  for (int i = 0; i < 3; ++i) {
    const uint64_t* word = kTwoOverPiWords + start / 64 + i;
    window[i] = static_cast<uint64_t>((Wide{word[0]} << 64 | word[1]) >> (64 - start % 64));
  }
  const Wide turns = (Wide{m * window[0]} << 64) + Wide{m} * window[1] + (Wide{m} * window[2] >> 64);
  // Read as a signed number, the fraction is the distance to the nearest integer.
  const Wide fraction = turns << 2;
  const double top = static_cast<double>(static_cast<int64_t>(fraction >> 64) >> 12) * 0x1p-52;
  const double middle = static_cast<double>(static_cast<uint64_t>(fraction >> 24) & kFraction) * 0x1p-104;
  const double bottom = static_cast<double>(static_cast<uint64_t>(fraction) & 0xffffff) * 0x1p-128;
  const double high = top + middle;
  const double low = ((top - high) + middle) + bottom;
  const auto& half_pi = Coefficients<double>::kHalfPi;
  const double r = high * half_pi[0];
  const double rounding = __builtin_fma(high, half_pi[0], -r);
  return {static_cast<uint64_t>((turns + (Wide{1} << 125)) >> 126), r,
          __builtin_fma(high, half_pi[1], __builtin_fma(low, half_pi[0], rounding))};
}

// Replaces the reduction of each finite lane above the limit.
template <class V>
[[gnu::noinline]] Quadrant<V> reduce_huge(V a, Element<V> limit, V shifted, V r_high, V r_low) {
  using T = Element<V>;
  T values[kLanes<T>], ns[kLanes<T>], highs[kLanes<T>], lows[kLanes<T>];
  store(values, a);
  store(ns, shifted);
  store(highs, r_high);
  store(lows, r_low);
  for (int i = 0; i < kLanes<T>; ++i) {
    if (!(values[i] > limit) || values[i] == static_cast<T>(__builtin_inf())) continue;
    const LaneQuadrant lane = reduce_huge_lane(values[i]);
    ns[i] = static_cast<T>(lane.n) + static_cast<T>(kSingle<V> ? 0x1p23 : 0x1p52);
    highs[i] = static_cast<T>(lane.high);
    lows[i] = static_cast<T>((lane.high - highs[i]) + lane.low);
  }
  return {to_bits(load(ns)), {load(highs), load(lows)}};
}

// For a >= 0. Infinity and NaN give a NaN r.
template <class V>
SB_INLINE Quadrant<V> reduce_quadrant(V a) {
  constexpr Element<V> kLimit = kSingle<V> ? 0x1p16 : 0x1p30;
  const auto& half_pi = Constants<V>::kHalfPi;
  const V rounder = constant<V>(0x1.8p23, 0x1.8p52);
  const V shifted = fma(a, splat(Constants<V>::kTwoOverPi), rounder);
  const V n = shifted - rounder;
  const Pair<V> second = exact_product(n, splat(-half_pi[1]));
  const Pair<V> r = ordered_sum(fma(n, splat(-half_pi[0]), a), second.high);
  const V low = fma(n, splat(-half_pi[2]), second.low) + r.low;
  if (any_less(splat(kLimit), a)) [[unlikely]] {
    return reduce_huge(a, kLimit, shifted, r.high, low);
  }
  return {to_bits(shifted), {r.high, low}};
}

}  // namespace sb::SB_ISA::math
