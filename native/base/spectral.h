// A QR, eigendecomposition or SVD as plain data, for both devices.
#pragma once

#include <cstdint>

namespace sb {

// Their results are (packed, tau), (q), (q, r), (values, vectors) and (u, values, vh).
enum class Factoring : uint8_t { householder, householder_product, qr, eigh, svd };

constexpr int kFactors = 3;      // the most results
constexpr int kHeldSweeps = 32;  // of rotations, which then pass over the vectors together
constexpr int kLineDoubles = 8;  // in a cache line, and in the widest vector

// What all the matrices of a stack share.
struct SpectralProblem {
  Factoring kind;
  bool vectors;
  bool long_chains;  // a QR's sums are cut up as the contract's usual ones are
  int64_t rows, cols;
  int64_t steps;  // the reflections of a QR, or the values
  int64_t kept;   // the columns of Q, or the singular vectors of the longer side
  int64_t result_sizes[kFactors];

  // The working memory, in doubles. A wide SVD works on the transpose, so its `height` is `cols`.
  int64_t height, width;
  int64_t height_stride, width_stride, kept_stride;
  int64_t matrix, directions[3], weights[3], rotated[2], rotations[2];
  int64_t diagonal, beside, first_diagonal, first_beside, ranks, spare;
  int64_t work_size;
};

// One matrix of the stack. Its results are dense, and null where they are left out.
struct SpectralArrays {
  const double *a, *tau;
  int64_t row_stride, col_stride, tau_stride;
  double* results[kFactors];
  double* work;
};

// Whole cache lines, and an odd number of them, so that a column spreads over all the sets of a cache.
constexpr int64_t padded_stride(int64_t n) {
  return ((n + kLineDoubles - 1) / kLineDoubles | 1) * kLineDoubles;
}

constexpr void lay_out_work(SpectralProblem& p) {
  const bool is_svd = p.kind == Factoring::svd, turned = is_svd && p.cols > p.rows;
  const int sides = is_svd ? 2 : p.kind == Factoring::eigh ? 1 : 0;
  p.height = turned ? p.cols : p.rows;
  p.width = turned ? p.rows : p.cols;
  p.height_stride = padded_stride(p.height);
  p.width_stride = padded_stride(p.width);
  p.kept_stride = padded_stride(p.kept);
  const int64_t widest = p.vectors && p.kept > p.width ? p.kept_stride : p.width_stride;
  const auto take = [&](int64_t count) {
    const int64_t start = p.work_size;
    p.work_size += padded_stride(count);
    return start;
  };
  p.matrix = take(p.height * widest);
  p.directions[2] = take(sides == 0 || p.height > p.width ? p.steps * p.height_stride : 0);
  p.weights[2] = take(p.steps);
  if (sides == 0) return;
  for (int side = 0; side < sides; ++side) {
    p.directions[side] = take(p.width * p.width_stride);
    p.weights[side] = take(p.width);
    p.rotated[side] = take(p.vectors ? p.width * p.width_stride : 0);
    p.rotations[side] = take(p.width * 2 * kHeldSweeps);
  }
  p.diagonal = take(p.width);
  p.beside = take(p.width);
  p.first_diagonal = take(sides * p.width);
  p.first_beside = take(sides * p.width);
  p.ranks = take(p.width);
  p.spare = take(widest);
}

// `reflections` and `columns` are for a Householder product. `full` makes Q, or U and Vh, square.
constexpr SpectralProblem spectral_problem(Factoring kind, int64_t rows, int64_t cols, bool full,
                                           bool vectors, int64_t reflections = 0, int64_t columns = 0) {
  const int64_t least = rows < cols ? rows : cols, most = rows < cols ? cols : rows;
  SpectralProblem p{};
  p.kind = kind;
  p.vectors = vectors;
  p.rows = rows;
  p.cols = cols;
  p.steps = p.kept = least;
  int64_t* sizes = p.result_sizes;
  switch (kind) {
    case Factoring::householder:
      sizes[0] = rows * cols;
      sizes[1] = least;
      break;
    case Factoring::householder_product:
      p.steps = reflections;
      p.kept = columns;
      sizes[0] = rows * columns;
      break;
    case Factoring::qr:
      if (full) p.kept = rows;
      sizes[0] = vectors ? rows * p.kept : 0;
      sizes[1] = p.kept * cols;
      break;
    case Factoring::eigh:
      sizes[0] = rows;
      sizes[1] = vectors ? rows * rows : 0;
      break;
    case Factoring::svd:
      if (full) p.kept = most;
      sizes[0] = vectors ? rows * (full ? rows : least) : 0;
      sizes[1] = least;
      sizes[2] = vectors ? (full ? cols : least) * cols : 0;
  }
  lay_out_work(p);
  return p;
}

constexpr bool has_results(const SpectralProblem& p) {
  return p.result_sizes[0] > 0 || p.result_sizes[1] > 0 || p.result_sizes[2] > 0;
}

}  // namespace sb
