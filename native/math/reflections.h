// Householder reflections, and the reductions that they make: to triangular, tridiagonal and bidiagonal form.
#pragma once

#include "math/columns.h"

namespace sb::SB_ISA::spectral {

// Reflection j is I - weights[j] v v', where v is row j of `directions`. It is 0 up to its 1 at j + offset.
struct Reflections {
  Block directions;
  double* weights;
  int64_t offset, length;
  Blocks blocks;
};

// What the team shares while it makes a reflection.
struct Pivot {
  double image;    // the one entry that the reflection leaves of its vector
  double divisor;  // of the direction; 0 if there is nothing to clear
};

// For values whose squares would overflow or be subnormal. Scaling by a power of two rounds nothing.
constexpr double kScaleUp = 0x1p600, kScaleDown = 0x1p-600, kLeastNormal = 0x1p-1022;

// May scale x. Gives the weight.
inline double find_pivot(double* x, int64_t n, Blocks blocks, Pivot& pivot) {
  int64_t first_other = 1;
  while (first_other < n && x[first_other] == 0) ++first_other;
  if (first_other == n) {
    pivot = {x[0], 0};
    return 0;
  }
  double squares = 0, undo = 1;
  SB_ROLLED
  for (bool scaled = false;; scaled = true) {
    squares = dot_in_lanes(x, x, n, blocks);
    // Where blocks overflow, what was lost in adding them is NaN.
    const bool is_tiny = squares < kLeastNormal, is_huge = !(squares < __builtin_inf());
    if (scaled || (!is_tiny && !is_huge)) break;
    SB_ROLLED
    for (int64_t i = 0; i < n; ++i) x[i] *= is_tiny ? kScaleUp : kScaleDown;
    undo = is_tiny ? kScaleDown : kScaleUp;
  }
  const double image = -with_sign_of(__builtin_sqrt(squares), x[0]);
  pivot = {image * undo, x[0] - image};
  return (image - x[0]) / image;
}

// Makes reflection j, which clears x[i step] for each i past j + offset.
template <class Team>
SB_INLINE void make_reflection(const Team& team, const Reflections& h, int64_t j, const double* x,
                               int64_t step, Pivot& pivot) {
  const int64_t head = j + h.offset, n = h.length - head;
  double* v = h.directions.at(j, head);
  for_each_index(team, n, 4, [&](int64_t i) { v[i] = x[(head + i) * step]; });
  team.once([&] {
    h.weights[j] = find_pivot(v, n, h.blocks, pivot);
    v[0] = 1;
  });
  team.split(n - 1, 2, [&](int64_t begin, int64_t end) {
    const double divisor = pivot.divisor;
    SB_ROLLED
    for (int64_t i = begin + 1; i <= end; ++i) v[i] = divisor == 0 ? 0 : v[i] / divisor;
  });
}

// Reflects the columns [begin, end), which are at most one tile wide.
template <int kTile>
inline void reflect_tile(const Reflections& h, int64_t j, Block block, int64_t begin, int64_t end) {
  const int64_t head = j + h.offset, n = h.length - head;
  const double *direction = h.directions.at(j, head), weight = h.weights[j];
  for_each_tile<kTile>(begin, end, [&]<int kVectors>(Vectors<kVectors>, int64_t col) {
    const int64_t stride = block.stride;
    double* x = block.at(head, col);
    F64 along[kVectors];
    weigh_rows(direction, x, stride, n, h.blocks, along);
    // The columns before `begin` must not even catch a NaN, or the vector width would show.
    const double places[kLineDoubles] = {0, 1, 2, 3, 4, 5, 6, 7};
    const auto is_before = load(places) < splat(static_cast<double>(begin - col));
    SB_ROLLED
    for (int64_t i = 0; i < n; ++i, x += stride) {
      const F64 share = splat(direction[i] * weight);
      SB_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        const F64 old = load(x + int64_t{v} * kWidth), reflected = old - share * along[v];
        store(x + int64_t{v} * kWidth, v == 0 ? select(is_before, old, reflected) : reflected);
      }
    }
  });
}

enum class Pass : uint8_t {
  reducing,  // first to last; reflection j takes the columns from j on
  forming,   // last to first, and the same columns: the others are still the identity's
  applying,  // last to first, and every column
};

// Passes the reflections [first, last) over the columns [from, to), one strip at a time for the cache's sake.
template <class Team>
SB_INLINE void reflect_columns(const Team& team, const Reflections& h, Pass pass, int64_t first, int64_t last,
                               Block block, int64_t from, int64_t to) {
  constexpr int64_t kStrip = int64_t{kChainTile<Team>} * kWidth;
  split_columns(team, from, to, 3 * (last - first) * (h.length - first), [&](int64_t begin, int64_t end) {
    for (int64_t strip = begin / kWidth * kWidth; strip < end; strip += kStrip) {
      const int64_t strip_end = min(strip + kStrip, end);
      for (int64_t turn = first; turn < last; ++turn) {
        const int64_t j = pass == Pass::reducing ? turn : first + last - 1 - turn;
        const int64_t col = max(max(strip, begin), pass == Pass::applying ? 0 : j);
        if (col < strip_end) reflect_tile<kChainTile<Team>>(h, j, block, col, strip_end);
      }
    }
  });
}

// Leaves R on and above the diagonal.
template <class Team>
SB_INLINE void triangularise(const Team& team, Block a, int64_t cols, const Reflections& h, Pivot& pivot) {
  constexpr int64_t kPanel = 32;
  const int64_t steps = min(h.length, cols);
  for (int64_t first = 0; first < steps; first += kPanel) {
    const int64_t last = min(first + kPanel, steps), panel_end = min(first + kPanel, cols);
    for (int64_t j = first; j < last; ++j) {
      make_reflection(team, h, j, a.at(0, j), a.stride, pivot);
      reflect_columns(team, h, Pass::reducing, j, j + 1, a, j, panel_end);
    }
    reflect_columns(team, h, Pass::reducing, first, last, a, panel_end, cols);
  }
}

// A matrix with two diagonals, or a symmetric one with three.
struct Band {
  double *diagonal, *beside;
};

// `a` holds both triangles, and stays symmetric to the bit. `w` has room for a row.
template <class Team>
SB_INLINE void tridiagonalise(const Team& team, Block a, const Reflections& h, Band band, double* w,
                              Pivot& pivot) {
  const int64_t n = h.length;
  for (int64_t j = 0; j + 1 < n; ++j) {
    const int64_t head = j + 1, rest = n - head;
    double* v = h.directions.at(j);
    make_reflection(team, h, j, a.at(j), 1, pivot);
    split_columns(team, head, n, rest, [&](int64_t begin, int64_t end) {
      for_each_tile<kChainTile<Team>>(begin, end, [&]<int kVectors>(Vectors<kVectors>, int64_t col) {
        F64 sums[kVectors];
        weigh_rows(v + head, a.at(head, col), a.stride, rest, h.blocks, sums);
        SB_UNROLL
        for (int i = 0; i < kVectors; ++i) store(w + col + int64_t{i} * kWidth, sums[i] * h.weights[j]);
      });
    });
    team.once([&] {
      band.beside[j] = pivot.image;
      // Whole vectors reach past both ends.
      for (int64_t i = head / kWidth * kWidth; i < head; ++i) v[i] = 0;
      for (int64_t i = n; i < whole_vectors(n); ++i) v[i] = 0;
      const double half = 0.5 * h.weights[j] * dot_in_lanes(w + head, v + head, rest);
      for (int64_t i = head / kWidth * kWidth; i < n; i += kWidth)
        store(w + i, fma(splat(-half), load(v + i), load(w + i)));
    });
    split_columns(team, head, n, 2 * rest, [&](int64_t begin, int64_t end) {
      const int64_t from = begin / kWidth * kWidth;
      for (int64_t i = head; i < n; ++i) {
        const F64 own_v = splat(v[i]), own_w = splat(w[i]);
        double* row = a.at(i);
        for (int64_t col = from; col < end; col += kWidth)
          store(row + col, load(row + col) - (own_v * load(w + col) + own_w * load(v + col)));
      }
    });
  }
  for_each_index(team, n, 4, [&](int64_t j) { band.diagonal[j] = *a.at(j, j); });
}

inline void reflect_row(const double* v, double weight, double* x, int64_t n) {
  const F64 along = splat(dot_in_lanes(v, x, n));
  int64_t i = 0;
  SB_ROLLED
  for (; i + kWidth <= n; i += kWidth) store(x + i, load(x + i) - load(v + i) * weight * along);
  if (const int left = lanes_within(n - i); left > 0)
    store_first(x + i, load_first(x + i, left) - load_first(v + i, left) * weight * along, left);
}

// Of a square matrix, to an upper bidiagonal one.
template <class Team>
SB_INLINE void bidiagonalise(const Team& team, Block a, const Reflections& left, const Reflections& right,
                             Band band, Pivot& pivot) {
  const int64_t n = left.length;
  for (int64_t j = 0; j < n; ++j) {
    const int64_t head = j + 1, rest = n - head;
    make_reflection(team, left, j, a.at(0, j), a.stride, pivot);
    team.once([&] { band.diagonal[j] = pivot.image; });
    if (rest == 0) break;
    reflect_columns(team, left, Pass::reducing, j, j + 1, a, head, n);
    make_reflection(team, right, j, a.at(j), 1, pivot);
    team.once([&] { band.beside[j] = pivot.image; });
    for_each_index(team, rest, 20 + 3 * rest / kWidth, [&](int64_t i) {
      reflect_row(right.directions.at(j, head), right.weights[j], a.at(head + i, head), rest);
    });
  }
}

}  // namespace sb::SB_ISA::spectral
