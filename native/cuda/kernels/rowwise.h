// Softmax and the layer norm, with a block for each row.
#pragma once

#include "cuda/kernels/team.h"
#include "math/exp.h"
#include "math/log.h"

namespace sb::cuda {

// `out` may be x.
template <class T>
struct SoftmaxRows {
  using Arguments = SoftmaxArguments;
  static constexpr int kThreads = kBlockThreads;
  enum Array : uint8_t { kOut, kX, kMask, kLogSums, kPlace };

  static SB_INLINE void run(const Arguments& a, int64_t block) {
    int64_t at[5];
    locate(a.rows.layout, block, at);
    const int64_t seen = a.causal ? lesser(a.first_seen + at[kPlace], a.rows.length) : a.rows.length;
    const Team<> row(a.x, at[kX], a.rows.steps[kX], seen);
    const auto masked = [&](int64_t i, T x) {
      if (!a.mask.data) return x;
      const uint64_t bits = fetch(a.mask, at[kMask] + i * a.rows.steps[kMask]);
      if (a.mask.dtype != DType::boolean) return x + decode_float<T>(bits, a.mask.dtype);
      return x + (bits != 0 ? T(0) : -math::infinity<T>());
    };
    T top = row.maximum<T>(masked);
    const bool all_masked = a.kind == Softmax::safe && top == -math::infinity<T>();
    if (all_masked) top = 0;
    auto total = static_cast<T>(
        row.sum<T>(Term::value, 0, [&](int64_t i, T x) { return math::exp(masked(i, x) - top); }));
    if (all_masked && total == 0) total = 1;
    const T shift = math::log(total);
    row.for_each<T>([&](int64_t i, T x) {
      const T below = masked(i, x) - top;
      write(a.out, at[kOut] + i * a.rows.steps[kOut],
            a.kind == Softmax::log ? below - shift : math::exp(below) / total);
    });
    for (int64_t i = seen + thread_index(); i < a.rows.length; i += block_threads()) {
      write(a.out, at[kOut] + i * a.rows.steps[kOut], T(0));
    }
    if (a.log_sums && thread_index() == 0) item<T>(a.log_sums, at[kLogSums]) = shift + top;
  }
};

template <class T>
struct SoftmaxGradient {
  using Arguments = SoftmaxGradientArguments;
  static constexpr int kThreads = kBlockThreads;

  static SB_INLINE void run(const Arguments& a, int64_t block) {
    const int64_t start = block * a.length;
    const Team<> row(elements_at(a.dp, sizeof(T) == 8 ? DType::float64 : DType::float32), start, 1, a.length);
    const auto weighted = [&](int64_t i, T x) { return x * item<T>(a.p, start + i); };
    const auto total = static_cast<T>(row.sum<T>(Term::value, 0, weighted));
    row.for_each<T>([&](int64_t i, T dp) { item<T>(a.dp, start + i) = weighted(i, dp - total); });
  }
};

template <class T>
struct LayerNorm {
  using Arguments = NormArguments;
  static constexpr int kThreads = kBlockThreads;

  static SB_INLINE void run(const Arguments& a, int64_t block) {
    int64_t at[2];
    locate(a.rows.layout, block, at);
    const Team<> row(a.x, at[1], a.rows.steps[1], a.rows.length);
    const auto [centre, scale] = scalar::norm_statistics<T>(
        a.rows.length, a.eps,
        [&](Term term, double mean) { return row.sum<T>(term, mean, [](int64_t, T x) { return x; }); });
    row.for_each<T>([&, centre = centre, scale = scale](int64_t i, T x) {
      const T weight = a.weight.data ? read<T>(a.weight, i * a.weight_step) : T(1);
      const T bias = a.bias.data ? read<T>(a.bias, i * a.bias_step) : T(-0.0);
      write(a.out, at[0] + i * a.rows.steps[0], scalar::normalised(x, centre, scale, weight, bias));
    });
    if (!a.centres || thread_index() != 0) return;
    item<T>(a.centres, block) = centre;
    item<T>(a.scales, block) = scale;
  }
};

}  // namespace sb::cuda
