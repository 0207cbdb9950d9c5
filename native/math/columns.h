// Loops over a float64 matrix in working memory, for the factorisations.
//
// A Team is the threads that share one matrix. On a GPU they all run the code around these two calls:
//
//   team.split(count, cycles, body)  calls body(begin, end) on ranges of items that cost `cycles` each
//   team.once(body)                  calls body() on one thread, which alone may write what the team shares
//   Team::kGroup                     the neighbouring columns that stay with one thread
//   Team::kTile                      the most vectors that a thread works on at once
#pragma once

#include "base/spectral.h"
#include "base/types.h"
#include "math/chains.h"
#include "math/statistics.h"
#include "simd/simd.h"

// Marks the loops that a GPU's compiler would spend seconds on unrolling, to no gain.
#if !defined(SB_ROLLED)
#define SB_ROLLED
#endif

namespace sb::SB_ISA::spectral {

constexpr int kWidth = kLanes<double>;

// Rows are padded to whole vectors. What is computed in the padding reaches no result.
struct Block {
  double* data;
  int64_t stride;

  [[nodiscard]] SB_INLINE double* at(int64_t row, int64_t col = 0) const { return data + row * stride + col; }
};

SB_INLINE double size_of_value(double x) {
  return __builtin_bit_cast(double, __builtin_bit_cast(uint64_t, x) & ~(uint64_t{1} << 63));
}

// Of a magnitude that is not negative.
SB_INLINE double with_sign_of(double magnitude, double sign) {
  return __builtin_bit_cast(int64_t, sign) < 0 ? -magnitude : magnitude;
}

SB_INLINE int64_t whole_vectors(int64_t n) { return (n + kWidth - 1) / kWidth * kWidth; }
SB_INLINE int lanes_within(int64_t n) { return static_cast<int>(n < 0 ? 0 : n < kWidth ? n : kWidth); }

template <class Team, class Body>
SB_INLINE void for_each_index(const Team& team, int64_t count, int64_t cycles, Body body) {
  team.split(count, cycles, [&](int64_t begin, int64_t end) {
    SB_ROLLED
    for (int64_t i = begin; i < end; ++i) body(i);
  });
}

// Calls body(begin, end) on ranges of the columns [from, to), each of which costs `cycles` a vector.
template <class Team, class Body>
SB_INLINE void split_columns(const Team& team, int64_t from, int64_t to, int64_t cycles, Body body) {
  constexpr int kGroup = Team::kGroup;
  const int64_t base = from / kGroup * kGroup, groups = from < to ? (to - base + kGroup - 1) / kGroup : 0;
  team.split(groups, cycles * kGroup / kWidth, [&](int64_t begin, int64_t end) {
    body(max(from, base + begin * kGroup), min(to, base + end * kGroup));
  });
}

template <int kCount>
struct Vectors {};

// Covers the columns [begin, end) with calls of body(Vectors<n>, the first column of n aligned vectors).
template <int kMost, class Body>
SB_INLINE void for_each_tile(int64_t begin, int64_t end, Body body) {
  constexpr int64_t kCols = int64_t{kMost} * kWidth;
  int64_t col = begin / kWidth * kWidth;
  SB_ROLLED
  for (; col + kCols - kWidth < end; col += kCols) body(Vectors<kMost>{}, col);
  if constexpr (kMost > 1) for_each_tile<kMost - 1>(col, end, body);
}

// Sets each entry to value(row, col), and the padding to zero.
template <class Team, class Value>
SB_INLINE void fill(const Team& team, Block block, int64_t rows, int64_t cols, Value value) {
  for_each_index(team, rows, 2 * cols + 4, [&](int64_t i) {
    double* row = block.at(i);
    if (cols % kWidth != 0) store(row + cols / kWidth * kWidth, F64{});
    SB_ROLLED
    for (int64_t j = 0; j < cols; ++j) row[j] = value(i, j);
  });
}

// The same for a dense result.
template <class Team, class Value>
SB_INLINE void write_result(const Team& team, double* to, int64_t rows, int64_t cols, Value value) {
  for_each_index(team, cols > 0 ? rows : 0, 2 * cols + 4, [&](int64_t i) {
    SB_ROLLED
    for (int64_t j = 0; j < cols; ++j) to[i * cols + j] = value(i, j);
  });
}

// How long sums are cut up. A chain of thousands of terms would leave a tall matrix's factors ten times
// further from orthogonal than LAPACK's, so they take short blocks, and keep what is lost as those are added.
// Only torch's QR has the contract's usual blocks, since its bits are frozen.
enum class Blocks : uint8_t { usual, compensated };

SB_INLINE int64_t block_terms(Blocks blocks, int64_t interleaved) {
  return blocks == Blocks::usual ? kBlockTerms : 32 * interleaved;
}

template <class V>
struct BlockTotal {
  V sum{}, lost{};

  // Knuth's two-sum.
  SB_INLINE void add(V block) {
    const V before = sum;
    sum += block;
    const V taken = sum - before;
    lost += (before - (sum - taken)) + (block - taken);
  }
  [[nodiscard]] SB_INLINE V result(Blocks blocks) const { return blocks == Blocks::usual ? sum : sum + lost; }
};

// The contract's sum, whose lanes take fma(x[i], y[i], lane).
inline double dot_in_lanes(const double* x, const double* y, int64_t n, Blocks blocks = Blocks::compensated) {
  constexpr int kVectors = kSumLanes / kWidth;
  BlockTotal<double> total;
  for (int64_t i = 0; i < n;) {
    const int64_t end = min(i + block_terms(blocks, kSumLanes), n);
    F64 sums[kVectors] = {};
    SB_ROLLED
    for (; i + kSumLanes <= end; i += kSumLanes) {
      SB_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        const int64_t at = i + int64_t{v} * kWidth;
        sums[v] = fma(load(x + at), load(y + at), sums[v]);
      }
    }
    double lanes[kSumLanes];
    SB_UNROLL
    for (int v = 0; v < kVectors; ++v, i += kWidth) {
      const int left = lanes_within(end - i);
      if (left > 0) sums[v] = fma(load_first(x + i, left), load_first(y + i, left), sums[v]);
      store(&lanes[int64_t{v} * kWidth], sums[v]);
    }
    total.add(fold_lanes(lanes));
    i = end;
  }
  return n <= block_terms(blocks, kSumLanes) ? total.sum : total.result(blocks);
}

// The contract's product of n weights with n rows of some columns.
template <int kVectors>
SB_INLINE void weigh_rows(const double* weights, const double* x, int64_t stride, int64_t n, Blocks blocks,
                          F64 (&sums)[kVectors]) {
  const int64_t terms = block_terms(blocks, kChains);
  BlockTotal<F64> totals[kVectors];
  SB_ROLLED
  for (int64_t start = 0; start < n; start += terms) {
    const int64_t end = min(start + terms, n);
    F64 chains[kChains][kVectors] = {};
    const auto add = [&](F64(&chain)[kVectors], int64_t i) {
      SB_UNROLL
      for (int v = 0; v < kVectors; ++v)
        chain[v] = fma(splat(weights[i]), load(x + i * stride + int64_t{v} * kWidth), chain[v]);
    };
    int64_t i = start;
    SB_ROLLED
    for (; i + kChains <= end; i += kChains) {
      SB_UNROLL
      for (int c = 0; c < kChains; ++c) add(chains[c], i + c);
    }
    SB_UNROLL
    for (int c = 0; c < kChains - 1; ++c) {
      if (i + c < end) add(chains[c], i + c);
    }
    SB_UNROLL
    for (int v = 0; v < kVectors; ++v)
      totals[v].add(fold_chains(chains[0][v], chains[1][v], chains[2][v], chains[3][v]));
  }
  SB_UNROLL
  for (int v = 0; v < kVectors; ++v) sums[v] = n <= terms ? totals[v].sum : totals[v].result(blocks);
}

// The vectors of a tile of `weigh_rows`, whose chains take half the registers.
template <class Team>
constexpr int kChainTile = Team::kTile < kRegisters / 8 ? Team::kTile : kRegisters / 8;

// Each column's first entry of the largest magnitude, or a NaN if it has one.
template <class Team>
SB_INLINE void find_leading(const Team& team, Block block, int64_t rows, int64_t cols, double* leading) {
  split_columns(team, 0, cols, 4 * rows, [&](int64_t begin, int64_t end) {
    SB_ROLLED
    for (int64_t col = begin; col < end; col += kWidth) {
      F64 best{};
      SB_ROLLED
      for (int64_t i = 0; i < rows; ++i) {
        const F64 x = load(block.at(i, col));
        best = select(abs(x) <= abs(best), best, select(abs(best) >= F64{}, x, best));
      }
      store_first(leading + col, best, lanes_within(end - col));
    }
  });
}

}  // namespace sb::SB_ISA::spectral
