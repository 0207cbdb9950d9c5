#include "cpu/drivers/sliding.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "cpu/drivers/blocking.h"
#include "cpu/drivers/boxes.h"
#include "cpu/runtime/scratch.h"
#include "cpu/runtime/threads.h"

namespace sb {
namespace {

using Axes = std::array<ConvolutionAxis, kSpatialAxes>;

template <class T>
class Sliding {
 public:
  Sliding(const View& x, const Matrix& weights, const View* bias, const Axes& axes, const View& out)
      : k_(kernels<T>()),
        x_(x),
        out_(out),
        axes_(axes),
        channels_(x.shape[1]),
        padded_(round_up(channels_, k_.lanes)),
        taps_(weights.cols),
        cycles_(static_cast<double>(out.size()) * static_cast<double>(taps_ + 32) / (2.0 * k_.lanes)),
        adds_bias_later_(bias && out.dtype != kDTypeOf<T>),
        weights_(padded_ * taps_),
        zeros_(padded_),
        bias_(padded_) {
    k_.pack(transposed(weights), weights_.data(), k_.lanes);
    std::fill_n(zeros_.data(), padded_, T(0));
    std::fill_n(bias_.data(), padded_, T(0));  // which changes nothing, since no product is -0
    if (bias) k_.read(bias->data, bias->dtype, bias->strides[0], bias_.data(), channels_);
  }

  [[nodiscard]] bool run() const {
    const bool is_square = axes_[0].taps == 1 && axes_[1].taps == kSquare && axes_[2].taps == kSquare;
    if (!is_square || axes_[2].dilation > 1 || !has_whole_vectors(x_) || !has_whole_vectors(out_)) {
      return run_in_bands();
    }
    run_squares();
    return true;
  }

 private:
  [[nodiscard]] bool has_whole_vectors(const View& view) const {
    return channels_ == padded_ && is_dense<T>(view.dtype, view.strides[1], channels_);
  }
  // Along an axis, the index into x that an output reads with its first tap.
  [[nodiscard]] int64_t first_input(int axis, int64_t output) const {
    return output * axes_[axis].stride - axes_[axis].padding;
  }

  void run_squares() const {
    const int64_t height = out_.shape[3], depth = out_.shape[2], count = out_.shape[0] * depth * height;
    parallel_for(count, cycles_ / static_cast<double>(count), [&](int64_t begin, int64_t end) {
      SquareLine<T> line{.zeros = zeros_.data(),
                         .weights = weights_.data(),
                         .bias = bias_.data(),
                         .stride = axes_[2].stride,
                         .first = first_input(2, 0),
                         .pixels = x_.shape[4],
                         .outputs = out_.shape[4],
                         .channels = channels_,
                         .x_step = x_.strides[4],
                         .y_step = out_.strides[4]};
      for (int64_t i = begin; i < end; ++i) {
        const int64_t image = i / height / depth, layer = i / height % depth, row = i % height;
        for (int l = 0; l < kSquare; ++l) {
          const int64_t z = first_input(0, layer), y = first_input(1, row) + l * axes_[1].dilation;
          const bool is_real = z >= 0 && z < x_.shape[2] && y >= 0 && y < x_.shape[3];
          line.lines[l] = is_real ? static_cast<const T*>(x_.data) + image * x_.strides[0] +
                                        z * x_.strides[2] + y * x_.strides[3]
                                  : nullptr;
        }
        line.y = static_cast<T*>(
            out_.at(image * out_.strides[0] + layer * out_.strides[2] + row * out_.strides[3]));
        k_.slide_square(line);
      }
    });
  }

  // A band holds one vector of channels.
  [[nodiscard]] bool run_in_bands() const {
    const int64_t lanes = k_.lanes, slabs = padded_ / lanes;
    // With channels last, a box's other channels wait in the cache for their turn.
    const int64_t most =
        x_.strides[1] == 1 ? std::clamp<int64_t>(packed_size<T>() / channels_, 512, 4096) : 4096;
    const Boxes boxes =
        choose_boxes(axes_, out_.shape, most, 32, packed_size<T>() / 2 / lanes, slabs, threads_for(cycles_));
    if (!boxes.have_small_band<T>(lanes, 2)) return false;
    // Lines of padding are left out, which is exact unless they meet an infinity or NaN.
    if (!std::isfinite(k_.sum(weights_.data(), padded_ * taps_, Term::value, 0))) return false;
    std::vector<int64_t> offsets;
    for (const BandPlace& tap : boxes.taps()) offsets.push_back(tap.pixel * lanes);

    const bool in_place = has_whole_vectors(out_);
    const int64_t count = boxes.count() * slabs;
    parallel_for(count, cycles_ / static_cast<double>(count), [&](int64_t begin, int64_t end) {
      const Scratch<T> band((static_cast<int64_t>(boxes.pixels()) + kSlideOutputs * axes_[2].stride) * lanes);
      const Scratch<T> held(in_place ? 0 : boxes[0].positions() * lanes);
      for (int64_t i = begin; i < end; ++i) {
        const Box box = boxes[i / slabs];
        const int64_t first = i % slabs * lanes, size = std::min(lanes, channels_ - first);
        if (i == begin || first == 0) boxes.pad_band(x_, box, band.data(), lanes);
        boxes.copy_to_band(k_, x_.slice(1, first, size), box, band.data(), lanes);
        const View out = out_.slice(1, first, size);
        const Matrix image = image_in_box(out, box, 0);
        slide_box(box, boxes.steps(lanes),
                  {.x = band.data(),
                   .offsets = offsets.data(),
                   .weights = &weights_[first * taps_],
                   .bias = adds_bias_later_ ? zeros_.data() : &bias_[first],
                   .y = in_place ? static_cast<T*>(image.data) : held.data(),
                   .terms = taps_,
                   .stride = axes_[2].stride,
                   .outputs = box.size[3],
                   .y_step = in_place ? image.row_stride : lanes},
                  in_place ? out.strides[0] : image.rows * lanes);
        if (!in_place)
          write_box(k_, held.data(), lanes, adds_bias_later_ ? &bias_[first] : nullptr, out, box);
      }
    });
    return true;
  }

  // `corner` is the first line of the box, with all its terms. Images are `image_step` apart in the output.
  void slide_box(const Box& box, const BoxSizes& steps, const SlidingLine<T>& corner,
                 int64_t image_step) const {
    const ConvolutionAxis& down = axes_[1];
    for (int64_t image = 0; image < box.size[0]; ++image) {
      for (int64_t z = 0; z < box.size[1]; ++z) {
        for (int64_t row = 0; row < box.size[2]; ++row) {
          SlidingLine<T> line = corner;
          line.x += image * steps[0] + z * axes_[0].stride * steps[1] + row * down.stride * steps[2];
          line.y += image * image_step + (z * box.size[2] + row) * line.outputs * line.y_step;
          if (axes_[0].taps == 1 && down.dilation == 1) {
            // Leaving out the zeros before the real lines only rotates the chains.
            const int64_t top = first_input(1, box.start[2] + row);
            const int64_t skipped = std::clamp<int64_t>(-top, 0, down.taps) * axes_[2].taps;
            line.terms = std::clamp<int64_t>(x_.shape[3] - top, 0, down.taps) * axes_[2].taps - skipped;
            line.offsets += skipped;
            line.weights += skipped * k_.lanes;
          }
          k_.slide(line);
        }
      }
    }
  }

  const Kernels<T>& k_;
  const View &x_, &out_;
  const Axes& axes_;
  const int64_t channels_, padded_, taps_;
  const double cycles_;
  const bool adds_bias_later_;  // a half type rounds first
  const Scratch<T> weights_, zeros_, bias_;
};

}  // namespace

bool try_sliding(const View& x, const Matrix& weights, const View* bias, int64_t groups, const Axes& axes,
                 const View& out) {
  if (groups == 1 || x.shape[1] != groups || out.shape[1] != groups || x.size() == 0) return false;
  const bool spreads = std::ranges::any_of(axes, [](const ConvolutionAxis& axis) { return axis.spread > 1; });
  if (spreads || axes[2].stride > 2 || weights.cols > kBlockTerms || !has_merged_space(out)) return false;
  bool done = false;
  with_compute_type(out.dtype, [&]<class T>(T) {
    done = 2 * groups >= kernels<T>().lanes && Sliding<T>(x, weights, bias, axes, out).run();
  });
  return done;
}

}  // namespace sb
