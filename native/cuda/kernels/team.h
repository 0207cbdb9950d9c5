// A block that works on one row. All its threads read and compute terms; sixteen of them are the sum's lanes.
#pragma once

#include "cuda/kernels/storage.h"
#include "math/statistics.h"

namespace sb::cuda {

// The block has a power of two of threads, from 32 up. Each must make the same calls, and gets the result.
template <bool kOnlyFloats = true>
class Team {
 public:
  SB_INLINE Team(const Elements& x, int64_t start, int64_t step, int64_t length)
      : x_(x), start_(start), step_(step), length_(length) {}

  // Calls body(i, x[i]) for this thread's share of the row.
  template <class T, class Body>
  SB_INLINE void for_each(Body body) const {
    for_each_in<T>(0, length_, body);
  }

  // The contract's sum of term(i, x[i]).
  template <class T, class Terms>
  [[nodiscard]] SB_INLINE double sum(Term kind, double centre, Terms term) const {
    auto& memory = shared<Memory>();
    const int64_t batch = int64_t{kTeamEach} * block_threads();
    double total = 0;
    for (int64_t piece = 0; piece < length_; piece += kBlockTerms) {
      const int64_t piece_end = lesser(piece + kBlockTerms, length_);
      double lane = 0;
      for (int64_t first = piece; first < piece_end; first += batch) {
        const int count = static_cast<int>(lesser(batch, piece_end - first));
        for_each_in<T>(first, first + count, [&](int64_t i, T x) { memory.terms[i - first] = term(i, x); });
        barrier();
        if (thread_index() < kSumLanes) {
          for (int i = thread_index(); i < count; i += kSumLanes) {
            lane = kind == Term::value
                       ? scalar::add_term<Term::value>(lane, memory.terms[i], 0)
                       : scalar::add_term<Term::squared_deviation>(lane, memory.terms[i], centre);
          }
          memory.lanes[thread_index()] = lane;
        }
        barrier();
      }
      total += scalar::fold_lanes(memory.lanes);
    }
    return total;
  }

  // The largest term(i, x[i]). It skips NaN and is never -0, so the order of the comparisons cannot show.
  template <class T, class Terms>
  [[nodiscard]] SB_INLINE T maximum(Terms term) const {
    auto& memory = shared<Memory>();
    T top = -math::infinity<T>();
    for_each<T>([&](int64_t i, T x) { top = scalar::max(term(i, x), top); });
    memory.tops[thread_index()] = top;
    barrier();
    if (thread_index() < kSumLanes) {
      double lane = top;
      for (int i = thread_index(); i < block_threads(); i += kSumLanes)
        lane = scalar::max(memory.tops[i], lane);
      memory.lanes[thread_index()] = lane;
    }
    barrier();
    double largest = top;
    SB_UNROLL
    for (const double lane : memory.lanes) largest = scalar::max(lane, largest);
    return static_cast<T>(largest) + T(0);
  }

 private:
  struct Memory {
    union {
      double terms[kTeamEach * kBlockThreads];
      double tops[kBlockThreads];
    };
    double lanes[kSumLanes];
  };

  template <class T, class Body>
  SB_INLINE void for_each_in(int64_t first, int64_t end, Body body) const {
    for_each_fetched<kTeamEach>(
        x_, start_, step_, first + thread_index(), block_threads(), end, [&](int64_t i, uint64_t bits) {
          body(i, kOnlyFloats ? decode_float<T>(bits, x_.dtype) : decode<T>(bits, x_.dtype));
        });
  }

  Elements x_;
  int64_t start_, step_, length_;
};

}  // namespace sb::cuda
