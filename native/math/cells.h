// One time step of an LSTM or a GRU after its two products, for one vector of hidden units, which `at` gets
// and puts. Each pointer is to those units' first values; a row's next gate is n further on. Gates are in
// torch's order, but for the blending GRU's. With a half `dtype`, only the new state is rounded. `saved` is
// null, or gets what the backward step needs.
#pragma once

#include "math/halves.h"
#include "math/sigmoid.h"
#include "math/tanh.h"

namespace sb::SB_ISA {

SB_INLINE F64 round_state(F64 v, DType /*dtype*/) { return v; }
SB_INLINE F32 round_state(F32 v, DType dtype) {
  return dtype == DType::float32 ? v : round_to_half(v, dtype);
}

// The first half of an LSTM's step, which leaves the output gate in h. Saves h, the four gates and c.
template <class T, class Access>
SB_INLINE void lstm_memory(const T* from_x, const T* from_h, T* h, T* c, int64_t n, DType dtype, T* saved,
                           Access at) {
  const Vec<T> input = math::sigmoid(at.get(from_h) + at.get(from_x));
  const Vec<T> forget = math::sigmoid(at.get(from_h + n) + at.get(from_x + n));
  const Vec<T> candidate = math::tanh(at.get(from_h + 2 * n) + at.get(from_x + 2 * n));
  const Vec<T> output = math::sigmoid(at.get(from_h + 3 * n) + at.get(from_x + 3 * n)), old = at.get(c);
  if (saved) {
    at.put(saved, at.get(h));
    at.put(saved + n, input);
    at.put(saved + 2 * n, forget);
    at.put(saved + 3 * n, candidate);
    at.put(saved + 4 * n, output);
    at.put(saved + 5 * n, old);
  }
  at.put(c, round_state(forget * old + input * candidate, dtype));
  at.put(h, output);
}

// The second half. Saves tanh(new c).
template <class T, class Access>
SB_INLINE void lstm_output(T* h, const T* c, int64_t n, DType dtype, T* saved, Access at) {
  const Vec<T> squashed = math::tanh(at.get(c));
  if (saved) at.put(saved + 6 * n, squashed);
  at.put(h, round_state(at.get(h) * squashed, dtype));
}

template <class V>
struct GruGates {
  V reset, update, recalled, fresh;  // `recalled` is the hidden part of `fresh`
};

// The reset and update gates start at these places; the third follows them.
template <class T, class Access>
SB_INLINE GruGates<Vec<T>> gru_gates(const T* from_x, const T* from_h, int64_t reset_at, int64_t update_at,
                                     int64_t n, Access at) {
  const Vec<T> reset = math::sigmoid(at.get(from_h + reset_at) + at.get(from_x + reset_at));
  const Vec<T> update = math::sigmoid(at.get(from_h + update_at) + at.get(from_x + update_at));
  const Vec<T> recalled = at.get(from_h + 2 * n);
  return {reset, update, recalled, math::tanh(at.get(from_x + 2 * n) + recalled * reset)};
}

// Saves h, the three gates and the hidden part of the last.
template <class T, class Access>
SB_INLINE void gru_step(const T* from_x, const T* from_h, T* h, int64_t n, DType dtype, T* saved, Access at) {
  const auto [reset, update, recalled, fresh] = gru_gates(from_x, from_h, 0, n, n, at);
  const Vec<T> old = at.get(h);
  if (saved) {
    at.put(saved, old);
    at.put(saved + n, reset);
    at.put(saved + 2 * n, update);
    at.put(saved + 3 * n, fresh);
    at.put(saved + 4 * n, recalled);
  }
  at.put(h, round_state((old - fresh) * update + fresh, dtype));
}

template <class T, class Access>
SB_INLINE void blending_gru_step(const T* from_x, const T* from_h, T* h, int64_t n, DType dtype, Access at) {
  const auto gates = gru_gates(from_x, from_h, n, 0, n, at);
  at.put(h, round_state(gates.update * at.get(h) + (T(1) - gates.update) * gates.fresh, dtype));
}

// From the gradients dh and dc of the new state, gives those of the gates, and leaves the old c's in dc.
template <class T, class Access>
SB_INLINE void lstm_step_backward(const T* saved, const T* dh, T* dc, T* d_gates, int64_t n, Access at) {
  const Vec<T> input = at.get(saved + n), forget = at.get(saved + 2 * n), candidate = at.get(saved + 3 * n);
  const Vec<T> output = at.get(saved + 4 * n), old = at.get(saved + 5 * n), squashed = at.get(saved + 6 * n);
  const Vec<T> of_h = at.get(dh), of_c = at.get(dc) + of_h * output * (T(1) - squashed * squashed);
  at.put(d_gates, of_c * candidate * (T(1) - input) * input);
  at.put(d_gates + n, of_c * old * (T(1) - forget) * forget);
  at.put(d_gates + 2 * n, of_c * input * (T(1) - candidate * candidate));
  at.put(d_gates + 3 * n, of_h * squashed * (T(1) - output) * output);
  at.put(dc, of_c * forget);
}

// Leaves in dh the part of the old h's gradient that does not pass through the gates.
template <class T, class Access>
SB_INLINE void gru_step_backward(const T* saved, T* dh, T* d_from_x, T* d_from_h, int64_t n, Access at) {
  const Vec<T> old = at.get(saved), reset = at.get(saved + n), update = at.get(saved + 2 * n);
  const Vec<T> fresh = at.get(saved + 3 * n), recalled = at.get(saved + 4 * n), of_h = at.get(dh);
  const Vec<T> of_fresh = of_h * (T(1) - update) * (T(1) - fresh * fresh);
  const Vec<T> of_reset = of_fresh * recalled * (T(1) - reset) * reset;
  const Vec<T> of_update = of_h * (old - fresh) * (T(1) - update) * update;
  at.put(d_from_x, of_reset);
  at.put(d_from_h, of_reset);
  at.put(d_from_x + n, of_update);
  at.put(d_from_h + n, of_update);
  at.put(d_from_x + 2 * n, of_fresh);
  at.put(d_from_h + 2 * n, of_fresh * reset);
  at.put(dh, of_h * update);
}

}  // namespace sb::SB_ISA
