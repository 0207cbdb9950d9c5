#include "cpu/drivers/pooling.h"

#include <limits>
#include <vector>

#include "cpu/runtime/isa.h"
#include "cpu/runtime/threads.h"

namespace sb {
namespace {

// How many channels go together when they are neighbours in memory. The compiler vectorises these loops.
constexpr int kChannelBlock = 8;

template <int N>
struct Totals {
  double values[N];

  Totals operator+(const Totals& other) const {
    Totals result;
    for (int i = 0; i < N; ++i) result.values[i] = values[i] + other.values[i];
    return result;
  }
};

template <int N, class Terms>
[[gnu::noinline]] Totals<N> long_sum(int64_t count, const Terms& term) {
  Totals<N> total{};
  for (int64_t first = 0; first < count; first += kBlockTerms) {
    Totals<N> lanes[kSumLanes] = {};
    const int64_t end = std::min(count, first + kBlockTerms);
    for (int64_t i = first; i < end; ++i) lanes[i % kSumLanes] = lanes[i % kSumLanes] + term(i);
    for (int half = kSumLanes / 2; half > 0; half /= 2) {
      for (int i = 0; i < half; ++i) lanes[i] = lanes[i] + lanes[i + half];
    }
    total = total + lanes[0];
  }
  return total;
}

// The contract's sum, but for the sign of a zero. Short sums leave out the lanes that hold no term.
template <int N, class Terms>
[[gnu::always_inline]] inline Totals<N> ordered_sum(int64_t count, const Terms& term) {
  if (count < 1 || count > 3) return long_sum<N>(count, term);
  Totals<N> total = term(0);
  if (count == 3) total = total + term(2);
  return count > 1 ? total + term(1) : total;
}

// One row of outputs, for N neighbouring channels.
struct Row {
  int64_t image, channel, depth, height;

  [[nodiscard]] int64_t in_plane(const View& v) const {
    return image * v.strides[0] + channel * v.strides[1];
  }
  [[nodiscard]] int64_t in(const View& v) const {
    return in_plane(v) + depth * v.strides[2] + height * v.strides[3];
  }
};

template <class In, class Out, int N>
void average_row(const View& x, const Windows& windows, const View& out, const Row& row) {
  const Window d = windows[0][row.depth], h = windows[1][row.height];
  const int64_t sd = x.strides[2], sh = x.strides[3], sw = x.strides[4];
  const int64_t next = out.strides[4], channel = out.strides[1];
  const In* corner = static_cast<const In*>(x.data) + row.in_plane(x) + d.start * sd + h.start * sh;
  Out* y = static_cast<Out*>(out.data) + row.in(out);
  const double outer = static_cast<double>(d.divisor) * static_cast<double>(h.divisor);
  for (const Window& w : windows[2]) {
    const auto plane = [&](int64_t i) {
      return ordered_sum<N>(h.count, [&](int64_t j) {
        const In* line = corner + i * d.step * sd + j * h.step * sh + w.start * sw;
        return ordered_sum<N>(w.count, [=](int64_t k) {
          Totals<N> term;
          for (int c = 0; c < N; ++c) term.values[c] = line[k * w.step * sw + c];
          return term;
        });
      });
    };
    const Totals<N> total = d.count == 1 ? plane(0) : long_sum<N>(d.count, plane);
    const double divisor = outer * static_cast<double>(w.divisor);
    for (int c = 0; c < N; ++c) y[c * channel] = static_cast<Out>((total.values[c] + 0.0) / divisor);
    y += next;
  }
}

template <class T, int N, bool kIndices>
void max_row(const View& x, const Windows& windows, const View& out, const View* indices, const Row& row) {
  const Window d = windows[0][row.depth], h = windows[1][row.height];
  const int64_t sd = x.strides[2], sh = x.strides[3], sw = x.strides[4], height = x.shape[3],
                width = x.shape[4];
  const int64_t next = out.strides[4], channel = out.strides[1];
  const T* source = static_cast<const T*>(x.data) + row.in_plane(x);
  T* y = static_cast<T*>(out.data) + row.in(out);
  int64_t* places = kIndices ? static_cast<int64_t*>(indices->data) + row.in(*indices) : nullptr;
  for (const Window& w : windows[2]) {
    T best[N];
    int64_t place[N];
    std::fill_n(best, N, -std::numeric_limits<T>::infinity());
    std::fill_n(place, N, (d.start * height + h.start) * width + w.start);
    for (int64_t i = d.start; i < d.start + d.count * d.step; i += d.step) {
      for (int64_t j = h.start; j < h.start + h.count * h.step; j += h.step) {
        for (int64_t k = w.start; k < w.start + w.count * w.step; k += w.step) {
          const T* values = source + i * sd + j * sh + k * sw;
          const int64_t here = (i * height + j) * width + k;
          // Spelled without branches, which real data would mispredict.
          for (int c = 0; c < N; ++c) {
            const T value = values[c];
            if constexpr (kIndices) {
              const int64_t wins = -static_cast<int64_t>((value > best[c]) | (value != value));
              place[c] += (here - place[c]) & wins;
            }
            const T larger = value > best[c] ? value : best[c];
            best[c] = value != value ? value : larger;
          }
        }
      }
    }
    for (int c = 0; c < N; ++c) y[c * channel] = best[c];
    y += next;
    if constexpr (kIndices) {
      for (int c = 0; c < N; ++c) places[c * indices->strides[1]] = place[c];
      places += indices->strides[4];
    }
  }
}

// Calls body(row, width), where width is an integral constant: the number of channels to take.
template <class Body>
void for_each_row(const View& x, const Windows& windows, const View& out, const Body& body) {
  if (out.size() == 0) return;
  const int64_t channels = x.shape[1], group = x.strides[1] == 1 ? channels : 1;
  const int64_t groups = channels / group, depth = out.shape[2], height = out.shape[3];
  double cycles = 3.0 * static_cast<double>(out.shape[4] * group);
  for (const auto& axis : windows) cycles *= static_cast<double>(axis[axis.size() / 2].count);
  parallel_for(out.shape[0] * groups * depth * height, cycles, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t plane = i / height / depth;
      Row row{plane / groups, plane % groups * group, i / height % depth, i % height};
      const int64_t last = row.channel + group;
      for (; row.channel + kChannelBlock <= last; row.channel += kChannelBlock) {
        body(row, std::integral_constant<int, kChannelBlock>{});
      }
      for (; row.channel < last; ++row.channel) body(row, std::integral_constant<int, 1>{});
    }
  });
}

// Neighbouring windows of one size, evenly spaced along the last axis.
struct WindowRun {
  int64_t first, count, stride;
};

std::vector<WindowRun> runs_of(const std::vector<Window>& windows) {
  std::vector<WindowRun> runs;
  for (int64_t i = 0; i < std::ssize(windows); ++i) {
    if (i > 0 && windows[i].count == windows[i - 1].count && windows[i].step == windows[i - 1].step) {
      const int64_t stride = windows[i].start - windows[i - 1].start;
      if (runs.back().count == 1 || runs.back().stride == stride) {
        runs.back() = {runs.back().first, runs.back().count + 1, stride};
        continue;
      }
    }
    runs.push_back({i, 1, 1});
  }
  return runs;
}

// With a vector of outputs at a time, or of channels if those are neighbours. Tells whether the layout suits.
template <class T>
bool try_vector_maxima(const View& x, const Windows& windows, const View& out, const View* indices) {
  constexpr int64_t kMostTaps = 256, kFewestLanes = 4;
  const auto are_neighbours = [&](int axis) {
    return out.shape[axis] >= kFewestLanes && x.strides[axis] == 1 && out.strides[axis] == 1 &&
           (!indices || indices->strides[axis] == 1);
  };
  const bool by_channels = are_neighbours(1);
  if (out.size() == 0 || (!by_channels && !are_neighbours(4))) return false;
  double most_taps = 1;
  for (const auto& axis : windows) {
    const auto [fewest, most] = std::ranges::minmax(axis, {}, &Window::count);
    if (fewest.count == 0) return false;
    most_taps *= static_cast<double>(most.count);
  }
  const std::vector<WindowRun> runs = runs_of(windows[2]);
  if (most_taps > kMostTaps || (!by_channels && kFewestLanes * std::ssize(runs) > out.shape[4])) return false;

  const Kernels<T>& k = kernels<T>();
  const int64_t planes = by_channels ? 1 : out.shape[1], depth = out.shape[2], height = out.shape[3];
  const auto run_row = [&](const Row& row) {
    const Window d = windows[0][row.depth], h = windows[1][row.height];
    const T* source = static_cast<const T*>(x.data) + row.in_plane(x);
    T* y = static_cast<T*>(out.data) + row.in(out);
    int64_t* places = indices ? static_cast<int64_t*>(indices->data) + row.in(*indices) : nullptr;
    const auto run_windows = [&](int64_t first, int64_t n, int64_t stride, int64_t place_stride) {
      const Window w = windows[2][first];
      WindowTap taps[kMostTaps];
      int64_t count = 0;
      for (int64_t i = d.start; i < d.start + d.count * d.step; i += d.step) {
        for (int64_t j = h.start; j < h.start + h.count * h.step; j += h.step) {
          for (int64_t c = w.start; c < w.start + w.count * w.step; c += w.step) {
            taps[count++] = {i * x.strides[2] + j * x.strides[3] + c * x.strides[4],
                             (i * x.shape[3] + j) * x.shape[4] + c};
          }
        }
      }
      k.window_maxima(source, stride, taps, count, n, y + first * out.strides[4],
                      places ? places + first * indices->strides[4] : nullptr, place_stride);
    };
    if (by_channels) {
      for (int64_t i = 0; i < out.shape[4]; ++i) run_windows(i, out.shape[1], 1, 0);
    } else {
      for (const WindowRun& run : runs) run_windows(run.first, run.count, run.stride, run.stride);
    }
  };
  const int64_t rows = out.shape[0] * planes * depth * height;
  const double cycles = 50 + most_taps * static_cast<double>(out.size() / rows) / 4;
  parallel_for(rows, cycles, [&](int64_t begin, int64_t end) {
    for (int64_t layer = begin / height; layer * height < end; ++layer) {
      Row row{layer / depth / planes, layer / depth % planes, layer % depth,
              std::max<int64_t>(begin - layer * height, 0)};
      for (; row.height < std::min(height, end - layer * height); ++row.height) run_row(row);
    }
  });
  return true;
}

}  // namespace

void pool_average(const View& x, const Windows& windows, const View& out) {
  with_compute_type(x.dtype, [&]<class In>(In) {
    with_compute_type(out.dtype, [&]<class Out>(Out) {
      for_each_row(x, windows, out, [&]<int N>(const Row& row, std::integral_constant<int, N>) {
        average_row<In, Out, N>(x, windows, out, row);
      });
    });
  });
}

void pool_max(const View& x, const Windows& windows, const View& out, const View* indices) {
  with_compute_type(x.dtype, [&]<class T>(T) {
    if (x.shape[2] * x.shape[3] * x.shape[4] <= std::numeric_limits<int32_t>::max() &&
        try_vector_maxima<T>(x, windows, out, indices))
      return;
    for_each_row(x, windows, out, [&]<int N>(const Row& row, std::integral_constant<int, N>) {
      (indices ? max_row<T, N, true> : max_row<T, N, false>)(x, windows, out, indices, row);
    });
  });
}

}  // namespace sb
