// The leaf loops of LU, Cholesky and triangular solves, in float64, under the rules of table.h.
//
// Small matrices run side by side, one in each lane. Large ones are cut along the groups of
// math/elimination.h, so both routes give each element the same operations.
#pragma once

#include <cstdint>

#include "base/types.h"

namespace sb {

constexpr int64_t kWidestBundle = 8, kLargestBundled = 16;  // matrices; and their rows and columns

// Matrices of one shape and layout, one for each lane. A matrix may be listed more than once.
struct Bundle {
  double* data[kWidestBundle];
  int64_t rows, cols, row_stride, col_stride;
};

// Contiguous rows. In a `padded` one, they go on to a multiple of kWidestBundle values.
struct RowBlock {
  double* data;
  int64_t rows, cols, stride;
};

struct SolvingKernels {
  int64_t lanes;
  int64_t long_group;

  void (*lu_bundle)(const Bundle& a, const Bundle& lu, int64_t* const* pivots);
  void (*cholesky_bundle)(const Bundle& a, const Bundle& lower);
  void (*solve_bundle)(const Bundle& lower, bool unit, const Bundle& b, const Bundle& x);

  // Factor up to a long group of columns, which are the rows of `padded`. Pivots count from its start.
  void (*lu_panel)(const RowBlock& padded, int64_t* pivots);
  void (*cholesky_panel)(const RowBlock& padded);
  // In place, for up to a long group of rows.
  void (*substitute)(const Matrix& lower, bool unit, const RowBlock& padded);
  // c -= a padded, where the terms are one group.
  void (*subtract_product)(const Matrix& a, const RowBlock& padded, const RowBlock& c);
};

}  // namespace sb
