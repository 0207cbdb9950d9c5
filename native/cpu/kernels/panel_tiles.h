// Register tiles over the panels of panels.h, with the chains of matmul.h.
#pragma once

#include <cstdint>
#include <type_traits>

#include "cpu/kernels/elementwise.h"
#include "cpu/kernels/panels.h"
#include "cpu/kernels/registers.h"
#include "math/arithmetic.h"
#include "math/chains.h"
#include "math/statistics.h"
#include "simd/simd.h"

namespace sb::SB_ISA {

// Few rows take more columns, or they would wait on fma latency.
template <class T>
constexpr int tile_vectors(int64_t rows) {
  int vectors = 8;
  while (vectors * rows > kAccumulators || vectors * kLanes<T> > kWidestTile * kPanelCols<T>) vectors /= 2;
  return vectors;
}

// Where a tile is, and the memory that is fetched while it runs.
struct TilePlace {
  int64_t row, col, panel_stride;
  uintptr_t fetch, fetch_step;
};

constexpr int kUnrolledSteps = 4;

// `value(i, v)` is the vector v of row i of a part of the result.
template <class T, int kRows, int kVectors, class Value, class Access>
SB_INLINE void write_out(const PanelBlock<T>& block, int64_t row, int64_t col, Value value, Access at) {
  const TileEnd<T>& end = block.end;
  const auto each = [&](auto body) SB_LAMBDA {
    for_each_register<kRows, kVectors>([&](int i, int v) SB_LAMBDA { body(value(i, v), i, v * kLanes<T>); });
  };
  if (end.bias) each([&](Vec<T>& x, int, int j) SB_LAMBDA { x += at.get(end.bias + col + j); });
  if (end.row_bias) each([&](Vec<T>& x, int i, int) SB_LAMBDA { x += end.row_bias[row + i]; });
  if (end.standardise[0]) {
    each([&](Vec<T>& x, int, int j) SB_LAMBDA {
      const auto statistic = [&](int n) SB_LAMBDA { return at.get(end.standardise[n] + col + j); };
      x = normalised(x, statistic(0), statistic(1), statistic(2), statistic(3));
    });
  }
  if (end.residual) {
    const T* residual = end.residual + row * end.residual_stride + col;
    each([&](Vec<T>& x, int i, int j) SB_LAMBDA { x += at.get(residual + i * end.residual_stride + j); });
  }
  if (end.relu) each([](Vec<T>& x, int, int) SB_LAMBDA { x = arithmetic::relu(x); });
  const int64_t stride = block.c_stride;
  T* c = block.c + row * stride + col;
  each([=](Vec<T>& x, int i, int j) SB_LAMBDA { at.put(c + i * stride + j, x); });
}

// For the last tiles of a strip.
template <class T>
[[gnu::noinline]] void write_edge(const PanelBlock<T>& block, const TilePlace& place, int rows, int vectors,
                                  Vec<T>* values) {
  for (int i = 0; i < rows; ++i, values += vectors) {
    for_each_vector<T>(
        min(block.cols - place.col, int64_t{vectors} * kLanes<T>), [&](int64_t j, auto at) SB_LAMBDA {
          const auto value = [&](int, int) SB_LAMBDA -> Vec<T>& { return values[j / kLanes<T>]; };
          write_out<T, 1, 1>(block, place.row + i, place.col + j, value, at);
        });
  }
}

// Adds one term to each output. Whichever operand has fewer vectors stays in registers.
template <Terms kTerms, class V, int kRows, int kVectors, class Left, class Right>
SB_INLINE void add_term(V (&acc)[kRows][kVectors], Left left, Right right) {
  const auto add = [](V& sum, V a, V b) SB_LAMBDA {
    if constexpr (kTerms == Terms::both_paired) {
      sum = dot_pairs(a, b, sum);
    } else {
      sum = fma_in_order(a, b, sum);
    }
  };
  if constexpr (kRows < kVectors) {
    V held[kRows], next{};
    for_each_register<1, kRows>([&](int, int i) SB_LAMBDA { held[i] = left(i); });
    for_each_register<kVectors, kRows>([&](int v, int i) SB_LAMBDA {
      if (i == 0) next = right(v);
      add(acc[i][v], held[i], next);
    });
  } else {
    V held[kVectors], next{};
    for_each_register<1, kVectors>([&](int, int v) SB_LAMBDA { held[v] = right(v); });
    for_each_register<kRows, kVectors>([&](int i, int v) SB_LAMBDA {
      if (v == 0) next = left(i);
      add(acc[i][v], next, held[v]);
    });
  }
}

// The registers hold one chain of every output at a time.
template <class T, Terms kTerms, int kRows, int kVectors>
SB_INLINE void run_tile(const PanelBlock<T>& block, TilePlace& place) {
  constexpr int kPanelVectors = kPanelCols<T> / kLanes<T>, kTermsInStep = kTerms == Terms::paired ? 2 : 1;
  constexpr bool kIsWidest =
      kLanes<T> > 1 && kVectors == tile_vectors<T>(kRows);  // the others are kept short
  constexpr int kPanels = (kVectors - 1) / kPanelVectors + 1, kFetches = kRows <= 2 ? 0 : 2 * kPanels;
  const auto each = [](auto body) SB_LAMBDA { for_each_register<kRows, kVectors>(body); };
  const T* rows[kRows];
  for_each_register<1, kRows>([&](int, int i) SB_LAMBDA { rows[i] = block.rows[place.row + i]; });
  const int64_t* offsets = block.offsets;
  const T* panels[kPanels];
  const auto each_panel = [&](auto body) SB_LAMBDA {
    for_each_register<1, kPanels>([&](int, int p) SB_LAMBDA { panels[p] = opaque(body(p)); });
  };
  each_panel([&](int p) SB_LAMBDA {
    const auto col = static_cast<uint64_t>(place.col);
    return block.b + (col / kPanelCols<T> + p) * place.panel_stride + col % kPanelCols<T>;
  });
  uintptr_t fetch = place.fetch;
  const auto fetch_tile = [&](const T* m, int64_t stride) SB_LAMBDA {
    for_each_register<kRows, kPanels>([&](int i, int p) SB_LAMBDA {
      prefetch(m + (place.row + i) * stride + place.col, p * kPanelCols<T>);
    });
  };
  if (kIsWidest) fetch_tile(block.c, block.c_stride);
  if (kIsWidest && block.end.residual) fetch_tile(block.end.residual, block.end.residual_stride);

  Vec<T> acc[kRows][kVectors], kept[2 * kRows][kVectors];
  auto *even = opaque(&kept[0]), *odd = even + kRows;  // in memory, or they would compete for the registers
  const auto add_step = [&](int step) SB_LAMBDA {
    const auto add = [&](int term, auto unpack) SB_LAMBDA {
      const int64_t offset = offsets[step * kTermsInStep + term];
      const auto left = [&](int i) SB_LAMBDA { return splat(rows[i][offset]); };
      add_term<kTerms>(acc, left, [&](int v) SB_LAMBDA {
        return unpack(load(panels[v / kPanelVectors] + step * kPanelCols<T> + v % kPanelVectors * kLanes<T>));
      });
    };
    if constexpr (kTerms == Terms::paired) {
      add(0, [](F32 pair) SB_LAMBDA { return from_bits<F32>(to_bits(pair) & 0xffff0000U); });
      each_panel([&](int p) SB_LAMBDA {
        return panels[p];
      });  // read the pairs again: there are no registers to keep them in
      add(1, [](F32 pair) SB_LAMBDA { return from_bits<F32>(to_bits(pair) << 16); });
    } else {
      add(0, [](Vec<T> value) SB_LAMBDA { return value; });
    }
  };
  const auto advance = [&](int64_t steps) SB_LAMBDA {
    each_panel([&](int p) SB_LAMBDA { return panels[p] + steps * kPanelCols<T>; });
    offsets += steps * kTermsInStep;
  };
#pragma GCC unroll 1
  for (int chain = 0; chain < kChains; ++chain) {
    each([&](int i, int v) SB_LAMBDA { acc[i][v] = Vec<T>{}; });
    int64_t left = block.steps[chain];
    for (; kIsWidest && left >= kUnrolledSteps; left -= kUnrolledSteps, fetch += place.fetch_step) {
      for_each_register<1, kFetches>([&](int, int line) SB_LAMBDA {
        __builtin_prefetch(reinterpret_cast<const char*>(fetch) + line * 64, 0, 2);  // NOLINT(*-int-to-ptr)
      });
      for_each_register<1, kUnrolledSteps>([&](int, int step) SB_LAMBDA { add_step(step); });
      advance(kUnrolledSteps);
    }
#pragma GCC unroll 1
    for (; left > 0; --left, advance(1)) add_step(0);

    if (chain == 0) {
      each([&](int i, int v) SB_LAMBDA { even[i][v] = acc[i][v]; });
    } else if (chain == 1) {
      each([&](int i, int v) SB_LAMBDA { even[i][v] += acc[i][v]; });
    } else if (chain == 2) {
      each([&](int i, int v) SB_LAMBDA { odd[i][v] = acc[i][v]; });
    }
  }
  place.fetch = fetch;

  each([&](int i, int v) SB_LAMBDA { acc[i][v] = finish_fold(even[i][v], odd[i][v], acc[i][v]); });
  if (kIsWidest && place.col + kVectors * kLanes<T> <= block.cols) {
    const auto value = [&](int i, int v) SB_LAMBDA -> Vec<T>& { return acc[i][v]; };
    return write_out<T, kRows, kVectors>(block, place.row, place.col, value, WholeVector{});
  }
  each([&](int i, int v) SB_LAMBDA { even[i][v] = acc[i][v]; });
  write_edge(block, place, kRows, kVectors, even[0]);
}

// One strip of rows, in tiles that narrow towards its end.
template <class T, Terms kTerms, int kRows, int kVectors = tile_vectors<T>(kRows)>
[[gnu::noinline]] void run_strip(const PanelBlock<T>& block, TilePlace& place) {
  for (; block.cols - place.col > (kVectors - 1) * kLanes<T>; place.col += kVectors * kLanes<T>)
    run_tile<T, kTerms, kRows, kVectors>(block, place);
  if constexpr (kVectors > 1) {
    if (place.col < block.cols) run_strip<T, kTerms, kRows, kVectors / 2>(block, place);
  }
}

template <class T, Terms kTerms>
void run_strips(const PanelBlock<T>& block) {
  const int64_t steps = block.steps[0] + block.steps[1] + block.steps[2] + block.steps[3];
  const int64_t strips = (block.count + kStripRows - 1) / kStripRows;
  const int64_t panels = (block.cols + kPanelCols<T> - 1) / kPanelCols<T>;
  const int64_t tile_bytes = tile_vectors<T>((block.count + strips - 1) / strips) * sizeof(Vec<T>);
  TilePlace place{};
  place.panel_stride = steps * kPanelCols<T>;
  place.fetch = reinterpret_cast<uintptr_t>(block.b) + panels * place.panel_stride * sizeof(T);
  place.fetch_step = (kUnrolledSteps * tile_bytes + strips - 1) / strips;
  for (int64_t rows = 0; place.row < block.count; place.row += rows) {
    // The last two strips share their rows evenly: a strip of one or two rows would wait on fma latency.
    const int64_t left = block.count - place.row;
    rows = left <= kStripRows ? left : left < int64_t{2} * kStripRows ? (left + 1) / 2 : kStripRows;
    place.col = 0;
    with_constant<kStripRows>(
        rows, [&](auto n) SB_LAMBDA { run_strip<T, kTerms, decltype(n)::value>(block, place); });
  }
}

// With so few terms, a tile would spend its time between the chains. Here all four are in registers.
template <class T, int kDepth>
void run_shallow(const PanelBlock<T>& block) {
  for (int64_t row = 0; row < block.count; ++row) {
    Vec<T> left[kDepth];
    for_each_register<1, kDepth>([&](int, int i)
                                     SB_LAMBDA { left[i] = splat(block.rows[row][block.offsets[i]]); });
    const T *b = block.b, *bias = block.end.bias;
    T* c = block.c + row * block.c_stride;
    for (int64_t col = 0, cols = block.cols; col < cols; col += kPanelCols<T>, b += kDepth * kPanelCols<T>) {
      for_each_register<1, kPanelCols<T> / kLanes<T>>([&](int, int v) SB_LAMBDA {
        Vec<T> chains[kChains] = {};
        int step = 0;
        for_each_register<kChains, (kDepth + kChains - 1) / kChains>([&](int place, int i) SB_LAMBDA {
          const int chain = kChainOrder[place];
          if (chain + i * kChains >= kDepth) return;
          chains[chain] = fma(left[step], load(b + step * kPanelCols<T> + v * kLanes<T>), chains[chain]);
          ++step;
        });
        const Vec<T> product = fold_chains(chains[0], chains[1], chains[2], chains[3]);
        store(c + col + v * kLanes<T>, bias ? product + load(bias + col + v * kLanes<T>) : product);
      });
    }
  }
}

template <class T>
void multiply_panels(const PanelBlock<T>& block) {
  if constexpr (kLanes<T> > 1) {
    constexpr int kShallow = 8;
    const TileEnd<T>& end = block.end;
    const int64_t depth = block.steps[0] + block.steps[1] + block.steps[2] + block.steps[3];
    if (block.terms == Terms::single && depth <= kShallow && block.cols % kPanelCols<T> == 0 &&
        !end.row_bias && !end.standardise[0] && !end.residual && !end.relu)
      return with_constant<kShallow>(depth, [&](auto n) { run_shallow<T, decltype(n)::value>(block); });
  }
  if (block.terms == Terms::single) run_strips<T, Terms::single>(block);
  if constexpr (std::is_same_v<T, float>) {
    if (block.terms == Terms::paired) run_strips<T, Terms::paired>(block);
#if defined(SB_PAIR_DOTS)
    if (block.terms == Terms::both_paired) run_strips<T, Terms::both_paired>(block);
#endif
  }
}

}  // namespace sb::SB_ISA
