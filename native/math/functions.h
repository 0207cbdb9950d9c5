// The elementwise functions, by name. Each is a template over the vector type, in arithmetic.h or its own
// file. These lists generate the enums, the kernel tables and the Python names.
#pragma once

// clang-format off
#define SB_UNARY_ARITHMETIC(X) X(identity) X(sqrt) X(rsqrt) X(reciprocal) X(square) X(relu)
#define SB_BINARY_ARITHMETIC(X) X(add) X(subtract) X(multiply) X(divide) X(maximum) X(minimum)

#define SB_UNARY_MATH(X) \
  X(exp) X(log) X(tanh) X(sigmoid) X(erf) X(gelu) X(gelu_tanh) X(silu) X(sin) X(cos) \
  X(expm1) X(log1p) X(exp2) X(log2) X(log10) X(tan) X(asin) X(acos) X(atan) X(sinh) X(cosh) \
  X(asinh) X(acosh) X(atanh) X(erfc) X(erfinv) X(softplus) X(lgamma) X(digamma)
#define SB_BINARY_MATH(X) X(pow) X(atan2) X(hypot)
// clang-format on

#define SB_UNARY(X) SB_UNARY_ARITHMETIC(X) SB_UNARY_MATH(X)
#define SB_BINARY(X) SB_BINARY_ARITHMETIC(X) SB_BINARY_MATH(X)
