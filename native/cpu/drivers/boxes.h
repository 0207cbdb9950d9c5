// Cuts the positions of a convolution's output into boxes. What a box reads is copied into a band: padded,
// with channels last, and without the zeros that are spread between the values.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "base/problems.h"
#include "cpu/drivers/blocking.h"
#include "cpu/kernels/table.h"

namespace sb {

// One value for the images, and one for each spatial axis.
using BoxSizes = std::array<int64_t, 1 + kSpatialAxes>;

// Its positions are consecutive in row-major order.
struct Box {
  BoxSizes start, size;

  [[nodiscard]] int64_t positions() const { return size[0] * size[1] * size[2] * size[3]; }
};

// A position or a tap, with its place in the band. Outputs of one phase meet real values at the same taps.
struct BandPlace {
  int64_t index, pixel, phase;
};

class Boxes {
 public:
  Boxes(const std::array<ConvolutionAxis, kSpatialAxes>& axes, const Dims& out_shape, int64_t most_positions);

  [[nodiscard]] int64_t count() const;
  // The first is the largest. The positions of any other are those of a first part of it, moved.
  [[nodiscard]] Box operator[](int64_t index) const;
  // Of a band. It may be too large for an integer, and then nothing below may be called.
  [[nodiscard]] double pixels() const;
  [[nodiscard]] double phases() const;

  // Both in row-major order. An output reads the sum of its pixel and that of each tap of its phase.
  [[nodiscard]] std::vector<BandPlace> taps() const;
  [[nodiscard]] std::vector<BandPlace> positions(const Box& box) const;
  [[nodiscard]] bool have_same_positions(const Box& a, const Box& b) const;

  // Whether a band fits the caches, and is at most `times` as large as the patches that it stands for. Long
  // strides or dilations make it larger.
  template <class T>
  [[nodiscard]] bool have_small_band(int64_t pixel_stride, double times) const {
    return pixels() * static_cast<double>(pixel_stride) <= 8.0 * packed_size<T>() &&
           pixels() <= times * terms();
  }

  // In a band, whose pixels are `pixel_stride` apart, a whole number of vectors.
  [[nodiscard]] BoxSizes steps(int64_t pixel_stride) const;
  // These two fill a band: with its zeros, and with all the channels of x.
  template <class T>
  void pad_band(const View& x, const Box& box, T* band, int64_t pixel_stride) const;
  template <class T>
  void copy_to_band(const Kernels<T>& k, const View& x, const Box& box, T* band, int64_t pixel_stride) const;

 private:
  // The values of x that a box reads, and the place of the first in a band.
  struct Inputs {
    Box box;
    int64_t corner;
  };
  [[nodiscard]] Inputs inputs(const Box& box, const View& x, const BoxSizes& steps) const;
  [[nodiscard]] double terms() const;  // of all the outputs of the largest box, for one channel

  std::array<ConvolutionAxis, 1 + kSpatialAxes> axes_;
  BoxSizes whole_, step_, band_;
};

// Boxes of at most `most` positions, or fewer, down to `fewest`, while that helps a band to fit `pixels`.
// They are smaller still if `each` tasks for every box would not share well among the threads.
Boxes choose_boxes(const std::array<ConvolutionAxis, kSpatialAxes>& axes, const Dims& out_shape, int64_t most,
                   double fewest, int64_t pixels, int64_t each = 1, int threads = 1);

// Stores dense rows `stride` apart, one for each position of a box. A bias is added after they are rounded.
template <class T>
void write_box(const Kernels<T>& k, T* rows, int64_t stride, const T* bias, const View& out, const Box& box);

// Whether the spatial axes of [batch, channels, 3 spatial axes] merge into one.
bool has_merged_space(const View& view);

// The [positions, channels] of one image of a box, in such a view.
Matrix image_in_box(const View& view, const Box& box, int64_t image);

// Room for a pixel of a band. An odd number of cache lines spreads the pixels over all the cache's sets.
template <class T>
int64_t pixel_stride_for(const Kernels<T>& k, int64_t channels) {
  constexpr int64_t kLine = 64 / sizeof(T);
  const int64_t stride = round_up(channels, k.lanes);
  return stride % (4 * kLine) == 0 ? stride + kLine : stride;
}

}  // namespace sb
