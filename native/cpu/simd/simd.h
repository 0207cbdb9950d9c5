// The vector layer. A kernel includes only this header; the build picks the instruction set.
//
// Vectors are the compiler's vector types, so + - * / & | ^ << >> and comparisons are built in, and the
// scalar path is the width-1 case on plain numbers. Each instruction set adds the few operations that have
// no operator. Everything lives in namespace sb::SB_ISA, so copies cannot collide at link time.
#pragma once

#include <cstdint>

// A GPU thread is the width-1 case too, and its compiler has its own words for these two.
#if !defined(SB_INLINE)
// Sanitizer builds do not optimise, and forced inlining would make them several times slower to compile.
#if defined(__OPTIMIZE__)
#define SB_INLINE __attribute__((always_inline)) inline
#else
#define SB_INLINE inline
#endif
#define SB_UNROLL _Pragma("GCC unroll 16")
#endif

#if defined(SB_AVX512)
#include "simd/avx512.h"
#elif defined(SB_AVX2)
#include "simd/avx2.h"
#elif defined(SB_NEON)
#include "simd/neon.h"
#else
#include "simd/scalar.h"
#endif

namespace sb::SB_ISA {

template <class V>
struct Traits;
template <>
struct Traits<F32> {
  using Element = float;
  using Int = I32;
  using Bits = U32;
};
template <>
struct Traits<F64> {
  using Element = double;
  using Int = I64;
  using Bits = U64;
};

template <class V>
using Element = typename Traits<V>::Element;
template <class V>
using Int = typename Traits<V>::Int;
template <class V>
using Bits = typename Traits<V>::Bits;

F32 vector_of(float);
F64 vector_of(double);
template <class T>
using Vec = decltype(vector_of(T{}));
template <class T>
constexpr int kLanes = sizeof(Vec<T>) / sizeof(T);

// Subtracting +0 keeps every value, -0 included, and compiles to a broadcast.
SB_INLINE F32 splat(float x) { return x - F32{}; }
SB_INLINE F64 splat(double x) { return x - F64{}; }

template <class T>
SB_INLINE Vec<T> load(const T* from) {
  Vec<T> v;
  __builtin_memcpy(&v, from, sizeof v);
  return v;
}

template <class T>
SB_INLINE void store(T* to, Vec<T> v) {
  __builtin_memcpy(to, &v, sizeof v);
}

SB_INLINE F64 load_wide(const double* from) { return load(from); }

template <class V>
SB_INLINE Bits<V> to_bits(V v) {
  return __builtin_bit_cast(Bits<V>, v);
}

template <class V>
SB_INLINE V from_bits(Bits<V> bits) {
  return __builtin_bit_cast(V, bits);
}

template <class Mask, class V>
SB_INLINE V select(Mask mask, V yes, V no) {
  return mask ? yes : no;
}

// Where comparisons have registers of their own, an overload saves the trip through a vector mask.
template <class V>
SB_INLINE bool any_less(V a, V b) {
  return any(a < b);
}

// Both give b when either value is NaN, or when the two compare equal.
template <class V>
SB_INLINE V min(V a, V b) {
  return a < b ? a : b;
}
template <class V>
SB_INLINE V max(V a, V b) {
  return a > b ? a : b;
}

template <class V>
SB_INLINE Bits<V> sign_bit(V v) {
  return to_bits(v) & to_bits(splat(Element<V>(-0.0)));
}

template <class V>
SB_INLINE V abs(V v) {
  return from_bits<V>(to_bits(v) & ~to_bits(splat(Element<V>(-0.0))));
}

template <class V>
SB_INLINE V copysign(V magnitude, V sign) {
  return from_bits<V>(to_bits(abs(magnitude)) | sign_bit(sign));
}

}  // namespace sb::SB_ISA
