// The values of one stream, as docs/random.md defines them. T has the size of a word.
#pragma once

#include "cuda/kernels/storage.h"
#include "math/random.h"

namespace sb::cuda {

template <class T>
struct DrawValues {
  using Arguments = DrawArguments;
  using Word = scalar::Bits<T>;
  static constexpr int kThreads = kBlockThreads, kPerBlock = 16 / sizeof(T);

  struct Block {
    uint64_t low, high;

    [[nodiscard]] SB_INLINE Word word(int i) const {
      const uint64_t half = i < kPerBlock / 2 ? low : high;
      return static_cast<Word>(kPerBlock == 4 && i % 2 == 1 ? half >> 32 : half);
    }
  };

  static SB_INLINE Block encrypted(uint64_t key, uint64_t low, uint64_t high) {
    uint64_t w[4] = {low, low >> 32, high, high >> 32};
    SB_UNROLL
    for (int round = 0; round < scalar::kPhiloxRounds; ++round) {
      scalar::philox_round(w, scalar::philox_key(key, round, 0), scalar::philox_key(key, round, 1));
    }
    return {scalar::joined_words(w[0], w[1]), scalar::joined_words(w[2], w[3])};
  }

  static SB_INLINE uint64_t value_bits(const Arguments& a, const Block& block, int i) {
    if (!is_float(a.out.dtype)) return block.word(i);
    if (!a.normal) return to_bits(scalar::unit_interval<T>(block.word(i)));
    const auto pair = scalar::normal_pair<T>(block.word(i & ~1), block.word(i | 1));
    return to_bits(i % 2 == 0 ? pair.even : pair.odd);
  }

  static SB_INLINE void run(const Arguments& a, int64_t block) {
    if (thread_in(block) >= a.count) return;
    const int last = a.rank - 1;
    int64_t rest = thread_in(block), row = 0;
    const auto coordinate = [&](int axis, int64_t i) {
      const uint64_t* given = a.coordinates[axis];
      return given ? global(given + row * a.row_steps[axis] + i) : static_cast<uint64_t>(i);
    };
    Block state{a.low, a.high};
    uint64_t id = 0;
    for (int axis = 0; axis < last; ++axis) {
      const int64_t i = quotient(rest, a.spans[axis]);
      rest -= i * a.spans[axis].size;
      if (axis == 0) {
        id = coordinate(0, i);
        row = i;
      } else {
        state = encrypted(a.key, state.low ^ coordinate(axis, i), state.high);
      }
    }
    const int64_t line = last > 0 ? quotient(thread_in(block), a.spans[last - 1]) : 0, first = rest * a.each;
    const uint64_t j = coordinate(last, first);
    state = encrypted(a.key, state.low ^ j / kPerBlock, state.high ^ id);
    SB_ROLLED
    for (int i = 0; i < a.each && first + i < a.length; ++i) {
      put(a.out, line * a.length + first + i, value_bits(a, state, static_cast<int>(j % kPerBlock) + i));
    }
  }
};

}  // namespace sb::cuda
