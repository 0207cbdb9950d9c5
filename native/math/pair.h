// Numbers of twice the working precision, held as an unevaluated sum.
#pragma once

#include "math/common.h"

namespace sb::SB_ISA::math {

template <class V>
struct Pair {
  V high, low;
};

template <class V>
SB_INLINE Pair<V> exact_product(V a, V b) {
  const V high = a * b;
  return {high, fma(a, b, -high)};
}

// Needs |a| >= |b|, or a to be a multiple of the last place of b.
template <class V>
SB_INLINE Pair<V> ordered_sum(V a, V b) {
  const V high = a + b;
  return {high, (a - high) + b};
}

template <class V>
SB_INLINE Pair<V> exact_sum(V a, V b) {
  const V high = a + b;
  const V from_b = high - a;
  return {high, (a - (high - from_b)) + (b - from_b)};
}

template <class V>
SB_INLINE Pair<V> as_pair(V v) {
  return {v, V{}};
}

template <class V>
SB_INLINE V rounded(Pair<V> a) {
  return a.high + a.low;
}

template <class V>
SB_INLINE Pair<V> operator-(Pair<V> a) {
  return {-a.high, -a.low};
}

template <class Mask, class V>
SB_INLINE Pair<V> select_pair(Mask mask, Pair<V> yes, Pair<V> no) {
  return {select(mask, yes.high, no.high), select(mask, yes.low, no.low)};
}

template <class V>
SB_INLINE Pair<V> sum(Pair<V> a, Pair<V> b) {
  const Pair<V> s = exact_sum(a.high, b.high);
  return ordered_sum(s.high, s.low + (a.low + b.low));
}

template <class V>
SB_INLINE Pair<V> root(Pair<V> a) {
  const V high = sqrt(a.high);
  return {high, select(high == 0, V{}, (fma(-high, high, a.high) + a.low) / (high + high))};
}

template <class V>
SB_INLINE Pair<V> product(Pair<V> a, Pair<V> b) {
  const Pair<V> p = exact_product(a.high, b.high);
  return {p.high, fma(a.high, b.low, fma(a.low, b.high, p.low))};
}

template <class V>
SB_INLINE Pair<V> quotient(Pair<V> a, Pair<V> b) {
  const V high = a.high / b.high;
  return {high, fma(-high, b.low, fma(-high, b.high, a.high) + a.low) / b.high};
}

// The two leading parts of a constant.
template <class T, int kParts>
SB_INLINE Pair<Vec<T>> pair_of(const T (&parts)[kParts]) {
  return {splat(parts[0]), splat(parts[1])};
}

}  // namespace sb::SB_ISA::math
