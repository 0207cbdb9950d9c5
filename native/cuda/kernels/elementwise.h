// Floating elementwise ops. The driver spells each formula as a struct that calls the functions of `step`.
#pragma once

#include "cuda/kernels/map.h"
#include "math/arithmetic.h"
#include "math/math.h"
#include "math/statistics.h"

namespace sb::cuda {

namespace step {

#define SB_USE_ARITHMETIC(name) using scalar::arithmetic::name;
#define SB_USE_MATH(name) using math::name;
SB_UNARY_ARITHMETIC(SB_USE_ARITHMETIC)
SB_BINARY_ARITHMETIC(SB_USE_ARITHMETIC)
SB_UNARY_MATH(SB_USE_MATH)
SB_BINARY_MATH(SB_USE_MATH)
using scalar::abs;
using scalar::copysign;

SB_INLINE float floor(float x) { return __builtin_floorf(x); }
SB_INLINE double floor(double x) { return __builtin_floor(x); }
SB_INLINE float rint(float x) { return __builtin_rintf(x); }
SB_INLINE double rint(double x) { return __builtin_rint(x); }

// Long division in base 2, where every step is exact. CUDA's own starts from an approximate quotient.
template <class T>
SB_INLINE T fmod(T x, T divisor) {
  T rest = abs(x), part = abs(divisor);
  if (!(rest < math::infinity<T>() && part > 0)) return math::not_a_number<T>();
  int doublings = 0;
  for (; part + part <= rest; ++doublings) part += part;
  for (; doublings >= 0; --doublings, part *= T(0.5)) rest -= rest >= part ? part : T(0);
  return copysign(rest, x);
}

template <class T>
SB_INLINE T less(T a, T b) {
  return a < b ? T(1) : T(0);
}
template <class T>
SB_INLINE T less_equal(T a, T b) {
  return a <= b ? T(1) : T(0);
}
template <class T>
SB_INLINE T equal(T a, T b) {
  return a == b ? T(1) : T(0);
}
template <class T>
SB_INLINE T where(T test, T yes, T no) {
  return test != 0 ? yes : no;
}

}  // namespace step

// Formula::of(inputs, the result's dtype) computes in T.
template <class T, int kInputs, class Formula>
struct InFloats {
  static SB_INLINE uint64_t apply(const MapArguments& a, const uint64_t (&bits)[kInputs]) {
    T x[kInputs];
    SB_UNROLL
    for (int i = 0; i < kInputs; ++i) x[i] = decode<T>(bits[i], a.inputs[i].dtype);
    return encode(Formula::of(x, a.out.dtype), a.out.dtype);
  }
};

template <class T, int kInputs, class Formula>
using Evaluate = Map<kInputs, InFloats<T, kInputs, Formula>>;

struct Normalised {
  template <class T>
  static SB_INLINE T of(const T (&x)[5], DType /*dtype*/) {
    return scalar::normalised(x[0], x[1], x[2], x[3], x[4]);
  }
};

template <class T>
using Standardise = Evaluate<T, 5, Normalised>;

}  // namespace sb::cuda
