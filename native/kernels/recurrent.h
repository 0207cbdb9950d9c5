// One time step of one row of an LSTM or a GRU, after the two products. Gates are in torch's order.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "kernels/math/math.h"
#include "kernels/types.h"
#include "simd/simd.h"

namespace sb::SB_ISA {

// Calls body with the rounding that follows every operation, as it would if each were a separate op.
template <class T, class Body>
SB_INLINE void with_rounding(DType dtype, Body body) {
  if constexpr (std::is_same_v<T, float>) {
    if (dtype != DType::float32) return body([dtype](F32 v) SB_LAMBDA { return round_to_half(v, dtype); });
  }
  body([](Vec<T> v) SB_LAMBDA { return v; });
}

template <class T>
void lstm_cell(const T* from_x, const T* from_h, T* h, T* c, int64_t n, DType dtype) {
  with_rounding<T>(dtype, [=](auto r) SB_LAMBDA {
    for_each_vector<T>(n, [=](int64_t i, auto at) SB_LAMBDA {
      const auto gate = [=](int64_t g)
                            SB_LAMBDA { return r(at.get(from_h + g * n + i) + at.get(from_x + g * n + i)); };
      const Vec<T> input = r(math::sigmoid(gate(0))), forget = r(math::sigmoid(gate(1)));
      const Vec<T> candidate = r(math::tanh(gate(2))), output = r(math::sigmoid(gate(3)));
      at.put(c + i, r(r(forget * at.get(c + i)) + r(input * candidate)));
      at.put(h + i, output);
    });
    // A second loop, so that the processor can overlap the long dependent chains of neighbouring vectors.
    for_each_vector<T>(n, [=](int64_t i, auto at)
                              SB_LAMBDA { at.put(h + i, r(at.get(h + i) * r(math::tanh(at.get(c + i))))); });
  });
}

template <class T>
void gru_cell(const T* from_x, const T* from_h, T* h, int64_t n, DType dtype) {
  with_rounding<T>(dtype, [=](auto r) SB_LAMBDA {
    for_each_vector<T>(n, [=](int64_t i, auto at) SB_LAMBDA {
      const Vec<T> reset = r(math::sigmoid(r(at.get(from_h + i) + at.get(from_x + i))));
      const Vec<T> update = r(math::sigmoid(r(at.get(from_h + n + i) + at.get(from_x + n + i))));
      const Vec<T> fresh =
          r(math::tanh(r(at.get(from_x + 2 * n + i) + r(at.get(from_h + 2 * n + i) * reset))));
      at.put(h + i, r(r(r(at.get(h + i) - fresh) * update) + fresh));
    });
  });
}

}  // namespace sb::SB_ISA
