#include "cpu/drivers/direct.h"

#include <atomic>
#include <cmath>
#include <numeric>
#include <optional>
#include <vector>

#include "cpu/drivers/blocking.h"
#include "cpu/drivers/boxes.h"
#include "cpu/runtime/scratch.h"
#include "cpu/runtime/threads.h"

namespace sb {
namespace {

using Axes = std::array<ConvolutionAxis, kSpatialAxes>;

constexpr double kMostPhases = 4096;

// A thread packs the weights of one slab of filters, which stay in its cache while boxes of outputs pass by.
template <class T>
class DirectConvolution {
 public:
  DirectConvolution(const View& x, const Matrix& weights, int64_t groups, const Axes& axes, const View& out)
      : k_(kernels<T>()),
        x_(x),
        out_(out),
        weights_(weights),
        depthwise_(groups > 1 && x.shape[1] == groups && out.shape[1] == groups),
        groups_(depthwise_ ? 1 : groups),
        filters_(out.shape[1] / groups_),
        taps_(axes[0].taps * axes[1].taps * axes[2].taps),
        in_place_(is_dense<T>(out.dtype, out.strides[1], out.shape[1])),
        boxes_(axes, out.shape, 1) {
    const double terms = static_cast<double>(weights.cols) / boxes_.phases();
    threads_ = threads_for(static_cast<double>(out.size()) * (terms + 16) / (2.0 * k_.lanes));
    choose_slabs(terms);
    boxes_ = choose_boxes(axes, out.shape, depthwise_ ? 4096 : 1024, depthwise_ ? 32 : 96 * boxes_.phases(),
                          packed_size<T>() / 2 / pixel_stride_, slabs(), threads_);
  }

  [[nodiscard]] bool suits() const {
    constexpr int64_t kFewestPositions = 24;  // which pay for packing the weights
    if (boxes_.phases() > kMostPhases || !boxes_.have_small_band<T>(pixel_stride_, 2)) return false;
    if (depthwise_) return 2 * filters_ >= k_.lanes;
    if (x_.shape[1] == groups_ && filters_ < k_.lanes) return false;  // try_depthwise() fills its vectors
    if (boxes_.phases() > 1) return true;
    return taps_ > 1 && 4 * filters_ >= k_.lanes && out_.size() / out_.shape[1] >= kFewestPositions;
  }

  // Spread zeros are left out, which is exact unless they meet an infinity or NaN. Tells whether none did.
  bool run(const View* bias) {
    const Scratch<T> biases(bias ? out_.shape[1] + k_.lanes : 0);
    if (bias) {
      k_.read(bias->data, bias->dtype, bias->strides[0], biases.data(), out_.shape[1]);
      std::fill_n(&biases[out_.shape[1]], k_.lanes, T(0));
      bias_ = biases.data();
    }
    list_terms();
    const int64_t count = slabs() * boxes_.count(), tasks = std::min<int64_t>(threads_, count);
    run_tasks(tasks, threads_, [&](int64_t i) { run_range(count * i / tasks, count * (i + 1) / tasks); });
    return finite_;
  }

 private:
  [[nodiscard]] int64_t slabs() const { return groups_ * ceil_div(filters_, slab_); }
  [[nodiscard]] int64_t band_size() const { return static_cast<int64_t>(boxes_.pixels()) * pixel_stride_; }

  // `terms` is how many of its terms an output takes.
  void choose_slabs(double terms) {
    if (depthwise_) {
      // Channels that are neighbours in memory are best taken many at a time, while their taps fit the cache.
      const int64_t most = x_.strides[1] == 1 ? 2048 / taps_ : 0;
      slab_ = width_ = round_up(piece_size(filters_, std::max<int64_t>(most, k_.lanes), k_.lanes), k_.lanes);
    } else {
      const bool deep = terms * k_.panel_width > static_cast<double>(packed_size<T>());
      width_ = round_up(piece_size(filters_, deep ? 2 * k_.lanes : k_.panel_width, k_.lanes), k_.lanes);
      slab_ = piece_size(filters_, std::max<int64_t>(packed_size<T>() / weights_.cols / width_, 1) * width_,
                         width_);
    }
    pixel_stride_ = pixel_stride_for(k_, depthwise_ ? slab_ : x_.shape[1] / groups_);
  }

  // Orders the terms by phase and then by chain, so that each pass of a tile reads its weights as one stream.
  void list_terms() {
    const std::vector<BandPlace> taps = boxes_.taps();
    const auto for_each_term = [&](const auto& body) {
      for (int64_t channel = 0, term = 0; term < weights_.cols; ++channel) {
        for (const BandPlace& tap : taps) {
          body(term, tap.phase * kChains + term % kChains, tap.pixel * pixel_stride_ + channel);
          ++term;
        }
      }
    };
    starts_.resize(static_cast<size_t>(boxes_.phases()) * kChains + 1);
    for_each_term([&](int64_t, int64_t list, int64_t) { ++starts_[list + 1]; });
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    std::vector<int64_t> next = starts_;
    offsets_.resize(weights_.cols);
    places_.resize(weights_.cols);
    for_each_term([&](int64_t term, int64_t list, int64_t offset) {
      places_[term] = next[list] * width_;
      offsets_[next[list]++] = offset;
    });
  }

  // The positions of a box, by phase. They go straight to the output if they can, and else to dense rows.
  void list_rows(const Box& box, std::vector<std::vector<IndexedRow>>& rows) const {
    for (auto& phase : rows) phase.clear();
    const Matrix image = image_in_box(out_, box, 0);
    const std::vector<BandPlace> positions = boxes_.positions(box);
    const BandPlace* position = positions.data();
    for (int64_t i = 0; i < box.size[0]; ++i) {
      for (int64_t j = 0; j < image.rows; ++j, ++position) {
        const int64_t target =
            in_place_ ? i * out_.strides[0] + j * image.row_stride : position->index * width_;
        rows[position->phase].push_back({position->pixel * pixel_stride_, target});
      }
    }
  }

  void pack_weights(Range filters, T* packed) {
    const bool skips = boxes_.phases() > 1;
    const int64_t size = weights_.cols * width_;
    for_each_piece(filters, width_, [&](Range panel) {
      if (skips && panel.size < width_) std::fill_n(packed, size, T(0));
      k_.pack_indexed(transposed(part(weights_, panel.start, panel.size, 0, weights_.cols)), places_.data(),
                      packed);
      if (skips && !std::isfinite(k_.sum(packed, size, Term::value, 0))) finite_ = false;
      packed += size;
    });
  }

  void run_range(int64_t begin, int64_t end) {
    const Scratch<T> packed(weights_.cols * round_up(slab_, width_)), band(band_size());
    const Scratch<T> held(in_place_ ? 0 : boxes_[0].positions() * width_);
    std::vector<std::vector<IndexedRow>> rows(starts_.size() / kChains);
    std::optional<Box> listed;
    const int64_t boxes = boxes_.count(), slabs_in_group = slabs() / groups_,
                  channels = x_.shape[1] / groups_;
    for (int64_t i = begin; i < end && finite_; ++i) {
      const int64_t group = i / boxes / slabs_in_group, first = i / boxes % slabs_in_group * slab_;
      const Range filters{group * filters_ + first, std::min(slab_, filters_ - first)};
      if (i == begin || i % boxes == 0) pack_weights(filters, packed.data());
      const Box box = boxes_[i % boxes];
      if (!listed || !boxes_.have_same_positions(*listed, box)) list_rows(listed.emplace(box), rows);
      const Range inputs = depthwise_ ? filters : Range{group * channels, channels};
      boxes_.pad_band(x_, box, band.data(), pixel_stride_);
      boxes_.copy_to_band(k_, x_.slice(1, inputs.start, inputs.size), box, band.data(), pixel_stride_);
      for_each_piece(filters, width_, [&](Range panel) {
        run_panel(box, panel, rows, band.data(), &packed[(panel.start - filters.start) * weights_.cols],
                  held.data());
      });
    }
  }

  void run_panel(const Box& box, Range filters, const std::vector<std::vector<IndexedRow>>& rows,
                 const T* band, const T* packed, T* held) const {
    const View out = out_.slice(1, filters.start, filters.size);
    const T* bias = bias_ ? bias_ + filters.start : nullptr;
    const bool rounds = out.dtype != kDTypeOf<T>;  // before the bias is added
    for (size_t phase = 0; phase < rows.size(); ++phase) {
      IndexedProduct<T> product{.a = band,
                                .c = in_place_ ? static_cast<T*>(image_in_box(out, box, 0).data) : held,
                                .rows = rows[phase].data(),
                                .row_count = std::ssize(rows[phase]),
                                .cols = in_place_ ? filters.size : round_up(filters.size, k_.lanes),
                                .width = width_,
                                .bias = rounds ? nullptr : bias};
      for (int r = 0; r < kChains; ++r) {
        const int64_t start = starts_[phase * kChains + r];
        product.terms[r] = {offsets_.data() + start, packed + start * width_,
                            starts_[phase * kChains + r + 1] - start};
      }
      depthwise_ ? k_.multiply_lanewise(product) : k_.multiply_indexed(product);
    }
    if (!in_place_) write_box(k_, held, width_, rounds ? bias : nullptr, out, box);
  }

  const Kernels<T>& k_;
  const View &x_, &out_;
  const Matrix& weights_;
  const bool depthwise_;  // then all the channels count as one group, with one lane each
  const int64_t groups_, filters_, taps_;
  const bool in_place_;
  Boxes boxes_;
  int threads_ = 1;
  int64_t slab_ = 0, width_ = 0, pixel_stride_ = 0;  // the filters in a slab, and in one panel of it
  // Where each chain of each phase starts in the new order, its terms' offsets into a band, and, in the old
  // order, the place of each term's weights in a panel.
  std::vector<int64_t> starts_, offsets_, places_;
  const T* bias_ = nullptr;
  std::atomic<bool> finite_{true};
};

}  // namespace

bool try_direct(const View& x, const Matrix& weights, const View* bias, int64_t groups, const Axes& axes,
                const View& out) {
  if (x.size() == 0 || weights.cols > kBlockTerms || !has_merged_space(out)) return false;
  bool done = false;
  with_compute_type(out.dtype, [&]<class T>(T) {
    DirectConvolution<T> direct(x, weights, groups, axes, out);
    done = direct.suits() && direct.run(bias);
  });
  return done;
}

}  // namespace sb
