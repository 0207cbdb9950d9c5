// Walks arrays of one shape in short runs, in the memory order of the output and in parallel.
#pragma once

#include "base/view.h"
#include "cpu/runtime/threads.h"

namespace sb {

constexpr int64_t kRun = 1024;
constexpr int64_t kShortAxis = 6;
constexpr double kArithmeticCycles = 0.25, kMathCycles = 1;

// The axes of views that share a shape, in the memory order of the first.
template <int N>
Loop<N> loop_over(const std::array<const View*, N>& views) {
  Loop<N> loop;
  for (const int64_t axis : memory_order(*views[0])) {
    typename Loop<N>::Offsets steps;
    for (int i = 0; i < N; ++i) steps[i] = views[i]->strides[static_cast<int>(axis)];
    loop.add_axis(views[0]->shape[static_cast<int>(axis)], steps);
  }
  return loop;
}

// Cuts one axis of a loop into pieces of at most `most` positions, for body(count, offsets, steps).
template <int N, class Body>
void for_each_piece(Loop<N>& loop, int axis, int64_t most, double cycles, const Body& body) {
  const auto inner = loop.pop(axis);
  const int64_t length = inner.first, pieces = ceil_div(length, most);
  const auto& steps = inner.second;
  const double piece_cycles = 20 + cycles * static_cast<double>(std::min(length, most));
  parallel_for(loop.count() * pieces, piece_cycles, [&](int64_t begin, int64_t end) {
    loop.for_each(begin / pieces, ceil_div(end, pieces), [&](int64_t row, const auto& start) {
      const int64_t last = std::min(pieces, end - row * pieces);
      for (int64_t piece = std::max<int64_t>(0, begin - row * pieces); piece < last; ++piece) {
        auto offsets = start;
        for (int i = 0; i < N; ++i) offsets[i] += piece * most * steps[i];
        body(std::min(most, length - piece * most), offsets, steps);
      }
    });
  });
}

// Gathering along a long axis beats one call for every few elements.
template <int N>
int axis_for_runs(const Loop<N>& loop) {
  return loop.shape.size() > 1 && loop.shape[-1] < kShortAxis && loop.shape[-2] > 4 * kShortAxis ? -2 : -1;
}

// Calls body(n, offsets, steps) on runs of at most kRun elements. The output is views[0].
template <int N, class Body>
void for_each_run(const std::array<const View*, N>& views, double cycles, const Body& body) {
  if (views[0]->size() == 0) return;
  Loop<N> loop = loop_over<N>(views);
  for_each_piece(loop, axis_for_runs(loop), kRun, cycles, body);
}

// Calls body(block), where block(i) is a matrix of at most kRun elements of views[i]. It has several rows
// where they are short, so that a body with many steps pays for each step once.
template <int N, class Body>
void for_each_block(const std::array<const View*, N>& views, double cycles, const Body& body) {
  constexpr int64_t kFewestRows = 4;
  if (views[0]->size() == 0) return;
  Loop<N> loop = loop_over<N>(views);
  const int axis = axis_for_runs(loop);
  if (axis != -1 || loop.shape.size() < 2 || loop.shape[-1] >= kRun / kFewestRows) {
    return for_each_piece(loop, axis, kRun, cycles, [&](int64_t n, const auto& at, const auto& steps) {
      body([&](int i) { return Matrix{views[i]->at(at[i]), views[i]->dtype, 1, n, 0, steps[i]}; });
    });
  }
  const auto row = loop.pop();
  const int64_t n = row.first;
  for_each_piece(loop, -1, kRun / n, cycles * static_cast<double>(n),
                 [&](int64_t rows, const auto& at, const auto& steps) {
                   body([&](int i) {
                     return Matrix{views[i]->at(at[i]), views[i]->dtype, rows, n, steps[i], row.second[i]};
                   });
                 });
}

}  // namespace sb
