// The leaf loops of a product whose right operand is packed in panels, under the rules of table.h.
//
// A panel is one cache line wide. Its terms are sorted by chain, and the chains stand in the order in which
// they fold, so a tile reads it once from end to end. The layout is the same for every instruction set. Two
// bfloat16 terms of a chain share the place of one float32, with the earlier one in the high half.
#pragma once

#include <cstdint>

#include "base/types.h"

namespace sb {

template <class T>
constexpr int64_t kPanelCols = 64 / sizeof(T);
constexpr int kStripRows = 6, kWidestTile = 4;  // the second in panels
constexpr int kChainOrder[kChains] = {0, 2, 1, 3};

enum class Terms : uint8_t {
  single,
  paired,       // bfloat16 on the right, and float32 on the left
  both_paired,  // for the CPU's bfloat16 dot product
};

// What happens to a product before it is stored, in this order. Each pointer may be null.
template <class T>
struct TileEnd {
  const T* bias = nullptr;
  const T* row_bias = nullptr;
  const T* standardise[4] = {};  // centre, scale, weight and bias; like `bias`, one value a column
  const T* residual = nullptr;
  int64_t residual_stride = 0;
  bool relu = false;
};

// Some rows times some panels. Term i, counted in a panel's order, of row r is rows[r][offsets[i]].
template <class T>
struct PanelBlock {
  const T* const* rows;
  const int64_t* offsets;
  const T* b;
  int64_t count, cols;
  int64_t steps[kChains];  // the rows of a panel in each of its chains
  Terms terms;
  T* c;
  int64_t c_stride;
  TileEnd<T> end = {};
};

// Of the biased exponents of some values, leaving out zeros.
struct ExponentRange {
  int lowest = 255, highest = 0;
};

template <class T>
struct PanelKernelsOf {
  // Along the way, it fetches as many panels as it reads into the cache: those that come next.
  void (*multiply)(const PanelBlock<T>& block);
  // Puts row i of a floating matrix at to[places[i]] of panels `stride` apart, and fills the last one with
  // +0.
  void (*pack)(const Matrix& b, const int64_t* places, T* to, int64_t stride);
};

struct PanelKernels {
  PanelKernelsOf<float> f32;
  PanelKernelsOf<double> f64;
  // Puts n values that bfloat16 can hold into each half of n words, and widens the range to hold them.
  void (*pair)(const float* high, const float* low, float* to, int64_t n, ExponentRange& range);
  bool (*has_pair_dots)();
};

}  // namespace sb
