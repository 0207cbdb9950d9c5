// The implicit QR iteration, which makes a tridiagonal or bidiagonal matrix diagonal by sweeps of rotations.
// The matrix has been scaled, so that no square overflows.
#pragma once

#include "math/reflections.h"

namespace sb::SB_ISA::spectral {

// It takes (f, g) to (length, 0).
struct Rotation {
  double c, s, length;
};

// The last step brings c c + s s closer to 1. Where a length is near a power of two, as it is in a cluster of
// values, the square root rounds mostly one way, and thousands of rotations would add that up.
SB_INLINE Rotation rotation_of(double f, double g) {
  double squares = __builtin_fma(f, f, g * g), undo = 1;
  if (squares < 0x1p-900) [[unlikely]] {
    f *= kScaleUp;
    g *= kScaleUp;
    undo = kScaleDown;
    squares = __builtin_fma(f, f, g * g);
    if (squares == 0) return {1, 0, 0};
  }
  const double length = __builtin_sqrt(squares), c = f / length, s = g / length;
  const double shrink = -0.5 * __builtin_fma(s, s, __builtin_fma(c, c, -1));
  return {__builtin_fma(c, shrink, c), __builtin_fma(s, shrink, s), length * undo};
}

SB_INLINE void record(double* rotations, int64_t i, const Rotation& r) {
  rotations[2 * i] = r.c;
  rotations[2 * i + 1] = r.s;
}

// A part of the band that does not split, as a sweep meets it: d(0) to d(count), with e(i) after d(i).
struct Stretch {
  double *diagonal, *beside;
  int64_t step, count;

  [[nodiscard]] SB_INLINE double& d(int64_t i) const { return diagonal[i * step]; }
  [[nodiscard]] SB_INLINE double& e(int64_t i) const { return beside[i * step]; }
};

// The symmetric matrix [a b; b c] has the eigenvalues a + t b and c - t b. This gives t, from (a - c) / 2.
SB_INLINE double tangent(double half_gap, double b) {
  return b / (half_gap + with_sign_of(rotation_of(half_gap, b).length, half_gap));
}

// With Wilkinson's shift.
SB_INLINE void sweep_tridiagonal(const Stretch& x, double* rotations) {
  const int64_t m = x.count;
  const double t = tangent(0.5 * (x.d(m - 1) - x.d(m)), x.e(m - 1));
  if (m == 1) {
    x.d(0) = __builtin_fma(t, x.e(0), x.d(0));
    x.d(1) = __builtin_fma(-t, x.e(0), x.d(1));
    x.e(0) = 0;
    return record(rotations, 0, rotation_of(1, t));
  }
  double g = __builtin_fma(t, x.e(m - 1), x.d(0) - x.d(m)), moved = 0;
  Rotation r{1, 1, 0};
  SB_ROLLED
  for (int64_t i = 0; i < m; ++i) {
    const double b = r.c * x.e(i);
    r = rotation_of(g, r.s * x.e(i));
    record(rotations, i, r);
    if (i > 0) x.e(i - 1) = r.length;
    const double own = x.d(i) - moved, mixed = __builtin_fma(x.d(i + 1) - own, r.s, 2 * b * r.c);
    moved = r.s * mixed;
    x.d(i) = own + moved;
    g = __builtin_fma(r.c, mixed, -b);
  }
  x.d(m) -= moved;
  x.e(m - 1) = g;
}

// Demmel and Kahan's sweep, which subtracts nothing. It keeps small values accurate, and moves a zero to the
// end.
SB_INLINE void sweep_without_shift(const Stretch& x, double* lefts, double* rights) {
  const int64_t m = x.count;
  Rotation left{1, 0, 0}, right{1, 0, 0};
  SB_ROLLED
  for (int64_t i = 0; i < m; ++i) {
    right = rotation_of(x.d(i) * right.c, x.e(i));
    if (i > 0) x.e(i - 1) = left.s * right.length;
    left = rotation_of(left.c * right.length, x.d(i + 1) * right.s);
    x.d(i) = left.length;
    record(lefts, i, left);
    record(rights, i, right);
  }
  const double last = x.d(m) * right.c;
  x.d(m) = last * left.c;
  x.e(m - 1) = last * left.s;
}

// Golub and Kahan's sweep, with Wilkinson's shift for B'B. Squares are subtracted as (a - b) (a + b), so that
// the shift still tells apart values that agree to their last few bits.
SB_INLINE void sweep_with_shift(const Stretch& x, double* lefts, double* rights) {
  const int64_t m = x.count;
  const auto squares_apart = [](double a, double b) { return (a - b) * (a + b); };
  const double last_e = x.e(m - 1), coupling = x.d(m - 1) * last_e;
  const double gap = squares_apart(x.d(m - 1), x.d(m)) + squares_apart(m > 1 ? x.e(m - 2) : 0, last_e);
  double f =
      __builtin_fma(tangent(0.5 * gap, coupling), coupling, squares_apart(x.d(0), x.d(m)) - last_e * last_e);
  double d = x.d(0), e = x.e(0), g = d * e;
  SB_ROLLED
  for (int64_t i = 0; i < m; ++i) {
    const Rotation right = rotation_of(f, g);
    if (i > 0) x.e(i - 1) = right.length;
    const Rotation left = rotation_of(__builtin_fma(right.c, d, right.s * e), right.s * x.d(i + 1));
    const double above = __builtin_fma(right.c, e, -(right.s * d)), below = right.c * x.d(i + 1);
    x.d(i) = left.length;
    f = __builtin_fma(left.c, above, left.s * below);
    d = __builtin_fma(left.c, below, -(left.s * above));
    const double next = i + 1 < m ? x.e(i + 1) : 0;
    g = left.s * next;
    e = left.c * next;
    record(lefts, i, left);
    record(rights, i, right);
  }
  x.d(m) = d;
  x.e(m - 1) = f;
}

// A shift would swamp the small values of such a stretch.
SB_INLINE bool is_nearly_singular(const Stretch& x) {
  double least = size_of_value(x.d(x.count)), most = least;
  SB_ROLLED
  for (int64_t i = 0; i < x.count; ++i) {
    least = min(least, size_of_value(x.d(i)));
    most = max(most, max(size_of_value(x.d(i)), size_of_value(x.e(i))));
  }
  return least <= 0x1p-26 * most;
}

// What the team shares of the iteration, which pauses whenever the held sweeps are due to the vectors.
struct Iteration {
  struct Sweep {
    int64_t start, step, count;
  } sweeps[kHeldSweeps];
  int held;
  int64_t last;         // the values after it have converged
  int64_t outer_first;  // of the stretch for which `step` was chosen; its parts keep that direction
  int64_t step, sweeps_left;
  int64_t unshifted_first, unshifted_last;
};

constexpr int kSweepsPerValue = 30;

template <int kSides>
SB_INLINE bool splits_after(Band band, int64_t i) {
  constexpr double kTolerance = kSides == 1 ? 0x1p-53 : 0x1p-52, kFloor = 0x1p-400;
  const double around = size_of_value(band.diagonal[i]) + size_of_value(band.diagonal[i + 1]);
  if (size_of_value(band.beside[i]) > kTolerance * around + kFloor) return false;
  band.beside[i] = 0;
  return true;
}

// Row k of `lefts` and `rights` takes the rotations of held sweep k. A tridiagonal matrix has one side.
template <int kSides>
inline void hold_sweeps(Band band, Block lefts, Block rights, Iteration& state) {
  SB_ROLLED
  for (state.held = 0; state.held < kHeldSweeps; ++state.held, --state.sweeps_left) {
    while (state.last > 0 && splits_after<kSides>(band, state.last - 1)) --state.last;
    if (state.last <= 0 || state.sweeps_left == 0) return;
    const int64_t last = state.last;
    int64_t first = last - 1;
    while (first > 0 && !splits_after<kSides>(band, first - 1)) --first;
    if (last < state.outer_first) {  // from the large end to the small one, as a graded matrix needs
      state.outer_first = first;
      state.step = size_of_value(band.diagonal[first]) >= size_of_value(band.diagonal[last]) ? 1 : -1;
    }
    const bool down = state.step > 0;
    const int64_t start = down ? first : last;
    const Stretch x{band.diagonal + start, band.beside + (down ? first : last - 1), state.step, last - first};
    state.sweeps[state.held] = {start, x.step, x.count};
    if constexpr (kSides == 1) {
      sweep_tridiagonal(x, lefts.at(state.held));
    } else {  // read backwards, the matrix is transposed
      double *left = (down ? lefts : rights).at(state.held), *right = (down ? rights : lefts).at(state.held);
      // The two sweeps can undo each other, so a stretch that gives up its shift does so until it splits.
      if ((first == state.unshifted_first && last == state.unshifted_last) || is_nearly_singular(x)) {
        state.unshifted_first = first;
        state.unshifted_last = last;
        sweep_without_shift(x, left, right);
      } else {
        sweep_with_shift(x, left, right);
      }
    }
  }
}

template <int kVectors>
SB_INLINE void rotate_tile(const double* rotations, int64_t count, double* x, int64_t stride) {
  F64 carried[kVectors];
  SB_UNROLL
  for (int v = 0; v < kVectors; ++v) carried[v] = load(x + int64_t{v} * kWidth);
  SB_ROLLED
  for (int64_t i = 0; i < count; ++i, x += stride) {
    const F64 c = splat(rotations[2 * i]), s = splat(rotations[2 * i + 1]);
    SB_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const F64 next = load(x + stride + int64_t{v} * kWidth);
      store(x + int64_t{v} * kWidth, fma(c, carried[v], s * next));
      carried[v] = fma(-s, carried[v], c * next);
    }
  }
  SB_UNROLL
  for (int v = 0; v < kVectors; ++v) store(x + int64_t{v} * kWidth, carried[v]);
}

// The vectors are the n rows of `rows`.
template <class Team>
SB_INLINE void rotate_rows(const Team& team, const Iteration& state, Block rotations, Block rows, int64_t n) {
  split_columns(team, 0, n, 2 * state.held * state.sweeps[0].count, [&](int64_t begin, int64_t end) {
    for_each_tile<Team::kTile>(begin, end, [&]<int kVectors>(Vectors<kVectors>, int64_t col) {
      for (int k = 0; k < state.held; ++k) {
        const Iteration::Sweep& sweep = state.sweeps[k];
        rotate_tile<kVectors>(rotations.at(k), sweep.count, rows.at(sweep.start, col),
                              sweep.step * rows.stride);
      }
    });
  });
}

}  // namespace sb::SB_ISA::spectral
