// Elementwise ops with one possible result.
#pragma once

#include "cuda/kernels/map.h"

namespace sb::cuda {

// Drops the fraction. NaN gives 0, and a value beyond the dtype's range its nearer end.
SB_INLINE uint64_t saturated(double x, DType dtype) {
  const int digits = 8 * static_cast<int>(size_of(dtype)) - (is_signed_integer(dtype) ? 1 : 0);
  const uint64_t highest = ~uint64_t{0} >> (64 - digits);
  if (x >= static_cast<double>(highest)) return highest;
  if (x > 0) return static_cast<uint64_t>(x);
  if (!is_signed_integer(dtype) || x != x) return 0;
  return x <= static_cast<double>(static_cast<int64_t>(~highest)) ? ~highest : static_cast<int64_t>(x);
}

struct IntegerFunction {
  static SB_INLINE uint64_t divided(uint64_t a, uint64_t b, bool is_signed, bool for_remainder) {
    SB_REQUIRE(b != 0, "integer division by zero");
    const bool a_below = is_signed && a >> 63 != 0, b_below = is_signed && b >> 63 != 0;
    const uint64_t top = a_below ? 0 - a : a, bottom = b_below ? 0 - b : b;
    uint64_t whole = top / bottom;
    if (a_below != b_below) whole = 0 - whole - (whole * bottom != top ? 1 : 0);
    return for_remainder ? a - whole * b : whole;
  }

  static SB_INLINE uint64_t of(IntegerOp op, uint64_t a, uint64_t b, bool is_signed) {
    const bool a_is_less = is_signed ? static_cast<int64_t>(a) < static_cast<int64_t>(b) : a < b;
    switch (op) {
      case IntegerOp::add: return a + b;
      case IntegerOp::subtract: return a - b;
      case IntegerOp::multiply: return a * b;
      case IntegerOp::maximum: return a_is_less ? b : a;
      case IntegerOp::minimum: return a_is_less ? a : b;
      default: return divided(a, b, is_signed, op == IntegerOp::remainder);
    }
  }

  static SB_INLINE uint64_t apply(const MapArguments& a, const uint64_t (&bits)[2]) {
    const DType dtype = a.out.dtype;
    return encode_integer(of(static_cast<IntegerOp>(a.op), decode_integer(bits[0], dtype),
                             decode_integer(bits[1], dtype), is_signed_integer(dtype)),
                          dtype);
  }
};

struct ComparisonFunction {
  template <class W>
  static SB_INLINE bool holds(Comparison op, W a, W b) {
    switch (op) {
      case Comparison::equal: return a == b;
      case Comparison::not_equal: return a != b;
      case Comparison::less: return a < b;
      default: return a <= b;
    }
  }

  static SB_INLINE uint64_t apply(const MapArguments& a, const uint64_t (&bits)[2]) {
    const auto op = static_cast<Comparison>(a.op);
    const DType dtype = a.inputs[0].dtype;
    if (dtype == DType::uint64) return holds(op, bits[0], bits[1]);
    if (is_float(dtype)) return holds(op, decode<double>(bits[0], dtype), decode<double>(bits[1], dtype));
    return holds(op, decode_integer(bits[0], dtype), decode_integer(bits[1], dtype));
  }
};

struct ChoiceFunction {
  static SB_INLINE uint64_t apply(const MapArguments& /*a*/, const uint64_t (&bits)[3]) {
    return bits[0] != 0 ? bits[1] : bits[2];
  }
};

struct IntegerCastFunction {
  static SB_INLINE uint64_t apply(const MapArguments& a, const uint64_t (&bits)[1]) {
    const DType from = a.inputs[0].dtype, to = a.out.dtype;
    if (!is_float(from)) return encode_integer(decode_integer(bits[0], from), to);
    const auto value = decode<double>(bits[0], from);
    return to == DType::boolean ? static_cast<uint64_t>(value != 0) : saturated(value, to);
  }
};

using IntegerArithmetic = Map<2, IntegerFunction>;
using Compare = Map<2, ComparisonFunction>;
using Choose = Map<3, ChoiceFunction>;
using CastToInteger = Map<1, IntegerCastFunction>;

}  // namespace sb::cuda
