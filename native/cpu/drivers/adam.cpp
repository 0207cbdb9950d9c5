#include "cpu/drivers/adam.h"

#include "cpu/drivers/runs.h"
#include "cpu/runtime/isa.h"

namespace sb {

void adam(const AdamRates& rates, const View& grad, const View& param, const View& mean, const View& square) {
  with_compute_type(param.dtype, [&]<class T>(T) {
    const Kernels<T>& k = kernels<T>();
    parallel_for(param.size(), 2 * kMathCycles, [&](int64_t begin, int64_t end) {
      const auto part = [&](const View& view) { return static_cast<T*>(view.at(begin)); };
      k.adam(rates, part(grad), part(param), part(mean), part(square), end - begin);
    });
  });
}

}  // namespace sb
