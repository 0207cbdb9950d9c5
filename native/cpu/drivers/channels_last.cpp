// The general route would transpose such an input into its patches, and the product back into the output.
#include "cpu/drivers/channels_last.h"

#include "cpu/drivers/blocking.h"
#include "cpu/drivers/product.h"
#include "cpu/runtime/threads.h"

namespace sb {
namespace {

using Axes = std::array<ConvolutionAxis, kSpatialAxes>;

constexpr int64_t kMostTaps = 27, kMostTerms = 768, kFewestPositions = 24;

// patch[channel * taps + tap] = sources[tap][channel]. A fixed count lets the compiler use shuffles.
template <int kTaps, class T>
void interleave(const T* const* sources, int64_t taps, int64_t channels, T* __restrict patch) {
  if constexpr (kTaps > 0) {
    std::array<const T*, kTaps> from;
    std::copy_n(sources, kTaps, from.begin());
    for (int64_t channel = 0; channel < channels; ++channel) {
      for (int tap = 0; tap < kTaps; ++tap) patch[channel * kTaps + tap] = from[tap][channel];
    }
  } else {
    for (int64_t tap = 0; tap < taps; ++tap) {
      for (int64_t channel = 0; channel < channels; ++channel)
        patch[channel * taps + tap] = sources[tap][channel];
    }
  }
}

// The patches of `count` outputs from `first` on, row-major over batch and space. Padding reads `zeros`.
template <class T>
void gather_patches(const View& x, const Axes& axes, const Dims& shape, int64_t first, int64_t count,
                    const T* zeros, T* patches) {
  const int64_t channels = x.shape[1], taps = axes[0].taps * axes[1].taps * axes[2].taps;
  const auto gather = taps == 2   ? interleave<2, T>
                      : taps == 3 ? interleave<3, T>
                      : taps == 4 ? interleave<4, T>
                                  : interleave<0, T>;
  // The offset into x that an output and a tap read along an axis, if it is not padding.
  const auto offset = [&](int axis, int64_t output, int64_t tap, int64_t& to) {
    const int64_t position = output * axes[axis].stride + tap * axes[axis].dilation - axes[axis].padding;
    const bool inside = position >= 0 && position < x.shape[2 + axis];
    if (inside) to += position * x.strides[2 + axis];
    return inside;
  };
  for (int64_t line = first / shape[4], column = first % shape[4]; count > 0; ++line, column = 0) {
    std::array<const T*, kMostTaps> lines, sources;
    const int64_t tap_lines = axes[0].taps * axes[1].taps;
    for (int64_t i = 0; i < tap_lines; ++i) {
      int64_t at = line / shape[3] / shape[2] * x.strides[0];
      const bool inside = offset(0, line / shape[3] % shape[2], i / axes[1].taps, at) &&
                          offset(1, line % shape[3], i % axes[1].taps, at);
      lines[i] = inside ? static_cast<const T*>(x.data) + at : nullptr;
    }
    for (; column < shape[4] && count > 0; ++column, --count, patches += channels * taps) {
      for (int64_t tap = 0; tap < axes[2].taps; ++tap) {
        int64_t at = 0;
        const bool inside = offset(2, column, tap, at);
        for (int64_t i = 0; i < tap_lines; ++i) {
          sources[i * axes[2].taps + tap] = inside && lines[i] ? lines[i] + at : zeros;
        }
      }
      gather(sources.data(), taps, channels, patches);
    }
  }
}

bool has_dense_positions(const View& out) {
  int64_t step = out.shape[1];
  for (const int axis : {4, 3, 2, 0}) {
    if (out.shape[axis] > 1 && out.strides[axis] != step) return false;
    step *= out.shape[axis];
  }
  return out.strides[1] == 1;
}

template <class T>
bool run(const View& x, const Matrix& weights, const View* bias, const Axes& axes, const View& out) {
  const Kernels<T>& k = kernels<T>();
  const int64_t terms = weights.cols, filters = weights.rows, positions = out.size() / filters;
  const int64_t packed = PackedMatrix<T>::size(k, terms, filters);
  if (out.dtype != kDTypeOf<T> || filters < k.lanes || packed > packed_size<T>() ||
      positions < kFewestPositions) {
    return false;
  }
  const Scratch<T> storage(packed), bias_buffer(filters), zeros(x.shape[1]);
  const PackedMatrix<T> right(k, transposed(weights), storage.data());
  const T* col_bias = read_vector(k, bias, bias_buffer.data());
  std::fill_n(zeros.data(), x.shape[1], T(0));
  const double cycles = product_cycles(k, kRowUnit, filters, terms) + static_cast<double>(kRowUnit * terms);
  parallel_for(ceil_div(positions, kRowUnit), cycles, [&](int64_t begin, int64_t end) {
    const Scratch<T> patches(kRowUnit * terms);
    for (int64_t first = begin * kRowUnit; first < std::min(end * kRowUnit, positions); first += kRowUnit) {
      const int64_t rows = std::min(kRowUnit, positions - first);
      gather_patches(x, axes, out.shape, first, rows, zeros.data(), patches.data());
      right.multiply(patches.data(), terms, rows, static_cast<T*>(out.data) + first * filters, filters,
                     col_bias);
    }
  });
  return true;
}

}  // namespace

bool try_channels_last(const View& x, const Matrix& weights, const View* bias, int64_t groups,
                       const Axes& axes, const View& out) {
  if (groups != 1 || weights.cols == 0 || weights.cols > kMostTerms || x.size() == 0) return false;
  const int64_t taps = weights.cols / x.shape[1];
  const bool spreads = std::ranges::any_of(axes, [](const ConvolutionAxis& axis) { return axis.spread > 1; });
  if (taps == 1 || taps > kMostTaps || spreads || (x.strides[1] != 1 && x.shape[1] > 1)) return false;
  if (!has_dense_positions(out)) return false;
  return out.dtype == DType::float64 ? run<double>(x, weights, bias, axes, out)
                                     : run<float>(x, weights, bias, axes, out);
}

}  // namespace sb
