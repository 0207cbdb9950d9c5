// Elementwise functions made of one or two IEEE operations.
#pragma once

#include "simd/simd.h"

namespace sb::SB_ISA::arithmetic {

using SB_ISA::sqrt;

template <class V>
SB_INLINE V identity(V x) {
  return x;
}
template <class V>
SB_INLINE V reciprocal(V x) {
  return Element<V>(1) / x;
}
template <class V>
SB_INLINE V rsqrt(V x) {
  return Element<V>(1) / sqrt(x);
}
template <class V>
SB_INLINE V square(V x) {
  return x * x;
}
template <class V>
SB_INLINE V add(V a, V b) {
  return a + b;
}
template <class V>
SB_INLINE V subtract(V a, V b) {
  return a - b;
}
template <class V>
SB_INLINE V multiply(V a, V b) {
  return a * b;
}
template <class V>
SB_INLINE V divide(V a, V b) {
  return a / b;
}

// NaN wins, and -0 counts as less than +0, so the order of the arguments never shows.
template <class V>
SB_INLINE V maximum(V a, V b) {
  return select(a == b, from_bits<V>(to_bits(a) & to_bits(b)), select(a == a, max(a, b), a));
}
template <class V>
SB_INLINE V minimum(V a, V b) {
  return select(a == b, from_bits<V>(to_bits(a) | to_bits(b)), select(a == a, min(a, b), a));
}

// The same bits as maximum(x, +0).
template <class V>
SB_INLINE V relu(V x) {
  return select(x <= V{}, V{}, x);
}

}  // namespace sb::SB_ISA::arithmetic
