// The rows of this product are a filter's taps and channels, and its terms are the positions of box after
// box.
#include <algorithm>
#include <vector>

#include "cpu/drivers/blocking.h"
#include "cpu/drivers/boxes.h"
#include "cpu/drivers/direct.h"
#include "cpu/drivers/write_matrix.h"
#include "cpu/runtime/scratch.h"
#include "cpu/runtime/threads.h"

namespace sb {
namespace {

using Axes = std::array<ConvolutionAxis, kSpatialAxes>;

// One task takes the weights between a panel of filters and some of their channels.
template <class T>
class DirectGradient {
 public:
  DirectGradient(const View& x, const Matrix& weights, int64_t groups, const Axes& axes, const View& grad)
      : k_(kernels<T>()),
        x_(x),
        grad_(grad),
        weights_(weights),
        depthwise_(groups > 1 && x.shape[1] == groups && grad.shape[1] == groups),
        groups_(depthwise_ ? 1 : groups),
        filters_(grad.shape[1] / groups_),
        channels_(x.shape[1] / groups),
        taps_(weights.cols / channels_),
        positions_(grad.size() / grad.shape[1]),
        threads_(threads_for(static_cast<double>(grad.size()) * static_cast<double>(weights.cols + 16) /
                             (2.0 * k_.lanes))),
        boxes_(axes, grad.shape, 1) {
    choose_tasks();
    boxes_ = choose_boxes(axes, grad.shape, 1024, 128, packed_size<T>() / 2 / pixel_stride_);
  }

  [[nodiscard]] bool suits() const {
    return boxes_.phases() == 1 && taps_ <= kBlockTerms / k_.lanes &&
           boxes_.have_small_band<T>(pixel_stride_, 4);
  }

  void run() {
    const std::vector<BandPlace> positions = boxes_.positions(boxes_[0]);
    quarter_ = ceil_div(std::ssize(positions), kChains);
    offsets_.resize(kChains * quarter_);
    for (const BandPlace& position : positions) {
      const int64_t slot = position.index % kChains * quarter_ + position.index / kChains;
      offsets_[slot] = position.pixel * pixel_stride_;
      places_.push_back(slot * width_);
    }
    const int64_t panels = ceil_div(filters_, width_), pieces = ceil_div(channels_, some_channels_);
    run_tasks(tasks(), threads_, [&](int64_t i) {
      const int64_t group = i / pieces / panels, filter = i / pieces % panels * width_;
      const int64_t channel = i % pieces * some_channels_;
      run_task(group, {group * filters_ + filter, std::min(width_, filters_ - filter)},
               {channel, std::min(some_channels_, channels_ - channel)});
    });
  }

 private:
  [[nodiscard]] int64_t tasks() const {
    return groups_ * ceil_div(filters_, width_) * ceil_div(channels_, some_channels_);
  }
  [[nodiscard]] int64_t band_size() const { return static_cast<int64_t>(boxes_.pixels()) * pixel_stride_; }

  void choose_tasks() {
    constexpr int64_t kMostRows = 320;  // whose chains wait in the cache between two boxes
    const auto part_of = [&](int64_t size, int64_t most) {
      return piece_size(size, std::max<int64_t>(most / k_.lanes, 1) * k_.lanes, k_.lanes);
    };
    width_ = round_up(part_of(filters_, depthwise_ && x_.strides[1] != 1 ? 0 : k_.panel_width), k_.lanes);
    some_channels_ = part_of(channels_, kMostRows / taps_);
    while (tasks() % threads_ != 0 && tasks() < int64_t{4} * threads_) {
      if (some_channels_ > k_.lanes) {
        some_channels_ = part_of(channels_, some_channels_ - 1);
      } else if (width_ > k_.lanes) {
        width_ = part_of(filters_, width_ - 1);
      } else {
        break;
      }
    }
    pixel_stride_ = pixel_stride_for(k_, depthwise_ ? width_ : some_channels_);
  }

  // Gives the product the terms of a box from `from` to `to`. The box's first position is term `first`.
  void take_terms(int64_t first, int64_t from, int64_t to, const T* packed,
                  IndexedProduct<T>& product) const {
    for (int r = 0; r < kChains; ++r) {
      const int64_t skipped = ceil_div(from - r, kChains), start = r * quarter_ + skipped;
      product.terms[(first + r) % kChains] = {offsets_.data() + start, packed + start * width_,
                                              ceil_div(to - r, kChains) - skipped};
    }
  }

  void run_task(int64_t group, Range filters, Range channels) const {
    // A tile takes neighbouring channels of one tap, which share a cache line.
    std::vector<IndexedRow> rows;
    for (const BandPlace& tap : boxes_.taps()) {
      for (int64_t i = 0; i < channels.size; ++i) {
        rows.push_back({tap.pixel * pixel_stride_ + i, (i * taps_ + tap.index) * width_});
      }
    }
    const int64_t size = std::ssize(rows) * width_;
    const bool is_long = positions_ > kBlockTerms;
    const Scratch<T> band(band_size()), packed(kChains * quarter_ * width_);
    const Scratch<T> chains(kChains * size), held(size);
    const Scratch<double> totals(is_long ? size : 0);
    if (is_long) {
      std::fill_n(held.data(), size, T(0));
      std::fill_n(totals.data(), size, 0.0);
    }
    const View grad = grad_.slice(1, filters.start, filters.size);
    const View x = depthwise_ ? x_.slice(1, filters.start, filters.size)
                              : x_.slice(1, group * channels_ + channels.start, channels.size);
    IndexedProduct<T> product{.a = band.data(),
                              .c = held.data(),
                              .rows = rows.data(),
                              .row_count = std::ssize(rows),
                              .cols = round_up(filters.size, k_.lanes),
                              .width = width_,
                              .chains = chains.data(),
                              .plane_stride = size};

    for (int64_t index = 0, first = 0; first < positions_; ++index) {
      const Box box = boxes_[index];
      boxes_.pad_band(x, box, band.data(), pixel_stride_);
      boxes_.copy_to_band(k_, x, box, band.data(), pixel_stride_);
      for (int64_t i = 0; i < box.size[0]; ++i) {
        const Matrix image = image_in_box(grad, box, i);
        k_.pack_indexed(image, &places_[i * image.rows], packed.data());
      }
      const int64_t end = first + box.positions();
      for (int64_t from = first, to = 0; from < end; from = to) {
        to = std::min(end, round_up(from + 1, kBlockTerms));
        take_terms(first, from - first, to - first, packed.data(), product);
        product.resume = from % kBlockTerms != 0;
        product.finish = to % kBlockTerms == 0 || to == positions_;
        depthwise_ ? k_.multiply_lanewise(product) : k_.multiply_indexed(product);
        for (int64_t i = 0; is_long && product.finish && i < size; ++i) totals[i] += held[i];
      }
      first = end;
    }
    for (int64_t i = 0; is_long && i < size; ++i) held[i] = static_cast<T>(totals[i]) + T(0);
    write_matrix(
        k_, held.data(), width_,
        transposed(part(weights_, filters.start, filters.size, channels.start * taps_, std::ssize(rows))));
  }

  const Kernels<T>& k_;
  const View &x_, &grad_;
  const Matrix& weights_;
  const bool depthwise_;  // then all the filters count as one group, with one lane each
  const int64_t groups_, filters_, channels_, taps_, positions_;
  const int threads_;
  Boxes boxes_;
  int64_t width_ = 0, some_channels_ = 0, pixel_stride_ = 0;  // the filters and the channels of a task
  // The positions of a box are sorted by their index modulo kChains, into parts of `quarter_`. The offsets
  // into a band are in that order. The places of the packed gradients are in the old one.
  int64_t quarter_ = 0;
  std::vector<int64_t> offsets_, places_;
};

}  // namespace

bool try_direct_gradient(const View& x, const Matrix& weights, int64_t groups, const Axes& axes,
                         const View& grad) {
  if (x.size() == 0 || grad.size() == 0 || !has_merged_space(grad)) return false;
  bool suits = false;
  with_compute_type(grad.dtype, [&]<class T>(T) {
    DirectGradient<T> direct(x, weights, groups, axes, grad);
    suits = direct.suits();
    if (suits) direct.run();
  });
  return suits;
}

}  // namespace sb
