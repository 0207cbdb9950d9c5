// Sorting, extremes and the totals of integers. Values of any dtype are compared as 64-bit keys.
#pragma once

#include "cuda/kernels/exact.h"

namespace sb::cuda {

constexpr uint64_t kLastKey = ~uint64_t{0};

// Keys have the order of their values. That of NaN is kLastKey.
SB_INLINE uint64_t key_of(uint64_t bits, DType dtype, bool zeros_differ) {
  constexpr uint64_t kTop = uint64_t{1} << 63;
  if (!is_float(dtype)) return decode_integer(bits, dtype) ^ (is_signed_integer(dtype) ? kTop : 0);
  const auto x = decode<double>(bits, dtype);
  if (x != x) return kLastKey;
  const uint64_t wide = x == 0 && !zeros_differ ? 0 : to_bits(x);
  return wide & kTop ? ~wide : wide | kTop;
}

// Every order of the terms gives the same result.
class FoldTerms {
 public:
  using Arguments = FoldArguments;
  static constexpr int kThreads = kBlockThreads;

  static SB_INLINE void run(const Arguments& a, int64_t block) {
    const int width = kThreads / a.parts, me = thread_index();
    const int part = a.parts_are_neighbours ? me % a.parts : me / width;
    const int64_t piece = split(block, a.pieces);
    const int64_t output = block * width + (a.parts_are_neighbours ? me / a.parts : me % width);
    int64_t at[2];
    locate(a.output_layout, lesser(output, a.outputs - 1), at);
    const int64_t end = output < a.outputs ? lesser((piece + 1) * a.piece_terms, a.terms) : 0;

    Total total{a.op == Fold::multiply ? uint64_t{1} : 0, kNowhere};
    for (int64_t i = piece * a.piece_terms + part; i < end; i += a.parts) {
      total = joined(a.op, total, {term(a, fetch_term(a, at[1], i)), i});
    }
    auto& totals = shared<Memory>().totals;
    for (int half = a.parts / 2; half > 0; half /= 2) {
      if (part >= half && part < 2 * half) totals[me] = total;
      barrier();
      if (part < half) total = joined(a.op, total, totals[me + half * (a.parts_are_neighbours ? 1 : width)]);
    }
    if (part == 0 && output < a.outputs) put(a.out, at[0] + piece, result(a, at[1], total));
  }

 private:
  static constexpr int64_t kNowhere = kLastKey >> 1;

  // A running sum or product, or the best key so far and its first place.
  struct Total {
    uint64_t value;
    int64_t place;
  };
  struct Memory {
    Total totals[kThreads];
  };

  static SB_INLINE uint64_t fetch_term(const Arguments& a, int64_t start, int64_t i) {
    int64_t at[1];
    locate(a.term_layout, i, at);
    return fetch(a.x, start + at[0]);
  }

  static SB_INLINE uint64_t term(const Arguments& a, uint64_t bits) {
    if (a.op >= Fold::add) return decode_integer(bits, a.x.dtype);
    const uint64_t key = key_of(bits, a.x.dtype, !a.gives_place);
    return a.op == Fold::maximum || (is_float(a.x.dtype) && key == kLastKey) ? key : ~key;
  }

  static SB_INLINE Total joined(Fold op, Total a, Total b) {
    if (op >= Fold::add) return {op == Fold::add ? a.value + b.value : a.value * b.value, 0};
    return b.value > a.value || (b.value == a.value && b.place < a.place) ? b : a;
  }

  static SB_INLINE uint64_t result(const Arguments& a, int64_t start, Total total) {
    const DType dtype = a.x.dtype;
    if (a.gives_place) return total.place;
    if (a.op >= Fold::add) return encode_integer(total.value, dtype);
    if (total.place != kNowhere) return encode_integer(fetch_term(a, start, total.place), dtype);
    const double neutral = a.op == Fold::maximum ? -__builtin_inf() : __builtin_inf();
    return is_float(dtype) ? encode(neutral, dtype) : encode_integer(saturated(neutral, dtype), dtype);
  }
};

struct SortKeys {
  using Arguments = SortArguments;
  static constexpr int kThreads = kBlockThreads;

  static SB_INLINE void run(const Arguments& a, int64_t block) {
    int64_t row = thread_in(block), at[2];
    const int64_t i = split(row, a.length);
    if (row >= a.rows.count) return;
    locate(a.rows.layout, row, at);
    const uint64_t key = key_of(fetch(a.x, at[1] + i * a.rows.steps[1]), a.x.dtype, false);
    global(a.keys + thread_in(block)) = a.descending ? ~key : key;
  }
};

// One round of a merge sort. Each element finds its new place by a search of the run beside its own.
struct MergeRuns {
  using Arguments = SortArguments;
  static constexpr int kThreads = kBlockThreads;

  static SB_INLINE void run(const Arguments& a, int64_t block) {
    int64_t row = thread_in(block), at[1];
    const int64_t place = split(row, a.length), length = a.length.size, run = int64_t{1} << a.round;
    if (row >= a.rows.count) return;
    const auto source = [&](int64_t i) { return a.from ? global(a.from + row * length + i) : i; };
    const auto key = [&](int64_t i) { return global(a.keys + row * length + source(i)); };
    const uint64_t mine = key(place);
    const bool comes_second = (place & run) != 0;
    const int64_t other = lesser((place & -run) ^ run, length);
    int64_t low = other, high = lesser(other + run, length);
    while (low < high) {
      const int64_t middle = low + (high - low) / 2;
      const uint64_t theirs = key(middle);
      if (theirs < mine || (theirs == mine && comes_second)) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    locate(a.rows.layout, row, at);
    global(a.to + at[0] + ((place & ~run) + low - other) * a.rows.steps[0]) = source(place);
  }
};

}  // namespace sb::cuda
