#include "drivers/elementwise.h"

#include "drivers/rows.h"
#include "runtime/isa.h"
#include "runtime/threads.h"

namespace sb {
namespace {

constexpr int64_t kChunk = 1024;
constexpr int64_t kShortAxis = 6;
constexpr double kArithmeticCycles = 0.25, kMathCycles = 1;

// Calls body(n, offsets, steps) on runs of at most kChunk elements. The output is views[0].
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
  const int64_t length = inner.first, chunks = ceil_div(length, kChunk);
  const auto& steps = inner.second;
  const double chunk_cycles = 20 + cycles * static_cast<double>(std::min(length, kChunk));
  parallel_for(loop.count() * chunks, chunk_cycles, [&](int64_t begin, int64_t end) {
    loop.for_each(begin / chunks, ceil_div(end, chunks), [&](int64_t row, const auto& start) {
      const int64_t last = std::min(chunks, end - row * chunks);
      for (int64_t chunk = std::max<int64_t>(0, begin - row * chunks); chunk < last; ++chunk) {
        auto offsets = start;
        for (int i = 0; i < N; ++i) offsets[i] += chunk * kChunk * steps[i];
        body(std::min(kChunk, length - chunk * kChunk), offsets, steps);
      }
    });
  });
}

}  // namespace

void unary(Unary op, const View& x, const View& out) {
  with_compute_type(out.dtype, [&]<class T>(T) {
    const Kernels<T>& k = kernels<T>();
    const auto kernel = k.unary[static_cast<int>(op)];
    const double cycles = op < Unary::exp ? kArithmeticCycles : kMathCycles;
    for_each_run<2>({&out, &x}, cycles, [&](int64_t n, const auto& at, const auto& steps) {
      alignas(64) T buffer[kChunk];
      const T* values = read_row(k, x.at(at[1]), x.dtype, steps[1], n, buffer);
      write_row(k, out.at(at[0]), out.dtype, steps[0], n, buffer, [&](T* y) { kernel(values, y, n); });
    });
  });
}

void binary(Binary op, const View& a, const View& b, const View& out) {
  with_compute_type(out.dtype, [&]<class T>(T) {
    const Kernels<T>& k = kernels<T>();
    const auto kernel = k.binary[static_cast<int>(op)];
    const double cycles = op < Binary::pow ? kArithmeticCycles : 4 * kMathCycles;
    for_each_run<3>({&out, &a, &b}, cycles, [&](int64_t n, const auto& at, const auto& steps) {
      alignas(64) T a_buffer[kChunk], b_buffer[kChunk];
      const T* left = read_row(k, a.at(at[1]), a.dtype, steps[1], steps[1] ? n : 1, a_buffer);
      const T* right = read_row(k, b.at(at[2]), b.dtype, steps[2], steps[2] ? n : 1, b_buffer);
      write_row(k, out.at(at[0]), out.dtype, steps[0], n, a_buffer,
                [&](T* y) { kernel(left, steps[1] != 0, right, steps[2] != 0, y, n); });
    });
  });
}

}  // namespace sb
