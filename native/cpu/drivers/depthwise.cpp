#include "cpu/drivers/depthwise.h"

#include <algorithm>
#include <vector>

#include "cpu/drivers/rows.h"
#include "cpu/runtime/isa.h"
#include "cpu/runtime/scratch.h"
#include "cpu/runtime/threads.h"

namespace sb {
namespace {

using Axes = std::array<ConvolutionAxis, kSpatialAxes>;
using Sizes = std::array<int64_t, kSpatialAxes>;

constexpr int64_t kMostFilters = 4;  // for one channel; more of them share gathered patches well
constexpr double kLargestPlane = 1 << 20;

// Copies one channel into a plane that already holds the zeros of its padding and spreading.
template <class T>
void fill_plane(const Kernels<T>& k, const View& x, int64_t offset, const Axes& axes, const Sizes& sizes,
                T* plane, T* line) {
  Sizes first, count;
  for (int i = 0; i < kSpatialAxes; ++i) {
    const ConvolutionAxis& a = axes[i];
    first[i] = a.padding < 0 ? ceil_div(-a.padding, a.spread) : 0;
    count[i] =
        std::min(x.shape[2 + i], ceil_div(std::max<int64_t>(sizes[i] - a.padding, 0), a.spread)) - first[i];
    if (count[i] <= 0) return;
  }
  const auto place = [&](int i, int64_t index) { return index * axes[i].spread + axes[i].padding; };
  const int64_t spread = axes[2].spread;
  for (int64_t z = first[0]; z < first[0] + count[0]; ++z) {
    for (int64_t y = first[1]; y < first[1] + count[1]; ++y) {
      T* to = plane + (place(0, z) * sizes[1] + place(1, y)) * sizes[2] + place(2, first[2]);
      const int64_t from = offset + z * x.strides[2] + y * x.strides[3] + first[2] * x.strides[4];
      k.read(x.at(from), x.dtype, x.strides[4], spread == 1 ? to : line, count[2]);
      for (int64_t i = 0; spread > 1 && i < count[2]; ++i) to[i * spread] = line[i];
    }
  }
}

std::vector<int64_t> tap_offsets(const Axes& axes, const Sizes& sizes) {
  std::vector<int64_t> offsets{0};
  for (int i = 0; i < kSpatialAxes; ++i) {
    std::vector<int64_t> longer;
    for (const int64_t offset : offsets) {
      for (int64_t tap = 0; tap < axes[i].taps; ++tap)
        longer.push_back(offset * sizes[i] + tap * axes[i].dilation);
    }
    offsets = std::move(longer);
  }
  return offsets;
}

}  // namespace

bool try_depthwise(const View& x, const Matrix& weights, const View* bias, int64_t groups, const Axes& axes,
                   const View& out) {
  const int64_t filters = out.shape[1] / groups, taps = weights.cols, width = out.shape[4],
                stride = axes[2].stride;
  if (x.shape[1] != groups || filters > kMostFilters || taps > kBlockTerms || stride > 4) return false;
  Sizes sizes;  // of what the outputs read, padding included
  double plane_size = 1;
  for (int i = 0; i < kSpatialAxes; ++i) {
    sizes[i] = (out.shape[2 + i] - 1) * axes[i].stride + (axes[i].taps - 1) * axes[i].dilation + 1;
    plane_size *= static_cast<double>(sizes[i]);
  }
  if (plane_size > kLargestPlane) return false;
  const std::vector<int64_t> offsets = tap_offsets(axes, sizes);

  with_compute_type(out.dtype, [&]<class T>(T) {
    const Kernels<T>& k = kernels<T>();
    const Scratch<T> bias_buffer(out.shape[1]), all_weights(out.shape[1] * taps);
    const T* biases = read_vector(k, bias, bias_buffer.data());
    k.read_matrix(weights, all_weights.data(), taps);
    const auto write_line = [&](const T* source, int64_t channel, T* line, void* to) {
      k.filter(source, offsets.data(), &all_weights[channel * taps], taps, line, (width - 1) * stride + 1);
      for (int64_t i = 1; stride > 1 && i < width; ++i) line[i] = line[i * stride];
      if (biases) {
        k.round(line, out.dtype, width);
        update(k, Binary::add, line, biases + channel, 0, width);
      }
      k.write(line, to, out.dtype, out.strides[4], width);
    };
    const double cycles = plane_size * static_cast<double>(filters * taps + 32) / k.lanes;
    parallel_for(out.shape[0] * groups, cycles, [&](int64_t begin, int64_t end) {
      const Scratch<T> plane(static_cast<int64_t>(plane_size)), line(sizes[2]);
      std::fill_n(plane.data(), static_cast<int64_t>(plane_size), T(0));
      for (int64_t i = begin; i < end; ++i) {
        const int64_t image = i / groups, group = i % groups;
        fill_plane(k, x, image * x.strides[0] + group * x.strides[1], axes, sizes, plane.data(), line.data());
        for (int64_t channel = group * filters; channel < (group + 1) * filters; ++channel) {
          for (int64_t z = 0; z < out.shape[2]; ++z) {
            for (int64_t y = 0; y < out.shape[3]; ++y) {
              write_line(&plane[(z * axes[0].stride * sizes[1] + y * axes[1].stride) * sizes[2]], channel,
                         line.data(),
                         out.at(image * out.strides[0] + channel * out.strides[1] + z * out.strides[2] +
                                y * out.strides[3]));
            }
          }
        }
      }
    });
  });
  return true;
}

}  // namespace sb
