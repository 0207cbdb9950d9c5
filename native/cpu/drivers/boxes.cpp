#include "cpu/drivers/boxes.h"

#include <algorithm>

#include "base/positions.h"
#include "cpu/drivers/rows.h"
#include "cpu/drivers/write_matrix.h"
#include "cpu/runtime/scratch.h"

namespace sb {
namespace {

constexpr int kBoxAxes = 1 + kSpatialAxes;

// The axis of an array that an axis of a box stands for.
int array_axis(int axis) { return axis == 0 ? 0 : axis + 1; }

// An output's first tap lies `phase` spread zeros past the value at `index`, which may be padding.
struct Origin {
  int64_t index, phase;
};

Origin origin_of(const ConvolutionAxis& axis, int64_t output) {
  const int64_t position = output * axis.stride - axis.padding;
  if (axis.spread == 1) return {position, 0};
  const int64_t phase = (position % axis.spread + axis.spread) % axis.spread;
  return {(position - phase) / axis.spread, phase};
}

// How many values, real or padding, `outputs` neighbours can read.
int64_t reach_of(const ConvolutionAxis& axis, int64_t outputs) {
  return ceil_div((outputs - 1) * axis.stride + (axis.taps - 1) * axis.dilation, axis.spread) + 1;
}

// Each of `outer` with each of `inner`, which lie along an axis with these sizes.
std::vector<BandPlace> combined(const std::vector<BandPlace>& outer, const std::vector<BandPlace>& inner,
                                int64_t count, int64_t pixels, int64_t phases) {
  std::vector<BandPlace> result(outer.size() * inner.size());
  BandPlace* next = result.data();
  for (const BandPlace& a : outer) {
    for (const BandPlace& b : inner) {
      *next++ = {a.index * count + b.index, a.pixel * pixels + b.pixel, a.phase * phases + b.phase};
    }
  }
  return result;
}

// Copies some values of x, with all their channels, to to + i[0] steps[0] + ... + i[3] steps[3].
template <class T>
void pack_box(const Kernels<T>& k, const View& x, const Box& box, T* to, const BoxSizes& steps) {
  if (box.positions() == 0) return;
  Loop<2> planes;
  int64_t corner = 0;
  for (int i = 0; i < kBoxAxes; ++i) {
    corner += box.start[i] * x.strides[array_axis(i)];
    if (i < 3) planes.add_axis(box.size[i], {x.strides[array_axis(i)], steps[i]});
  }
  // Lines that follow each other in memory are turned together, which keeps the squares full.
  const bool merges = planes.shape.size() > 0 && planes.strides[0][-1] == box.size[3] * x.strides[4];
  const auto lines = merges ? planes.pop() : Loop<2>().pop();
  const int64_t width = box.size[3], step = steps[3], count = lines.first * width;
  const Scratch<int64_t> places(count);
  for (int64_t line = 0, i = 0; line < lines.first; ++line) {
    for (int64_t j = 0, place = line * lines.second[1]; j < width; ++j, place += step) places[i++] = place;
  }
  planes.for_each(0, planes.count(), [&](int64_t, const auto& at) {
    k.pack_indexed({x.at(corner + at[0]), x.dtype, count, x.shape[1], x.strides[4], x.strides[1]},
                   places.data(), to + at[1]);
  });
}

}  // namespace

Boxes::Boxes(const std::array<ConvolutionAxis, kSpatialAxes>& axes, const Dims& out_shape,
             int64_t most_positions)
    : axes_{ConvolutionAxis{}, axes[0], axes[1], axes[2]} {
  for (int i = kBoxAxes - 1; i >= 0; --i) {
    whole_[i] = out_shape[array_axis(i)];
    step_[i] = piece_size(whole_[i], std::max<int64_t>(most_positions, 1), 1);
    band_[i] = reach_of(axes_[i], step_[i]);
    most_positions /= whole_[i];
  }
}

int64_t Boxes::count() const {
  int64_t count = 1;
  for (int i = 0; i < kBoxAxes; ++i) count *= ceil_div(whole_[i], step_[i]);
  return count;
}

Box Boxes::operator[](int64_t index) const {
  Box box{};
  for (int i = kBoxAxes - 1; i >= 0; --i) {
    const int64_t pieces = ceil_div(whole_[i], step_[i]);
    box.start[i] = index % pieces * step_[i];
    box.size[i] = std::min(step_[i], whole_[i] - box.start[i]);
    index /= pieces;
  }
  return box;
}

double Boxes::pixels() const {
  double pixels = 1;
  for (const int64_t size : band_) pixels *= static_cast<double>(size);
  return pixels;
}

double Boxes::phases() const {
  double phases = 1;
  for (const ConvolutionAxis& axis : axes_) phases *= static_cast<double>(axis.spread);
  return phases;
}

std::vector<BandPlace> Boxes::taps() const {
  std::vector<BandPlace> result{{0, 0, 0}};
  for (int i = 1; i < kBoxAxes; ++i) {
    const ConvolutionAxis& axis = axes_[i];
    std::vector<BandPlace> along(axis.taps);
    for (int64_t tap = 0; tap < axis.taps; ++tap) {
      const int64_t pixel = ceil_div(tap * axis.dilation, axis.spread);
      along[tap] = {tap, pixel, pixel * axis.spread - tap * axis.dilation};
    }
    result = combined(result, along, axis.taps, band_[i], axis.spread);
  }
  return result;
}

std::vector<BandPlace> Boxes::positions(const Box& box) const {
  std::vector<BandPlace> result{{0, 0, 0}};
  for (int i = 0; i < kBoxAxes; ++i) {
    const int64_t first = origin_of(axes_[i], box.start[i]).index;
    std::vector<BandPlace> along(box.size[i]);
    for (int64_t j = 0; j < box.size[i]; ++j) {
      const Origin origin = origin_of(axes_[i], box.start[i] + j);
      along[j] = {j, origin.index - first, origin.phase};
    }
    result = combined(result, along, box.size[i], band_[i], axes_[i].spread);
  }
  return result;
}

bool Boxes::have_same_positions(const Box& a, const Box& b) const {
  for (int i = 0; i < kBoxAxes; ++i) {
    if (origin_of(axes_[i], a.start[i]).phase != origin_of(axes_[i], b.start[i]).phase) return false;
  }
  return a.size == b.size;
}

double Boxes::terms() const {
  double terms = 1;
  for (int i = 0; i < kBoxAxes; ++i)
    terms *= static_cast<double>(step_[i]) * static_cast<double>(axes_[i].taps);
  return terms;
}

BoxSizes Boxes::steps(int64_t pixel_stride) const {
  BoxSizes steps;
  for (int64_t i = kBoxAxes - 1, step = pixel_stride; i >= 0; step *= band_[i--]) steps[i] = step;
  return steps;
}

Boxes::Inputs Boxes::inputs(const Box& box, const View& x, const BoxSizes& steps) const {
  Inputs real{};
  for (int i = 0; i < kBoxAxes; ++i) {
    const int64_t first = origin_of(axes_[i], box.start[i]).index, size = x.shape[array_axis(i)];
    real.box.start[i] = std::clamp<int64_t>(first, 0, size);
    real.box.size[i] =
        std::clamp<int64_t>(first + reach_of(axes_[i], box.size[i]), 0, size) - real.box.start[i];
    if (real.box.size[i] == 0) return {};
    real.corner += (real.box.start[i] - first) * steps[i];
  }
  return real;
}

template <class T>
void Boxes::pad_band(const View& x, const Box& box, T* band, int64_t pixel_stride) const {
  const BoxSizes apart = steps(pixel_stride);
  const auto [real, corner] = inputs(box, x, apart);
  T* done = band;  // the zeros between two lines go in one piece
  for (int64_t image = 0; image < real.size[0]; ++image) {
    for (int64_t z = 0; z < real.size[1]; ++z) {
      for (int64_t y = 0; y < real.size[2]; ++y) {
        T* const line = band + corner + image * apart[0] + z * apart[1] + y * apart[2];
        std::fill(done, line, T(0));
        done = line + real.size[3] * pixel_stride;
      }
    }
  }
  int64_t end = pixel_stride;
  for (int i = 0; i < kBoxAxes; ++i) end += (reach_of(axes_[i], box.size[i]) - 1) * apart[i];
  std::fill(done, band + end, T(0));
}

template <class T>
void Boxes::copy_to_band(const Kernels<T>& k, const View& x, const Box& box, T* band,
                         int64_t pixel_stride) const {
  const BoxSizes apart = steps(pixel_stride);
  const auto [real, corner] = inputs(box, x, apart);
  pack_box(k, x, real, band + corner, apart);
}

Boxes choose_boxes(const std::array<ConvolutionAxis, kSpatialAxes>& axes, const Dims& out_shape, int64_t most,
                   double fewest, int64_t pixels, int64_t each, int threads) {
  for (Boxes boxes(axes, out_shape, most);;) {
    const int64_t tasks = each * boxes.count(), half = boxes[0].positions() / 2;
    const Boxes smaller(axes, out_shape, half);
    const bool helps = boxes.pixels() > static_cast<double>(pixels) && static_cast<double>(half) >= fewest &&
                       smaller.pixels() < 0.7 * boxes.pixels();
    const bool shares = tasks % threads == 0 || tasks >= int64_t{8} * threads;
    if (!helps && (shares || half < 16)) return boxes;
    boxes = smaller;
  }
}

template <class T>
void write_box(const Kernels<T>& k, T* rows, int64_t stride, const T* bias, const View& out, const Box& box) {
  for (int64_t i = 0; bias && i < box.positions(); ++i) {
    k.round(rows + i * stride, out.dtype, out.shape[1]);
    update(k, Binary::add, rows + i * stride, bias, 1, out.shape[1]);
  }
  for (int64_t i = 0; i < box.size[0]; ++i) {
    const Matrix image = image_in_box(out, box, i);
    write_matrix(k, rows + i * image.rows * stride, stride, image);
  }
}

template void write_box(const Kernels<float>&, float*, int64_t, const float*, const View&, const Box&);
template void write_box(const Kernels<double>&, double*, int64_t, const double*, const View&, const Box&);
template void Boxes::pad_band(const View&, const Box&, float*, int64_t) const;
template void Boxes::copy_to_band(const Kernels<float>&, const View&, const Box&, float*, int64_t) const;
template void Boxes::pad_band(const View&, const Box&, double*, int64_t) const;
template void Boxes::copy_to_band(const Kernels<double>&, const View&, const Box&, double*, int64_t) const;

bool has_merged_space(const View& view) { return positions_of(view, 2).shape.size() <= 1; }

Matrix image_in_box(const View& view, const Box& box, int64_t image) {
  int64_t offset = image * view.strides[0];
  for (int i = 0; i < kBoxAxes; ++i) offset += box.start[i] * view.strides[array_axis(i)];
  return {view.at(offset),
          view.dtype,
          box.positions() / box.size[0],
          view.shape[1],
          positions_of(view, 2).pop().second[0],
          view.strides[1]};
}

}  // namespace sb
