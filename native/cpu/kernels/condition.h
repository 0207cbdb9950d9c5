// The steps of a formula that compare and choose.
#pragma once

#include <cstdint>

#include "cpu/kernels/elementwise.h"
#include "cpu/kernels/types.h"
#include "simd/simd.h"

namespace sb::SB_ISA {

// A comparison, which gives 1 or 0, or Condition::where. Each of three operands is a run, or one value.
template <class T>
void run_condition(Condition op, const T* const* operands, const int* steps, T* y, int64_t n) {
  using V = Vec<T>;
  const auto each = [=](auto f) SB_LAMBDA {
    const T *a = operands[0], *b = operands[1], *c = operands[2];
    const V a0 = splat(*a), b0 = splat(*b), c0 = splat(*c);
    const int a_step = steps[0], b_step = steps[1], c_step = steps[2];
    for_each_vector<T>(n, [=](int64_t i, auto at) SB_LAMBDA {
      at.put(y + i, f(a_step ? at.get(a + i) : a0, b_step ? at.get(b + i) : b0, c_step ? at.get(c + i) : c0));
    });
  };
  const V one = splat(T(1)), zero{};
  switch (op) {
    case Condition::less: return each([=](V l, V r, V) SB_LAMBDA { return select(l < r, one, zero); });
    case Condition::less_equal: return each([=](V l, V r, V) SB_LAMBDA { return select(l <= r, one, zero); });
    case Condition::equal: return each([=](V l, V r, V) SB_LAMBDA { return select(l == r, one, zero); });
    default: return each([=](V test, V yes, V no) SB_LAMBDA { return select(test != zero, yes, no); });
  }
}

}  // namespace sb::SB_ISA
