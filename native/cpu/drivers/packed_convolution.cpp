#include "cpu/drivers/packed_convolution.h"

#include "cpu/drivers/movement.h"
#include "cpu/drivers/panel_product.h"
#include "cpu/runtime/isa.h"
#include "cpu/runtime/threads.h"

namespace sb {
namespace {

using Axes = std::array<ConvolutionAxis, kSpatialAxes>;

template <class T>
View channels_last(T* data, const Dims& shape) {
  const Dims stored = dense_strides({shape[0], shape[2], shape[3], shape[4], shape[1]});
  return {data, kDTypeOf<T>, shape, {stored[0], 1, stored[1], stored[2], stored[3]}};
}

// Fills `padded`, which starts where the first output's first tap reads.
template <class T>
void pad(View x, const Axes& axes, View padded) {
  T zero = 0;
  const auto clear = [&](const View& border) {
    copy({&zero, border.dtype, border.shape, Dims(border.ndim(), 0)}, border);
  };
  for (int axis = 2; axis < x.ndim(); ++axis) {
    const int64_t size = padded.shape[axis], padding = axes[axis - 2].padding;
    const int64_t start = std::clamp<int64_t>(padding, 0, size);
    const int64_t end = std::clamp(padding + x.shape[axis], start, size);
    clear(padded.slice(axis, 0, start));
    clear(padded.slice(axis, end, size - end));
    if (start == end) return;
    padded = padded.slice(axis, start, end - start);
    x = x.slice(axis, start - padding, end - start);
  }
  copy(x, padded);
}

// Every fourth channel of a tap belongs to one chain. In this copy those are neighbours, and the pixels lie
// an odd number of lines apart, so that the taps of a tile share no cache set.
template <class T>
struct SeparatedPixels {
  static constexpr int64_t kLine = 64 / sizeof(T);
  int64_t chain_stride, pixel_stride;

  explicit SeparatedPixels(int64_t channels)
      : chain_stride(ceil_div(channels, kChains)),
        pixel_stride((ceil_div(kChains * chain_stride, kLine) | 1) * kLine) {}

  [[nodiscard]] int64_t place(int64_t channel) const {
    return channel % kChains * chain_stride + channel / kChains;
  }

  // As `pad`, for an x whose channels are neighbours.
  void fill(const View& x, const Axes& axes, const View& padded) const {
    const Kernels<T>& k = kernels<T>();
    const Dims& n = padded.shape;
    parallel_for(
        n[0] * n[2] * n[3], static_cast<double>(n[4] * pixel_stride), [&](int64_t begin, int64_t end) {
          T* to = static_cast<T*>(padded.data) + begin * n[4] * pixel_stride;
          for (int64_t line = begin; line < end; ++line) {
            const int64_t z = line / n[3] % n[2] - axes[0].padding, y = line % n[3] - axes[1].padding;
            const bool is_inside = z >= 0 && z < x.shape[2] && y >= 0 && y < x.shape[3];
            for (int64_t i = -axes[2].padding; i < n[4] - axes[2].padding; ++i, to += pixel_stride) {
              if (is_inside && i >= 0 && i < x.shape[4]) {
                const int64_t at = line / n[3] / n[2] * x.strides[0] + z * x.strides[2] + y * x.strides[3] +
                                   i * x.strides[4];
                k.separate_chains(static_cast<const T*>(x.data) + at, to, chain_stride, n[1]);
              } else {
                std::fill_n(to, pixel_stride, T(0));
              }
            }
          }
        });
  }
};

template <class T>
void run(const View& x, const Panels& weights, const View* bias, const Axes& axes, const View& out,
         const Epilogue* epilogue) {
  constexpr int64_t kChannelsWorthSeparating = 64;
  Dims reach = x.shape;
  bool is_inside = true;
  Loop<1> taps, positions;
  for (int i = 0; i < kSpatialAxes; ++i) {
    reach[2 + i] = (out.shape[2 + i] - 1) * axes[i].stride + (axes[i].taps - 1) * axes[i].dilation + 1;
    is_inside = is_inside && axes[i].padding == 0 && reach[2 + i] <= x.shape[2 + i];
  }
  const int64_t channels = x.shape[1];
  const bool is_pointwise = is_inside && weights.depth == channels;
  const bool separates = !is_pointwise && x.strides[1] == 1 && channels >= kChannelsWorthSeparating;
  const SeparatedPixels<T> pixels(channels);
  Dims stored = reach;
  if (separates) stored[1] = pixels.pixel_stride;
  const bool copies = separates || !is_inside;
  const Scratch<T> padded(copies ? stored.product() : 0);
  View source = copies ? channels_last(padded.data(), stored) : x;
  source.shape[1] = channels;
  if (copies) separates ? pixels.fill(x, axes, source) : pad<T>(x, axes, source);

  positions.add_axis(x.shape[0], {source.strides[0]});
  for (int i = 0; i < kSpatialAxes; ++i) {
    taps.add_axis(axes[i].taps, {axes[i].dilation * source.strides[2 + i]});
    positions.add_axis(out.shape[2 + i], {axes[i].stride * source.strides[2 + i]});
  }
  const Scratch<int64_t> offsets(weights.depth);
  const int64_t count = taps.count();
  taps.for_each(0, count, [&](int64_t tap, const auto& at) {
    for (int64_t channel = 0; channel < channels; ++channel)
      offsets[channel * count + tap] =
          at[0] + (separates ? pixels.place(channel) : channel * source.strides[1]);
  });
  const auto locate = [&](Range rows, const T** starts) {
    positions.for_each(rows.start, rows.start + rows.size, [&](int64_t row, const auto& at) {
      starts[row - rows.start] = static_cast<const T*>(source.data) + at[0];
    });
  };
  const ScatteredRows<T> patches{locate, is_pointwise && x.strides[1] == 1 ? nullptr : offsets.data()};

  const int64_t rows = positions.count();
  const View wanted = channels_last<T>(nullptr, out.shape);
  const bool direct = has_strides(out, wanted.strides);
  const Scratch<T> staged(direct ? 0 : out.size()), bias_buffer(weights.cols);
  T* c = direct ? static_cast<T*>(out.data) : staged.data();
  multiply<T>({.a = {nullptr, x.dtype, rows, weights.depth, 0, 1},
               .b = weights,
               .c = dense_matrix(c, rows, weights.cols, weights.cols),
               .bias = read_vector(kernels<T>(), bias, bias_buffer.data()),
               .epilogue = epilogue,
               .scattered = &patches});
  if (!direct) copy(channels_last(c, out.shape), out);
}

}  // namespace

void packed_convolution(const View& x, const Panels& weights, const View* bias, const Axes& axes,
                        const View& out, const Epilogue* epilogue) {
  if (out.size() == 0) return;
  with_compute_type(out.dtype, [&]<class T>(T) { run<T>(x, weights, bias, axes, out, epilogue); });
}

}  // namespace sb
