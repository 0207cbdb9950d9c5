#include "cpu/drivers/panels.h"

#include <algorithm>
#include <bit>

#include "cpu/drivers/blocking.h"
#include "cpu/runtime/scratch.h"
#include "cpu/runtime/threads.h"

namespace sb {
namespace {

// Where each term goes in a panel. The second terms of pairs go to another panel, right after it.
void find_places(const Panels& layout, int64_t line, int64_t* places) {
  int64_t first = 0;
  for (const int chain : kChainOrder) {
    for (int64_t term = chain, i = 0; term < layout.depth; term += kChains, ++i)
      places[term] = (first + (layout.is_paired() ? i / 2 + i % 2 * layout.steps() : i)) * line;
    first += layout.steps(chain);
  }
}

ExponentRange pack_pairs(const Matrix& b, const int64_t* places, float* to, int64_t size) {
  const PanelKernels& k = panel_kernels();
  const Scratch<float> halves(size * 2 * kWidestTile);
  std::fill_n(halves.data(), size * 2 * kWidestTile, 0.0F);  // no term fills the last pairs
  ExponentRange range;
  for_each_piece({0, b.cols}, kWidestTile * kPanelCols<float>, [&](Range cols) {
    k.f32.pack(part(b, 0, b.rows, cols.start, cols.size), places, halves.data(), 2 * size);
    for (int64_t i = 0; i < ceil_div(cols.size, kPanelCols<float>); ++i, to += size)
      k.pair(&halves[2 * i * size], &halves[(2 * i + 1) * size], to, size, range);
  });
  return range;
}

template <class T>
void pack(const Matrix& b, Panels& panels) {
  constexpr int64_t kCols = 4 * kWidestTile * kPanelCols<T>;  // of b, read together
  const int64_t count = ceil_div(b.cols, kCols), size = panels.steps() * kPanelCols<T>;
  const Scratch<int64_t> places(b.rows);
  find_places(panels, kPanelCols<T>, places.data());
  const Scratch<ExponentRange> ranges(count);
  parallel_for(count, static_cast<double>(b.rows) * 64, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const Matrix some = part(b, 0, b.rows, i * kCols, std::min(kCols, b.cols - i * kCols));
      T* to = static_cast<T*>(panels.data) + i * kCols * panels.steps();
      if (!panels.is_paired()) {
        panel_kernels_of<T>().pack(some, places.data(), to, size);
      } else if constexpr (std::is_same_v<T, float>) {
        ranges[i] = pack_pairs(some, places.data(), to, size);
      }
    }
  });
  for (int64_t i = 0; panels.is_paired() && i < count; ++i) {
    panels.exponents = {std::min(panels.exponents.lowest, ranges[i].lowest),
                        std::max(panels.exponents.highest, ranges[i].highest)};
  }
}

}  // namespace

DType narrowest_dtype(const Matrix& b) {
  constexpr int64_t kFewestValues = 1 << 16;
  if (b.dtype != DType::float32 || b.rows * b.cols < kFewestValues) return b.dtype;
  const Matrix m = b.row_stride == 1 ? transposed(b) : b;
  for (int64_t i = 0; i < m.rows; ++i) {
    const auto* row = static_cast<const float*>(element(m, i, 0));
    uint32_t bits = 0;
    for (int64_t j = 0; j < m.cols; ++j) bits |= std::bit_cast<uint32_t>(row[j * m.col_stride]);
    if ((bits & 0xffffU) != 0) return b.dtype;
  }
  return DType::bfloat16;
}

Panels pack_panels(const Matrix& b, DType dtype, void* storage) {
  Panels panels{storage, dtype, b.rows, b.cols};
  with_compute_type(dtype, [&]<class T>(T) { pack<T>(b, panels); });
  return panels;
}

}  // namespace sb
