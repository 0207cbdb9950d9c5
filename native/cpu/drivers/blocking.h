// How a product is cut to fit the caches. No choice here can change a bit.
#pragma once

#include <algorithm>
#include <cstdint>

#include "base/view.h"
#include "cpu/drivers/rows.h"
#include "cpu/kernels/table.h"
#include "cpu/runtime/isa.h"

namespace sb {

constexpr int64_t kRowUnit = 48;  // a multiple of every tile's rows

struct Range {
  int64_t start, size;
};

// Cuts a range into equal pieces of at most about `most`, each a multiple of `unit` but for the last.
inline int64_t piece_size(int64_t size, int64_t most, int64_t unit) {
  return size <= most ? std::max<int64_t>(size, 1) : round_up(ceil_div(size, ceil_div(size, most)), unit);
}

template <class Body>
void for_each_piece(Range range, int64_t step, const Body& body) {
  for (int64_t i = 0; i < range.size; i += step) body(Range{range.start + i, std::min(step, range.size - i)});
}

template <class T>
bool has_dense_rows(const Matrix& m) {
  return is_dense<T>(m.dtype, m.col_stride, m.cols);
}

// The values in a packed block of b, which stays in the second-level cache while strips of a pass over it.
template <class T>
int64_t packed_size() {
  return std::clamp(second_level_cache(), int64_t{256} << 10, int64_t{1} << 20) / 2 / int64_t{sizeof(T)};
}

struct Blocking {
  int64_t rows, cols, depth;  // of one call of the kernel
  int64_t width;              // of a panel of b
  int64_t partial_cols;       // whose chains wait in memory between two blocks of terms
  bool separate;              // a is copied, chain by chain
};

// A tile reads its strip of a once for each chain. That is free while the strip fits the first-level cache. A
// longer strip is either cut, which sends the unfinished chains to memory, or copied with its chains apart.
template <class T>
Blocking blocking(const Kernels<T>& k, const Matrix& a, const Matrix& b) {
  constexpr int64_t kStripTerms = 3072 / sizeof(T);
  constexpr int64_t kLeftSize = (4 << 20) / sizeof(T);  // a block of a, in the last-level cache
  constexpr int64_t kRowsWorthCopying = 64, kColsWorthCopying = 128, kFewRows = 256, kPartialCols = 256;

  const int64_t width = std::min<int64_t>(k.panel_width, round_up(b.cols, k.lanes));
  const bool separate = !has_dense_rows<T>(a) ||
                        (b.rows > kStripTerms && a.rows >= kRowsWorthCopying && b.cols >= kColsWorthCopying);
  // With few rows, packing is much of the work, and it is slow on short pieces of the rows of b.
  const int64_t panels = a.rows < kFewRows && b.row_stride != 1 ? 4 : 1;
  const int64_t deepest = std::max(packed_size<T>() / (panels * k.panel_width), kStripTerms);
  const int64_t depth = piece_size(b.rows, separate ? deepest : kStripTerms, 16);
  const int64_t cols =
      piece_size(b.cols, std::max<int64_t>(packed_size<T>() / depth / width, 1) * width, width);
  const int64_t rows = piece_size(a.rows, kLeftSize / std::max(depth, 2 * kStripTerms), kRowUnit);
  const int64_t partial_cols =
      depth == b.rows ? b.cols : std::min(b.cols, separate ? round_up(kPartialCols, cols) : cols);
  return {rows, cols, depth, width, partial_cols, separate};
}

}  // namespace sb
