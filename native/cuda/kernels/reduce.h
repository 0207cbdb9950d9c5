// Sums along one axis, in the contract's lanes, and running totals.
#pragma once

#include "cuda/kernels/team.h"

namespace sb::cuda {

// One piece of one sum.
struct SumPlace {
  int64_t out, x, length;
  double centre;

  SB_INLINE SumPlace(const SumArguments& a, int64_t row, int64_t piece) {
    int64_t at[3];
    locate(a.rows.layout, row, at);
    out = at[0] + piece * a.rows.steps[0];
    x = at[1] + piece * kBlockTerms * a.rows.steps[1];
    length = a.in_order ? a.rows.length : lesser(a.rows.length - piece * kBlockTerms, kBlockTerms);
    centre = a.centres ? global(a.centres + at[2]) : 0;
  }
};

// A block for each piece, where a sum's terms are neighbours in memory.
struct SumRows {
  using Arguments = SumArguments;
  static constexpr int kThreads = kBlockThreads;

  static SB_INLINE void run(const Arguments& a, int64_t block) {
    const int64_t piece = split(block, a.pieces);
    const SumPlace at(a, block, piece);
    const double total = Team<false>(a.x, at.x, a.rows.steps[1], at.length)
                             .sum<double>(a.centres ? Term::squared_deviation : Term::value, at.centre,
                                          [](int64_t, double x) { return x; });
    if (thread_index() == 0) write(a.out, at.out, total / a.divisor);
  }
};

// A thread for each lane of kColumns neighbouring sums.
struct SumColumns {
  using Arguments = SumArguments;
  static constexpr int kThreads = kBlockThreads, kColumns = kThreads / kSumLanes, kInFlight = 8;

  struct Memory {
    double lanes[kColumns][kSumLanes + 1];
  };

  static SB_INLINE void run(const Arguments& a, int64_t block) {
    const int column = thread_index() % kColumns, lane = thread_index() / kColumns;
    const int64_t piece = split(block, a.pieces), row = block * kColumns + column;
    const SumPlace at(a, lesser(row, a.rows.count - 1), piece);
    const bool adds = row < a.rows.count && (lane == 0 || !a.in_order);
    double total = 0;
    for_each_fetched<kInFlight>(a.x, at.x, a.rows.steps[1], lane, a.in_order ? 1 : kSumLanes,
                                adds ? at.length : 0, [&](int64_t, uint64_t bits) {
                                  const auto x = decode<double>(bits, a.x.dtype);
                                  total = a.centres
                                              ? scalar::add_term<Term::squared_deviation>(total, x, at.centre)
                                              : scalar::add_term<Term::value>(total, x, 0);
                                });
    double* lanes = shared<Memory>().lanes[column];
    lanes[lane] = total;
    barrier();
    if (adds && lane == 0) write(a.out, at.out, scalar::fold_lanes(lanes) / a.divisor);
  }
};

// A thread for each row. Integers are summed as they wrap, and floats in one float64 running value.
struct Scan {
  using Arguments = ScanArguments;
  static constexpr int kThreads = kBlockThreads, kInFlight = 8;

  static SB_INLINE void run(const Arguments& a, int64_t block) {
    if (thread_in(block) >= a.rows.count) return;
    int64_t at[2];
    locate(a.rows.layout, thread_in(block), at);
    double running = a.multiplies ? 1 : 0;
    uint64_t whole = 0;
    for_each_fetched<kInFlight>(a.x, at[1], a.rows.steps[1], 0, 1, a.rows.length,
                                [&](int64_t i, uint64_t bits) {
                                  const int64_t place = at[0] + i * a.rows.steps[0];
                                  if (!is_float(a.out.dtype))
                                    return put(a.out, place, whole += decode_integer(bits, a.x.dtype));
                                  const auto x = decode<double>(bits, a.x.dtype);
                                  running = a.multiplies ? running * x : running + x;
                                  write(a.out, place, running);
                                });
  }
};

}  // namespace sb::cuda
