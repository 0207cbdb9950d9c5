// One Adam step in one pass, with the roundings of torch's single-tensor step.
#pragma once

#include "kernels/elementwise.h"
#include "kernels/types.h"

namespace sb::SB_ISA {

template <class T>
void adam(const AdamRates& rates, const T* grad, T* param, T* mean, T* square, int64_t n) {
  const auto every = [](double value) { return splat(static_cast<T>(value)); };
  const double share = 1 - rates.beta1;
  const bool from_mean = -0.5 < share && share < 0.5;  // as `lerp`, from the nearer end
  const Vec<T> weight = every(from_mean ? share : 1 - share), beta2 = every(rates.beta2);
  const Vec<T> square_share = every(1 - rates.beta2), decay = every(rates.decay), bias = every(rates.bias);
  const Vec<T> eps = every(rates.eps), rate = every(rates.rate);
  for_each_vector<T>(n, [=](int64_t i, auto at) SB_LAMBDA {
    const Vec<T> g = at.get(grad + i), old = at.get(mean + i), move = (g - old) * weight;
    const Vec<T> m = from_mean ? old + move : g - move;
    const Vec<T> v = at.get(square + i) * beta2 + g * square_share * g;
    at.put(mean + i, m);
    at.put(square + i, v);
    at.put(param + i, at.get(param + i) * decay + m * rate / (sqrt(v) / bias + eps));
  });
}

}  // namespace sb::SB_ISA
