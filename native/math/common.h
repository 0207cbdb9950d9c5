// What the elementary functions share: constants, polynomials and powers of two.
#pragma once

#include "math/coefficients.h"

namespace sb::SB_ISA::math {

template <class V>
using Constants = Coefficients<Element<V>>;

template <class V>
constexpr bool kSingle = sizeof(Element<V>) == 4;
template <class V>
constexpr int kFractionBits = kSingle<V> ? 23 : 52;
template <class V>
constexpr int kBias = kSingle<V> ? 127 : 1023;

// One value in every lane, or one for float32 and another for float64.
template <class V>
SB_INLINE V constant(double value) {
  return splat(static_cast<Element<V>>(value));
}
template <class V>
SB_INLINE V constant(double for_float32, double for_float64) {
  return constant<V>(kSingle<V> ? for_float32 : for_float64);
}

template <class V>
SB_INLINE V infinity() {
  return constant<V>(__builtin_inf());
}
template <class V>
SB_INLINE V not_a_number() {
  return constant<V>(__builtin_nan(""));
}

template <class V>
SB_INLINE V flip_sign(V v, Bits<V> sign) {
  return from_bits<V>(to_bits(v) ^ sign);
}

// Horner's rule in x^2 over pairs of terms. It halves the chain of dependent operations, which limits these
// functions more than the number of operations does. term(i) gives the coefficient of x^i.
template <int kTerms, class V, class Term>
SB_INLINE V paired_horner(V x, Term term) {
  const V square = x * x;
  V sum = kTerms % 2 == 1 ? term(kTerms - 1) : fma(term(kTerms - 1), x, term(kTerms - 2));
  SB_UNROLL
  for (int i = (kTerms - 1) / 2 * 2 - 2; i >= 0; i -= 2) sum = fma(sum, square, fma(term(i + 1), x, term(i)));
  return sum;
}

template <class V, int kTerms>
SB_INLINE V polynomial(V x, const Element<V> (&coefficients)[kTerms]) {
  return paired_horner<kTerms>(x, [&](int i) { return splat(coefficients[i]); });
}

// Adding this rounds a small number to an integer n, and leaves n + bias in the low bits of the sum.
// Unlike a conversion to int, it is defined for every input.
template <class V>
SB_INLINE V shifter() {
  return constant<V>(0x1.8p23 + kBias<V>, 0x1.8p52 + kBias<V>);
}

// 2^n, given n + shifter, for n in the normal range.
template <class V>
SB_INLINE V power_of_two(V shifted) {
  return from_bits<V>(to_bits(shifted) << kFractionBits<V>);
}

// For a >= 0. Infinity counts as an integer.
template <class V>
SB_INLINE auto is_integer(V a) {
  const V rounder = constant<V>(0x1p23, 0x1p52);
  return (a >= rounder) | ((a + rounder) - rounder == a);
}

// v 2^n for an integer n within twice the normal range. Only the last multiplication can round.
template <class V>
SB_INLINE V scale(V v, V n) {
  const V half = fma(n, constant<V>(0.5), shifter<V>());
  const V rest = n - (half - shifter<V>());
  return v * power_of_two(half) * power_of_two(rest + shifter<V>());
}

}  // namespace sb::SB_ISA::math
