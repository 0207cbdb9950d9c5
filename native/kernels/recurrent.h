// One time step of one row of an LSTM or a GRU, after the two products. Gates are in torch's order.
// With a half `dtype`, only the new state is rounded. `saved` is null, or gets what the backward step needs.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "kernels/math/math.h"
#include "kernels/types.h"
#include "simd/simd.h"

namespace sb::SB_ISA {

template <class V>
SB_INLINE V round_state(V v, DType dtype) {
  if constexpr (std::is_same_v<V, F32>) {
    if (dtype != DType::float32) return round_to_half(v, dtype);
  }
  return v;
}

// Saves h, the four gates, c and tanh(new c).
template <class T>
void lstm_cell(const T* from_x, const T* from_h, T* h, T* c, int64_t n, DType dtype, T* saved) {
  for_each_vector<T>(n, [=](int64_t i, auto at) SB_LAMBDA {
    const auto gate = [=](int64_t g)
                          SB_LAMBDA { return at.get(from_h + g * n + i) + at.get(from_x + g * n + i); };
    const Vec<T> input = math::sigmoid(gate(0)), forget = math::sigmoid(gate(1));
    const Vec<T> candidate = math::tanh(gate(2)), output = math::sigmoid(gate(3)), old = at.get(c + i);
    if (saved) {
      at.put(saved + i, at.get(h + i));
      at.put(saved + n + i, input);
      at.put(saved + 2 * n + i, forget);
      at.put(saved + 3 * n + i, candidate);
      at.put(saved + 4 * n + i, output);
      at.put(saved + 5 * n + i, old);
    }
    at.put(c + i, round_state(forget * old + input * candidate, dtype));
    at.put(h + i, output);
  });
  // A second loop, so that the processor can overlap the long dependent chains of neighbouring vectors.
  for_each_vector<T>(n, [=](int64_t i, auto at) SB_LAMBDA {
    const Vec<T> squashed = math::tanh(at.get(c + i));
    if (saved) at.put(saved + 6 * n + i, squashed);
    at.put(h + i, round_state(at.get(h + i) * squashed, dtype));
  });
}

// Saves h, the three gates and the hidden part of the last.
template <class T>
void gru_cell(const T* from_x, const T* from_h, T* h, int64_t n, DType dtype, T* saved) {
  for_each_vector<T>(n, [=](int64_t i, auto at) SB_LAMBDA {
    const Vec<T> reset = math::sigmoid(at.get(from_h + i) + at.get(from_x + i));
    const Vec<T> update = math::sigmoid(at.get(from_h + n + i) + at.get(from_x + n + i));
    const Vec<T> recalled = at.get(from_h + 2 * n + i), old = at.get(h + i);
    const Vec<T> fresh = math::tanh(at.get(from_x + 2 * n + i) + recalled * reset);
    if (saved) {
      at.put(saved + i, old);
      at.put(saved + n + i, reset);
      at.put(saved + 2 * n + i, update);
      at.put(saved + 3 * n + i, fresh);
      at.put(saved + 4 * n + i, recalled);
    }
    at.put(h + i, round_state((old - fresh) * update + fresh, dtype));
  });
}

// From the gradients dh and dc of the new state, gives those of the gates, and leaves that of the old c in
// dc.
template <class T>
void lstm_cell_backward(const T* saved, const T* dh, T* dc, T* d_gates, int64_t n) {
  for_each_vector<T>(n, [=](int64_t i, auto at) SB_LAMBDA {
    const auto value = [=](int64_t slot) SB_LAMBDA { return at.get(saved + slot * n + i); };
    const Vec<T> input = value(1), forget = value(2), candidate = value(3), output = value(4),
                 squashed = value(6);
    const Vec<T> of_h = at.get(dh + i), of_c = at.get(dc + i) + of_h * output * (T(1) - squashed * squashed);
    at.put(d_gates + i, of_c * candidate * (T(1) - input) * input);
    at.put(d_gates + n + i, of_c * value(5) * (T(1) - forget) * forget);
    at.put(d_gates + 2 * n + i, of_c * input * (T(1) - candidate * candidate));
    at.put(d_gates + 3 * n + i, of_h * squashed * (T(1) - output) * output);
    at.put(dc + i, of_c * forget);
  });
}

// Leaves in dh the part of the old h's gradient that does not pass through the gates.
template <class T>
void gru_cell_backward(const T* saved, T* dh, T* d_from_x, T* d_from_h, int64_t n) {
  for_each_vector<T>(n, [=](int64_t i, auto at) SB_LAMBDA {
    const auto value = [=](int64_t slot) SB_LAMBDA { return at.get(saved + slot * n + i); };
    const Vec<T> reset = value(1), update = value(2), fresh = value(3), of_h = at.get(dh + i);
    const Vec<T> of_fresh = of_h * (T(1) - update) * (T(1) - fresh * fresh);
    const Vec<T> of_reset = of_fresh * value(4) * (T(1) - reset) * reset;
    const Vec<T> of_update = of_h * (value(0) - fresh) * (T(1) - update) * update;
    at.put(d_from_x + i, of_reset);
    at.put(d_from_h + i, of_reset);
    at.put(d_from_x + n + i, of_update);
    at.put(d_from_h + n + i, of_update);
    at.put(d_from_x + 2 * n + i, of_fresh);
    at.put(d_from_h + 2 * n + i, of_fresh * reset);
    at.put(dh + i, of_h * update);
  });
}

}  // namespace sb::SB_ISA
