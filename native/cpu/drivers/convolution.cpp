#include "cpu/drivers/convolution.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "base/positions.h"
#include "cpu/drivers/channels_last.h"
#include "cpu/drivers/depthwise.h"
#include "cpu/drivers/direct.h"
#include "cpu/drivers/movement.h"
#include "cpu/drivers/product.h"
#include "cpu/drivers/rows.h"
#include "cpu/drivers/sliding.h"
#include "cpu/runtime/isa.h"
#include "cpu/runtime/scratch.h"
#include "cpu/runtime/threads.h"

namespace sb {
namespace {

using Axes = std::array<ConvolutionAxis, kSpatialAxes>;

// The matrix [terms, output positions] of one group of x, with positions row-major over batch and space.
template <class T>
class Patches {
 public:
  Patches(const Kernels<T>& k, const View& x, const Axes& axes, const Dims& out_shape, int64_t offset)
      : k_(k), x_(x), axes_(axes), out_(out_shape), offset_(offset) {}

  void operator()(int64_t first_term, int64_t terms, int64_t first_col, int64_t cols, T* to,
                  int64_t width) const {
    for (int64_t start = 0; start < cols; start += width) {
      T* panel = to + start * terms;
      const int64_t end = std::min(width, cols - start);
      std::fill_n(panel, terms * width, T(0));
      for (int64_t j = 0; j < end;) {
        j += gather_run(first_term, terms, first_col + start + j, end - j, panel + j, width);
      }
    }
  }

 private:
  // The index into x that an output and a tap read along an axis, or -1 for a zero.
  [[nodiscard]] int64_t source(int axis, int64_t output, int64_t tap) const {
    const ConvolutionAxis& a = axes_[axis];
    int64_t position = output * a.stride + tap * a.dilation - a.padding;
    if (position < 0) return -1;
    if (a.spread > 1) {
      if (position % a.spread != 0) return -1;
      position /= a.spread;
    }
    return position < x_.shape[2 + axis] ? position : -1;
  }

  // Gathers up to `most` columns that lie in one line of the output, and tells how many that was.
  int64_t gather_run(int64_t first_term, int64_t terms, int64_t col, int64_t most, T* to,
                     int64_t width) const {
    const int64_t line = col / out_[4], first = col % out_[4], count = std::min(most, out_[4] - first);
    const int64_t image = offset_ + line / out_[3] / out_[2] * x_.strides[0];
    const int64_t taps = axes_[0].taps * axes_[1].taps * axes_[2].taps;
    // Each tap's geometry is worked out once, and then serves every channel.
    for (int64_t term = 0; term < std::min(taps, terms); ++term) {
      const int64_t tap = (first_term + term) % taps, tap_line = tap / axes_[2].taps,
                    tap_x = tap % axes_[2].taps;
      const int64_t z = source(0, line / out_[3] % out_[2], tap_line / axes_[1].taps);
      const int64_t y = source(1, line % out_[3], tap_line % axes_[1].taps);
      if (z < 0 || y < 0) continue;
      int64_t low = 0, high = count - 1;
      while (low <= high && source(2, first + low, tap_x) < 0) ++low;
      while (low <= high && source(2, first + high, tap_x) < 0) --high;
      if (low > high) continue;
      int64_t gap = 1;  // between outputs that read a real value
      while (low + gap < high && source(2, first + low + gap, tap_x) < 0) ++gap;
      const int64_t n = (high - low) / gap + 1,
                    step = gap * axes_[2].stride / axes_[2].spread * x_.strides[4];
      const int64_t at = image + (first_term + term) / taps * x_.strides[1] + z * x_.strides[2] +
                         y * x_.strides[3] + source(2, first + low, tap_x) * x_.strides[4];
      const int64_t channels = ceil_div(terms - term, taps);
      T* target = to + term * width + low;
      k_.read_matrix({x_.at(at), x_.dtype, channels, n, x_.strides[1], step}, target, taps * width);
      for (int64_t channel = 0; gap > 1 && channel < channels; ++channel) {
        T* row = target + channel * taps * width;
        for (int64_t i = n - 1; i > 0; --i) row[i * gap] = std::exchange(row[i], T(0));
      }
    }
    return count;
  }

  const Kernels<T>& k_;
  const View& x_;
  const Axes& axes_;
  const Dims& out_;
  int64_t offset_;
};

bool is_pointwise(const View& x, const Axes& axes, const View& out) {
  for (int i = 0; i < kSpatialAxes; ++i) {
    const ConvolutionAxis& a = axes[i];
    if (a.taps != 1 || a.stride != 1 || a.padding != 0 || a.spread != 1) return false;
    if (x.shape[2 + i] != out.shape[2 + i]) return false;
  }
  return true;
}

}  // namespace

void convolution(const View& x, const Matrix& weights, const View* bias, int64_t groups, const Axes& axes,
                 const View& out) {
  if (out.size() == 0 || try_sliding(x, weights, bias, groups, axes, out)) return;
  if (try_direct(x, weights, bias, groups, axes, out)) return;
  if (try_depthwise(x, weights, bias, groups, axes, out)) return;
  if (try_channels_last(x, weights, bias, groups, axes, out)) return;
  // One product covers the whole batch when the layout of the output allows it.
  const int first_axis = positions_of(out, 0).shape.size() <= 1 ? 0 : 2;
  const int64_t images = first_axis == 0 ? 1 : out.shape[0];
  Loop<1> outputs = positions_of(out, first_axis), inputs = positions_of(x, first_axis);
  if (outputs.shape.size() > 1) throw std::invalid_argument("the output's spatial axes must be dense");
  const bool pointwise = is_pointwise(x, axes, out) && inputs.shape.size() <= 1;
  const auto cols = outputs.pop();
  const int64_t input_step = inputs.pop().second[0];
  const int64_t rows = out.shape[1] / groups, channels = x.shape[1] / groups;

  with_compute_type(out.dtype, [&]<class T>(T) {
    const Kernels<T>& k = kernels<T>();
    const Scratch<T> bias_buffer(out.shape[1]);
    const T* row_bias = read_vector(k, bias, bias_buffer.data());
    const auto run = [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t image = i / groups, row = i % groups * rows;
        const int64_t offset = image * x.strides[0] + i % groups * channels * x.strides[1];
        const Patches<T> patches(k, x, axes, out.shape, offset);
        multiply<T>(k, {.a = part(weights, row, rows, 0, weights.cols),
                        .b = {x.at(offset), x.dtype, weights.cols, cols.first, x.strides[1], input_step},
                        .c = {out.at(image * out.strides[0] + row * out.strides[1]), out.dtype, rows,
                              cols.first, out.strides[1], cols.second[0]},
                        .row_bias = row_bias ? row_bias + row : nullptr,
                        .pack_b = pointwise ? Packer<T>() : Packer<T>(patches)});
      }
    };
    const double cycles = 500 + product_cycles(k, rows + 16, cols.first, weights.cols);
    if (images * groups < int64_t{2} * threads_for(cycles) - 1) return run(0, images * groups);
    parallel_for(images * groups, cycles, run);
  });
}

void convolution_weight_gradient(const View& x, const Matrix& weights, int64_t groups, const Axes& axes,
                                 const View& grad) {
  constexpr int64_t kRun = 128;  // positions gathered at a time, and then transposed
  if (weights.rows == 0 || weights.cols == 0 || try_direct_gradient(x, weights, groups, axes, grad)) return;
  Loop<1> outputs = grad.size() > 0 ? positions_of(grad, 0) : Loop<1>{{0}, {{1}}};
  if (outputs.shape.size() > 1) {
    const Scratch<char> storage(grad.size() * size_of(grad.dtype));
    const View merged = by_channel(grad, storage.data());
    copy(grad, merged);
    return convolution_weight_gradient(x, weights, groups, axes, merged);
  }
  const auto positions = outputs.pop();
  const int64_t rows = grad.shape[1] / groups, channels = x.shape[1] / groups;

  with_compute_type(grad.dtype, [&]<class T>(T) {
    const Kernels<T>& k = kernels<T>();
    const auto run = [&](int64_t begin, int64_t end) {
      for (int64_t group = begin; group < end; ++group) {
        const Patches<T> patches(k, x, axes, grad.shape, group * channels * x.strides[1]);
        const auto pack = [&](int64_t first, int64_t count, int64_t first_term, int64_t terms, T* to,
                              int64_t width) {
          const Scratch<T> gathered(width * kRun);
          for (int64_t term = 0; term < terms; term += width) {
            for (int64_t i = 0; i < count; i += kRun) {
              const int64_t some_terms = std::min(width, terms - term), n = std::min(kRun, count - i);
              patches(first_term + term, some_terms, first + i, n, gathered.data(), kRun);
              k.pack(transposed(dense_matrix(gathered.data(), some_terms, n, kRun)),
                     to + term * count + i * width, width);
            }
          }
        };
        multiply<T>(k, {.a = {grad.at(group * rows * grad.strides[1]), grad.dtype, rows, positions.first,
                              grad.strides[1], positions.second[0]},
                        .b = {nullptr, x.dtype, positions.first, weights.cols, 0, 0},
                        .c = part(weights, group * rows, rows, 0, weights.cols),
                        .pack_b = pack});
      }
    };
    if (groups == 1) return run(0, 1);
    parallel_for(groups, product_cycles(k, rows + 16, weights.cols, positions.first), run);
  });
}

}  // namespace sb
