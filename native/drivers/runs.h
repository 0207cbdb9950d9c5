// Walks arrays of one shape in short runs, in the memory order of the output and in parallel.
#pragma once

#include "drivers/view.h"
#include "runtime/threads.h"

namespace sb {

constexpr int64_t kRun = 1024;
constexpr int64_t kShortAxis = 6;
constexpr double kArithmeticCycles = 0.25, kMathCycles = 1;

// Calls body(n, offsets, steps) on runs of at most kRun elements. The output is views[0].
template <int N, class Body>
void for_each_run(const std::array<const View*, N>& views, double cycles, const Body& body) {
  const View& out = *views[0];
  if (out.size() == 0) return;
  Loop<N> loop;
  for (const int64_t axis : memory_order(out)) {
    typename Loop<N>::Offsets steps;
    for (int i = 0; i < N; ++i) steps[i] = views[i]->strides[static_cast<int>(axis)];
    loop.add_axis(out.shape[static_cast<int>(axis)], steps);
  }
  // Gathering along a long axis beats one call for every few elements.
  const bool gather = loop.shape.size() > 1 && loop.shape[-1] < kShortAxis && loop.shape[-2] > 4 * kShortAxis;
  const auto inner = loop.pop(gather ? -2 : -1);
  const int64_t length = inner.first, chunks = ceil_div(length, kRun);
  const auto& steps = inner.second;
  const double chunk_cycles = 20 + cycles * static_cast<double>(std::min(length, kRun));
  parallel_for(loop.count() * chunks, chunk_cycles, [&](int64_t begin, int64_t end) {
    loop.for_each(begin / chunks, ceil_div(end, chunks), [&](int64_t row, const auto& start) {
      const int64_t last = std::min(chunks, end - row * chunks);
      for (int64_t chunk = std::max<int64_t>(0, begin - row * chunks); chunk < last; ++chunk) {
        auto offsets = start;
        for (int i = 0; i < N; ++i) offsets[i] += chunk * kRun * steps[i];
        body(std::min(kRun, length - chunk * kRun), offsets, steps);
      }
    });
  });
}

}  // namespace sb
