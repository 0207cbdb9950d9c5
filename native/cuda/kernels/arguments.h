// What a launch hands to each kernel. The drivers and the kernels both compile this file.
#pragma once

#include <cstdint>

#include "base/exact.h"
#include "base/spectral.h"
#include "base/types.h"

namespace sb::cuda {

constexpr int kMostAxes = 16;       // after neighbours have merged
constexpr int kBlockThreads = 256;  // of every kernel but the tiled products

// Division by `size`, as a multiplication and a shift. It is exact for every number from 0 below 2^63.
struct Divisor {
  int64_t size;
  uint64_t magic;
  int shift;
};

// The axes that N arrays share, innermost first. There is at least one.
template <int N>
struct Layout {
  int rank;
  Divisor sizes[kMostAxes];
  int64_t strides[kMostAxes][N];
};

struct Elements {
  void* data;
  DType dtype;
  int bytes;  // of each, which a kernel would take several instructions to work out
};

constexpr Elements elements_at(void* data, DType dtype) {
  return {data, dtype, static_cast<int>(size_of(dtype))};
}

struct UploadArguments {
  static constexpr int kWords = 384;
  uint64_t* to;
  int count;
  uint64_t words[kWords];
};

// An input of an elementwise op. One without data is a single value, whose bits are at hand.
struct Operand : Elements {
  uint64_t bits;
};

struct MapArguments {
  static constexpr int kInputs = 8, kEach = 4;  // elements for each thread
  int64_t count;
  int op;
  Elements out;
  Operand inputs[kInputs];
  Layout<kInputs + 1> layout;  // `out` first
};

// Dense stacks. Block b takes matrix first + b, and part b of the working memory.
struct SpectralArguments {
  SpectralProblem problem;
  double *a, *tau, *results[kFactors], *work;
  int64_t first;
};

struct GatherArguments {
  int64_t count, size, step;  // the last two along the gathered axis
  Elements out, x, index;
  Layout<3> layout;
};

struct ArangeArguments {
  int64_t count;
  int64_t* out;
};

struct AdamArguments {
  int64_t count;
  AdamRates rates;
  void *grad, *param, *mean, *square;
};

// A line is a row of the left factor, or a column of the right one.
struct Factor : Elements {
  int64_t line_step, term_step;
  bool terms_are_closer;  // in memory than lines are, so that neighbouring threads load along them
  double scale;
  float narrow_scale;
};

struct PatchAxis {
  Divisor taps, outputs, spread;
  int64_t stride, dilation, padding, size, step;
};

// A convolution's input, as the matrix [terms, output positions].
struct Patches {
  int rank;
  PatchAxis axes[3];  // innermost first
  int64_t channel_step, image_step;
};

// c = round(a b scale) + bias
struct ProductArguments {
  int64_t batches, rows, cols, depth;
  Factor a, b;
  Elements c, bias;
  double scale;
  int64_t row_step, col_step, bias_row_step, bias_col_step;
  Divisor image_cols;  // a convolution's columns run on from one image to the next
  int64_t image_step;
  Divisor col_tiles, row_tiles, pieces;
  void* partial;  // for a product of several pieces of kBlockTerms terms: [piece, batch, row, col]
  void* chains;   // for a product that takes several launches: [batch, chain, row, col]
  int64_t chain_rows;
  bool finish;
  Layout<4> layout;  // the batches of c, a, b and the bias
  Patches patches;
};

// A block's threads are kChains teams, each of which holds one chain of the whole tile.
struct TileShape {
  int rows, cols, depth, rows_each, cols_each, threads;
};

enum class Tile : uint8_t { one_row, few_rows, small, large };

constexpr TileShape shape_of(Tile tile, bool wide) {
  switch (tile) {
    case Tile::one_row: return {1, 16, wide ? 128 : 256, 1, 1, 256};
    case Tile::few_rows: return {8, 16, wide ? 64 : 128, 2, 1, 256};
    case Tile::small: return {32, 32, wide ? 16 : 32, 4, 4, 256};
    default: return wide ? TileShape{64, 32, 16, 4, 4, 512} : TileShape{128, 64, 16, 8, 8, 512};
  }
}

// Rows along one axis of up to N arrays.
template <int N>
struct Rows {
  int64_t count, length;
  int64_t steps[N];
  Layout<N> layout;
};

constexpr int kTeamEach = 4;  // the values that a thread of a row's block reads at a time

struct SoftmaxArguments {
  Softmax kind;
  Elements out, x, mask;
  void* log_sums;
  bool causal;  // a row sees as many values as its place, counted from `first_seen`
  int64_t first_seen;
  Rows<5> rows;  // of out, x, the mask and the log sums, and the places
};

// In place: dp = p (dp - sum(dp p)). Both are dense.
struct SoftmaxGradientArguments {
  void *p, *dp;
  int64_t length;
};

struct NormArguments {
  Elements out, x, weight, bias;
  int64_t weight_step, bias_step;
  void *centres, *scales;
  double eps;
  Rows<2> rows;
};

struct SumArguments {
  Elements out, x;
  const double* centres;  // null for a plain sum
  double divisor;
  Divisor pieces;  // of kBlockTerms terms. Their sums follow each other along `out`'s step.
  bool in_order;   // one running value in place of the lanes
  Rows<3> rows;    // of out, x and the centres
};

struct ScanArguments {
  Elements out, x;
  bool multiplies;
  Rows<2> rows;
};

// Each output's terms are cut into pieces, a block for each, and each piece is shared by `parts` threads.
struct FoldArguments {
  Fold op;
  bool gives_place;
  bool parts_are_neighbours;  // among the threads; otherwise outputs are
  int parts;
  Elements out, x;
  int64_t outputs, terms, piece_terms;
  Divisor pieces;
  Layout<2> output_layout;
  Layout<1> term_layout;
};

// `keys` and `from` are dense, with a row after each row.
struct SortArguments {
  Elements x;
  bool descending;
  uint64_t* keys;
  const int64_t* from;  // sorted in runs of 2^round, or null in round 0
  int64_t* to;
  int round;
  Divisor length;
  Rows<2> rows;  // of `to` and x
};

struct ScatterArguments {
  Binary op;
  Elements out, source;
  const int64_t *index, *order;  // `order` sorts the index along the axis
  int64_t count, size, length;
  int64_t steps[4];
  Layout<5> layout;  // where the lines of out, source, index and order start, and the place along the axis
};

struct PoolArguments {
  Elements out, x;
  int64_t* indices;
  const Window* windows;
  int64_t first_windows[3], sizes[3], steps[3];
  int64_t count;
  Layout<6> layout;  // out, x's plane, the indices, and the output's place along each axis
};

// One step of a recurrent layer. The pointers are to dense rows of the compute type.
struct CellArguments {
  Cell cell;
  DType dtype;  // of the layer
  int64_t count;
  Divisor hidden;
  void *from_x, *from_h, *h, *c, *saved;  // in the backward pass, the first four are gradients
  void* late_bias;
  Elements y;  // or its gradient
  int64_t y_row_step, y_col_step;
};

// Dense stacks, whose matrices are factored in place. Cholesky has no pivots.
struct FactorArguments {
  double* values;
  int64_t *pivots, *info;
  int64_t rows, cols;
};

struct TriangularArguments {
  void *out, *b, *a;
  int64_t term_step;  // along a row of a
  bool upper, unit;
  Rows<3> columns;  // of out and b, and the first one of a
};

struct RowOrderArguments {
  int64_t* out;
  void* pivots;
  int64_t rows;
  bool backwards;
  Rows<1> lists;  // of pivots
};

struct DrawArguments {
  uint64_t key, low, high;
  bool normal;
  Elements out;
  int rank, each;  // values for each thread
  int64_t count, length;
  Divisor spans[kMostAxes];  // the threads under one index of each axis
  const uint64_t* coordinates[kMostAxes];
  int64_t row_steps[kMostAxes];
};

}  // namespace sb::cuda
