// The QR, the symmetric eigendecomposition and the SVD of one matrix, by a team (see columns.h).
#pragma once

#include "math/bisection.h"
#include "math/rotations.h"

namespace sb::SB_ISA::spectral {

// What one thread works out for all.
struct Shared {
  Pivot pivot;
  Iteration iteration;
  double scale, unscale;
  bool is_finite;
};

constexpr int64_t kMostUnpolished = 16;  // values; so few sweeps leave no drift

template <class Team>
class Factoriser {
 public:
  SB_INLINE Factoriser(const Team& team, const SpectralProblem& problem, const SpectralArrays& arrays,
                       Shared& shared)
      : team_(team), p_(problem), x_(arrays), shared_(shared) {}

  // Also the two halves of a QR: `householder` and `householder_product`.
  SB_INLINE void qr() const {
    const Reflections h = outer(p_.long_chains ? Blocks::usual : Blocks::compensated);
    const Block a = matrix(), directions = h.directions;
    double* weights = h.weights;
    if (p_.kind == Factoring::householder_product) {
      fill(team_, directions, p_.steps, p_.rows,
           [&](int64_t j, int64_t i) { return i > j ? input(i, j) : 1; });
      for_each_index(team_, p_.steps, 1, [&](int64_t j) { weights[j] = x_.tau[j * x_.tau_stride]; });
    } else {
      fill(team_, a, p_.rows, p_.cols, [&](int64_t i, int64_t j) { return input(i, j); });
      triangularise(team_, a, p_.cols, h, shared_.pivot);
    }
    if (p_.kind == Factoring::householder) {
      write_result(team_, x_.results[0], p_.rows, p_.cols,
                   [&](int64_t i, int64_t j) { return i > j ? *directions.at(j, i) : *a.at(i, j); });
      return write_result(team_, x_.results[1], 1, p_.steps, [&](int64_t, int64_t j) { return weights[j]; });
    }
    if (p_.kind == Factoring::qr) {
      write_result(team_, x_.results[1], p_.kept, p_.cols,
                   [&](int64_t i, int64_t j) { return i > j ? 0 : *a.at(i, j); });
    }
    if (!p_.vectors) return;
    const Block q = kept_columns();
    fill(team_, q, p_.rows, p_.kept, identity);
    reflect_columns(team_, h, Pass::forming, 0, p_.steps, q, 0, p_.kept);
    write_result(team_, x_.results[0], p_.rows, p_.kept, [&](int64_t i, int64_t j) { return *q.at(i, j); });
  }

  SB_INLINE void eigh() const {
    const int64_t n = p_.width;
    fill(team_, matrix(), n, n, [&](int64_t i, int64_t j) { return input(max(i, j), min(i, j)); });
    if (!scale_matrix()) return fail();
    tridiagonalise(team_, matrix(), inner(0, 1), band(), work(p_.spare), shared_.pivot);
    for_each_index(team_, n, 2, [&](int64_t i) {
      first_band().diagonal[i] = band().diagonal[i];
      first_band().beside[i] = i > 0 ? band().beside[i - 1] : 0;
    });
    if (!diagonalise<1>()) return fail();
    write_values<1>(x_.results[0]);
    if (!p_.vectors) return;
    const Block v = matrix();
    turn_into_columns(0, v, inner(0, 1));
    find_leading(team_, v, n, n, work(p_.spare));
    write_result(team_, x_.results[1], n, n, [&](int64_t i, int64_t j) { return signed_entry(v, i, j); });
  }

  SB_INLINE void svd() const {
    const int64_t m = p_.height, n = p_.width;
    const bool turned = p_.cols > p_.rows;
    const int64_t down = turned ? x_.col_stride : x_.row_stride,
                  across = turned ? x_.row_stride : x_.col_stride;
    const Block a = matrix();
    fill(team_, a, m, n, [&](int64_t i, int64_t j) { return x_.a[i * down + j * across]; });
    if (!scale_matrix()) return fail();
    if (m > n) {
      triangularise(team_, a, n, outer(Blocks::compensated), shared_.pivot);
      for_each_index(team_, n, n, [&](int64_t i) {
        for (int64_t j = 0; j < i; ++j) *a.at(i, j) = 0;
      });
    }
    bidiagonalise(team_, a, inner(0, 0), inner(1, 1), band(), shared_.pivot);
    // With a diagonal of zeros and these beside it, a matrix has the singular values and their negatives.
    for_each_index(team_, 2 * n, 2, [&](int64_t i) {
      first_band().diagonal[i] = 0;
      first_band().beside[i] = i % 2 == 1 ? band().diagonal[i / 2] : i > 0 ? band().beside[i / 2 - 1] : 0;
    });
    if (!diagonalise<2>()) return fail();
    for_each_index(team_, n, n, [&](int64_t i) {
      if (p_.vectors && band().diagonal[i] < 0) {
        for (int64_t j = 0; j < n; ++j) *rotated(1).at(i, j) = -*rotated(1).at(i, j);
      }
      band().diagonal[i] = size_of_value(band().diagonal[i]);
    });
    write_values<2>(x_.results[1]);
    if (p_.vectors) write_singular_vectors(turned);
  }

 private:
  static constexpr auto identity = [](int64_t i, int64_t j) { return i == j ? 1.0 : 0.0; };

  [[nodiscard]] SB_INLINE double input(int64_t i, int64_t j) const {
    return x_.a[i * x_.row_stride + j * x_.col_stride];
  }
  [[nodiscard]] SB_INLINE double* work(int64_t offset) const { return x_.work + offset; }
  [[nodiscard]] SB_INLINE Block matrix() const { return {work(p_.matrix), p_.width_stride}; }
  // Q or the longer singular vectors, which take the matrix's place.
  [[nodiscard]] SB_INLINE Block kept_columns() const { return {work(p_.matrix), p_.kept_stride}; }
  // The vectors of the band, as rows.
  [[nodiscard]] SB_INLINE Block rotated(int side) const { return {work(p_.rotated[side]), p_.width_stride}; }
  [[nodiscard]] SB_INLINE Block rotations(int side) const { return {work(p_.rotations[side]), 2 * p_.width}; }
  [[nodiscard]] SB_INLINE Band band() const { return {work(p_.diagonal), work(p_.beside)}; }
  [[nodiscard]] SB_INLINE Band first_band() const { return {work(p_.first_diagonal), work(p_.first_beside)}; }
  // The reflections of a QR, and those that lead to a band.
  [[nodiscard]] SB_INLINE Reflections outer(Blocks blocks) const {
    return {{work(p_.directions[2]), p_.height_stride}, work(p_.weights[2]), 0, p_.height, blocks};
  }
  [[nodiscard]] SB_INLINE Reflections inner(int side, int offset) const {
    return {{work(p_.directions[side]), p_.width_stride},
            work(p_.weights[side]),
            offset,
            p_.width,
            Blocks::compensated};
  }

  // After `find_leading` has filled the spare row. Adding zero removes -0.
  [[nodiscard]] SB_INLINE double signed_entry(Block columns, int64_t i, int64_t j) const {
    return *columns.at(i, j) * with_sign_of(1, work(p_.spare)[j]) + 0.0;
  }

  SB_INLINE void fail() const {
    SB_UNROLL
    for (int i = 0; i < kFactors; ++i)
      for_each_index(team_, p_.result_sizes[i], 1, [&](int64_t j) { x_.results[i][j] = __builtin_nan(""); });
  }

  // By the power of two that takes the largest entry to [1, 2), if that and its reciprocal are normal.
  [[nodiscard]] SB_INLINE bool scale_matrix() const {
    constexpr uint64_t kBias = 1023, kInfinite = 2047;
    const Block a = matrix();
    find_leading(team_, a, p_.height, p_.width, work(p_.spare));
    team_.once([&] {
      uint64_t exponent = 1;
      for (int64_t j = 0; j < p_.width; ++j)
        exponent = max(exponent, __builtin_bit_cast(uint64_t, work(p_.spare)[j]) >> 52 & kInfinite);
      shared_.is_finite = exponent != kInfinite;
      exponent = min(exponent, 2 * kBias - 1);
      shared_.scale = __builtin_bit_cast(double, (2 * kBias - exponent) << 52);
      shared_.unscale = __builtin_bit_cast(double, exponent << 52);
    });
    for_each_index(team_, p_.height, 2 + p_.width / kWidth, [&](int64_t i) {
      const F64 scale = splat(shared_.scale);
      for (int64_t j = 0; j < p_.width; j += kWidth) store(a.at(i, j), load(a.at(i, j)) * scale);
    });
    return shared_.is_finite;
  }

  // Tells whether the iteration converged.
  template <int kSides>
  [[nodiscard]] SB_INLINE bool diagonalise() const {
    const int64_t n = p_.width;
    Iteration& state = shared_.iteration;
    SB_ROLLED
    for (int side = 0; side < kSides && p_.vectors; ++side) fill(team_, rotated(side), n, n, identity);
    team_.once([&] {
      state.last = n - 1;
      state.outer_first = state.unshifted_first = state.unshifted_last = n;
      state.sweeps_left = kSweepsPerValue * n;
    });
    do {
      team_.once([&] { hold_sweeps<kSides>(band(), rotations(0), rotations(kSides - 1), state); });
      SB_ROLLED
      for (int side = 0; side < kSides && p_.vectors && state.held > 0; ++side)
        rotate_rows(team_, state, rotations(side), rotated(side), n);
    } while (state.held == kHeldSweeps);
    return state.last <= 0;
  }

  // In order, and leaves their ranks.
  template <int kSides>
  SB_INLINE void write_values(double* to) const {
    const int64_t n = p_.width;
    double *values = band().diagonal, *ranks = work(p_.ranks);
    if (n > kMostUnpolished) {
      find_ranks(team_, values, n, false, ranks);
      polish(team_, first_band(), kSides * n, ranks, values, n);
    }
    find_ranks(team_, values, n, kSides == 2, ranks);
    for_each_index(team_, n, 2, [&](int64_t i) {
      to[static_cast<int64_t>(ranks[i])] = values[i] * shared_.unscale + 0.0;
    });
  }

  // From the band's vectors to the square matrix's, in the order of the values. Rotations let a vector's
  // length drift further than its direction, so that is set to 1 first.
  SB_INLINE void turn_into_columns(int side, Block columns, const Reflections& h) const {
    const int64_t n = p_.width;
    for_each_index(team_, n, 6 * n, [&](int64_t j) {
      double* vector = rotated(side).at(j);
      const F64 length = splat(__builtin_sqrt(dot_in_lanes(vector, vector, n)));
      SB_ROLLED
      for (int64_t i = 0; i < n; i += kWidth) store(vector + i, load(vector + i) / length);
      double* column = columns.at(0, static_cast<int64_t>(work(p_.ranks)[j]));
      for (int64_t i = 0; i < n; ++i) column[i * columns.stride] = vector[i];
    });
    reflect_columns(team_, h, Pass::applying, 0, n - h.offset, columns, 0, n);
  }

  SB_INLINE void write_singular_vectors(bool turned) const {
    const int64_t m = p_.height, n = p_.width;
    const Block left = kept_columns(), right = rotated(0);
    fill(team_, left, m, p_.kept, identity);
    SB_ROLLED
    for (int side = 0; side < 2; ++side) turn_into_columns(side, side == 0 ? left : right, inner(side, side));
    if (m > n) reflect_columns(team_, outer(Blocks::compensated), Pass::applying, 0, n, left, 0, p_.kept);
    if (turned || p_.kept > n) find_leading(team_, left, m, p_.kept, work(p_.spare));
    if (!turned) find_leading(team_, right, n, n, work(p_.spare));
    const Block u = turned ? right : left, v = turned ? left : right;
    write_result(team_, x_.results[0], p_.rows, turned ? n : p_.kept,
                 [&](int64_t i, int64_t j) { return signed_entry(u, i, j); });
    write_result(team_, x_.results[2], turned ? p_.kept : n, p_.cols,
                 [&](int64_t j, int64_t i) { return signed_entry(v, i, j); });
  }

  const Team& team_;
  const SpectralProblem& p_;
  const SpectralArrays& x_;
  Shared& shared_;
};

}  // namespace sb::SB_ISA::spectral
