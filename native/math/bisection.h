// The order of eigenvalues, and their last bits. Each sweep of the QR iteration rounds the whole band, so its
// values drift by a multiple of sqrt(n) units; bisection on the band as it first was takes that back.
#pragma once

#include "math/reflections.h"

namespace sb::SB_ISA::spectral {

// Each value's place in a stable sort, as a double.
template <class Team>
SB_INLINE void find_ranks(const Team& team, const double* values, int64_t n, bool descending, double* ranks) {
  const double sign = descending ? -1 : 1;
  for_each_index(team, n, n, [&](int64_t i) {
    const double own = sign * values[i];
    int64_t before = 0;
    SB_ROLLED
    for (int64_t j = 0; j < i; ++j) before += sign * values[j] <= own ? 1 : 0;
    SB_ROLLED
    for (int64_t j = i + 1; j < n; ++j) before += sign * values[j] < own ? 1 : 0;
    ranks[i] = static_cast<double>(before);
  });
}

// How many eigenvalues of a tridiagonal matrix lie below each x: the negative pivots of its LDL' less x.
// Here beside[i] comes before diagonal[i], and beside[0] is 0.
template <int kVectors>
SB_INLINE void count_below(Band band, int64_t size, const F64 (&x)[kVectors], F64 (&counts)[kVectors]) {
  F64 pivots[kVectors];
  SB_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    pivots[v] = splat(1.0);
    counts[v] = F64{};
  }
  SB_ROLLED
  for (int64_t i = 0; i < size; ++i) {
    const F64 d = splat(band.diagonal[i]), e = splat(band.beside[i]);
    SB_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const F64 pivot = fma(-e, e / pivots[v], d - x[v]);
      counts[v] += select(pivot < F64{}, splat(1.0), F64{});
      pivots[v] = select(pivot == F64{}, splat(kLeastNormal), pivot);
    }
  }
}

// Moves each of the n largest eigenvalues by up to 2^15 units in its last place. `ranks` are among those n.
template <class Team>
SB_INLINE void polish(const Team& team, Band band, int64_t size, const double* ranks, double* values,
                      int64_t n) {
  constexpr int kHalvings = 16;
  constexpr double kReach = 1 << (kHalvings - 1);
  split_columns(team, 0, n, size * 8 * kHalvings, [&](int64_t begin, int64_t end) {
    for_each_tile<Team::kTile>(begin, end, [&]<int kVectors>(Vectors<kVectors>, int64_t col) {
      F64 first[kVectors], unit[kVectors], allowed[kVectors], moves[kVectors], x[kVectors], counts[kVectors];
      SB_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        const int64_t at = col + int64_t{v} * kWidth;
        first[v] = load_first(values + at, lanes_within(end - at));
        allowed[v] = load_first(ranks + at, lanes_within(end - at)) + static_cast<double>(size - n);
        unit[v] = from_bits<F64>(to_bits(first[v]) & to_bits(splat(__builtin_inf()))) * 0x1p-52;
        moves[v] = splat(-kReach);
      }
      double step = kReach;
      SB_ROLLED
      for (int halving = 0; halving < kHalvings; ++halving, step *= 0.5) {
        SB_UNROLL
        for (int v = 0; v < kVectors; ++v) x[v] = first[v] + (moves[v] + step) * unit[v];
        count_below(band, size, x, counts);
        SB_UNROLL
        for (int v = 0; v < kVectors; ++v) moves[v] += select(counts[v] <= allowed[v], splat(step), F64{});
      }
      SB_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        const int64_t at = col + int64_t{v} * kWidth;
        store_first(values + at, first[v] + moves[v] * unit[v], lanes_within(end - at));
      }
    });
  });
}

}  // namespace sb::SB_ISA::spectral
