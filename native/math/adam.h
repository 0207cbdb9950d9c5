// One Adam step, with the roundings of torch's single-tensor step.
#pragma once

#include "base/types.h"
#include "simd/simd.h"

namespace sb::SB_ISA {

template <class T>
class AdamStep {
 public:
  SB_INLINE explicit AdamStep(const AdamRates& rates)
      : from_mean_(-0.5 < 1 - rates.beta1 && 1 - rates.beta1 < 0.5),
        weight_(every(from_mean_ ? 1 - rates.beta1 : 1 - (1 - rates.beta1))),
        beta2_(every(rates.beta2)),
        square_share_(every(1 - rates.beta2)),
        decay_(every(rates.decay)),
        bias_(every(rates.bias)),
        eps_(every(rates.eps)),
        rate_(every(rates.rate)) {}

  // `at` gets and puts one vector.
  template <class Access>
  SB_INLINE void take(const T* grad, T* param, T* mean, T* square, Access at) const {
    const Vec<T> g = at.get(grad), old = at.get(mean), move = (g - old) * weight_;
    const Vec<T> m = from_mean_ ? old + move : g - move;
    const Vec<T> v = at.get(square) * beta2_ + g * square_share_ * g;
    at.put(mean, m);
    at.put(square, v);
    at.put(param, at.get(param) * decay_ + m * rate_ / (sqrt(v) / bias_ + eps_));
  }

 private:
  static SB_INLINE Vec<T> every(double value) { return splat(static_cast<T>(value)); }

  bool from_mean_;  // as `lerp`, from the nearer end
  Vec<T> weight_, beta2_, square_share_, decay_, bias_, eps_, rate_;
};

}  // namespace sb::SB_ISA
