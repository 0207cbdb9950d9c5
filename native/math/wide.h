// Support for the functions that are written once, in float64, for simplicity rather than speed.
#pragma once

#include "math/log.h"

namespace sb::SB_ISA::math {

// A float64 result within a few of its last places rounds to within 0.501 of a float32's.
SB_INLINE F32 in_float64(F64 (*function)(F64), F32 x) {
  float lanes[kLanes<float>];
  store(lanes, x);
  for (int i = 0; i < kLanes<float>; i += kLanes<double>)
    store_narrow(lanes + i, function(load_wide(lanes + i)));
  return load(lanes);
}

SB_INLINE F32 in_float64(F64 (*function)(F64, F64), F32 a, F32 b) {
  float first[kLanes<float>], second[kLanes<float>];
  store(first, a);
  store(second, b);
  for (int i = 0; i < kLanes<float>; i += kLanes<double>) {
    store_narrow(first + i, function(load_wide(first + i), load_wide(second + i)));
  }
  return load(first);
}

using WidePair = Pair<F64>;

SB_INLINE WidePair wide_pair(double value) { return as_pair(splat(value)); }

SB_INLINE WidePair pi_pair() {
  const WidePair half = pair_of(Constants<F64>::kHalfPi);
  return {half.high * 2, half.low * 2};
}

// The parts of ln 2 that range reduction uses overlap too much for a division.
SB_INLINE WidePair ln2_pair() {
  return ordered_sum(splat(Constants<F64>::kLn2Parts[0]), splat(Constants<F64>::kLn2Parts[1]));
}

// log(high + low) for positive finite high.
[[gnu::noinline]] inline WidePair log_wide(F64 high, F64 low) {
  const WidePair logarithm = log_pair(high);
  return {logarithm.high, logarithm.low + low / high};
}
SB_INLINE WidePair log_wide(WidePair x) { return log_wide(x.high, x.low); }

// Below this, an odd function x + c x^3 + ... with |c| <= 1/3 rounds to x.
constexpr double kLinearBelow = 0x1p-27;

}  // namespace sb::SB_ISA::math
