// Philox blocks, several vectors at a time.
#pragma once

#include <cstdint>

#include "cpu/kernels/shuffle.h"
#include "cpu/kernels/table.h"
#include "math/random.h"
#include "simd/simd.h"

namespace sb::SB_ISA {

// Of each four lanes: two from a and two from b, the even ones or the odd ones. And the way back.
constexpr int even_of_quads(int i, int count) { return i / 4 * 4 + i % 2 * 2 + i % 4 / 2 * count; }
constexpr int odd_of_quads(int i, int count) { return even_of_quads(i, count) + 1; }
constexpr int first_of_quads(int i, int count) { return i / 4 * 4 + i % 4 / 2 + i % 2 * count; }
constexpr int second_of_quads(int i, int count) { return first_of_quads(i, count) + 2; }

// Shuffles the 32-bit halves of lanes. For floats, that is one instruction on every CPU.
template <int (*kAt)(int, int), class V>
SB_INLINE V shuffle_halves(V a, V b) {
  return __builtin_bit_cast(V, shuffle<kAt>(__builtin_bit_cast(F32, a), __builtin_bit_cast(F32, b)));
}

// The counters of neighbouring blocks, on their way through the rounds. Each half of a lane holds a word.
// Gathering the halves of the products swaps the middle two of each four blocks, and a round moves the
// products to the other pair of words. So words 2 and 3 are kept with those blocks swapped.
template <class V, bool = (sizeof(V) > sizeof(uint64_t))>
struct Blocks {
  static constexpr int kVectors = 2;
  V w[4];

  SB_INLINE void read(const uint64_t* low, const uint64_t* high) {
    const V a = load_words<V>(low), b = load_words<V>(low + kLanes<double>);
    const V c = load_words<V>(high), d = load_words<V>(high + kLanes<double>);
    w[0] = shuffle_halves<even_of_quads>(a, b), w[1] = shuffle_halves<odd_of_quads>(a, b);
    w[2] = joined_words(c, d), w[3] = joined_words(c >> 32, d >> 32);
  }
  SB_INLINE void round(V first_key, V second_key) {
    const V a = multiply_wide(w[0], kPhiloxFirst), b = multiply_wide(w[0] >> 32, kPhiloxFirst);
    const V c = multiply_wide(w[2], kPhiloxSecond), d = multiply_wide(w[2] >> 32, kPhiloxSecond);
    w[0] = shuffle_halves<odd_of_quads>(c, d) ^ (w[1] ^ first_key);
    w[1] = shuffle_halves<even_of_quads>(c, d);
    w[2] = shuffle_halves<odd_of_quads>(a, b) ^ (w[3] ^ second_key);
    w[3] = shuffle_halves<even_of_quads>(a, b);
  }
  [[nodiscard]] SB_INLINE V low(int v) const {
    return v == 0 ? shuffle_halves<first_of_quads>(w[0], w[1]) : shuffle_halves<second_of_quads>(w[0], w[1]);
  }
  [[nodiscard]] SB_INLINE V high(int v) const { return joined_words(w[2] >> 32 * v, w[3] >> 32 * v); }
  [[nodiscard]] SB_INLINE U32 first_words() const {
    return __builtin_bit_cast(U32, shuffle_halves<even_lanes>(low(0), low(1)));
  }
};

// Without vectors there is one block, as on a GPU.
template <class V>
struct Blocks<V, false> {
  static constexpr int kVectors = 1;
  V w[4];

  SB_INLINE void read(const uint64_t* low, const uint64_t* high) {
    w[0] = *low, w[1] = *low >> 32, w[2] = *high, w[3] = *high >> 32;
  }
  SB_INLINE void round(V first_key, V second_key) { philox_round(w, first_key, second_key); }
  [[nodiscard]] SB_INLINE V low(int /*v*/) const { return joined_words(w[0], w[1]); }
  [[nodiscard]] SB_INLINE V high(int /*v*/) const { return joined_words(w[2], w[3]); }
  [[nodiscard]] SB_INLINE uint32_t first_words() const { return static_cast<uint32_t>(w[0]); }
};

// The last round, of which only the part is computed that the first `words` of each block need.
SB_INLINE void finish_blocks(Blocks<U64> blocks, const U64 (&key)[2], int words, uint32_t* to) {
  constexpr int64_t kWidth = kLanes<double>;
  const auto each_vector = [&](auto put) SB_LAMBDA {
    blocks.round(key[0], key[1]);
    SB_UNROLL
    for (int v = 0; v < Blocks<U64>::kVectors; ++v) put(v);
  };
  if (words == 4) {
    each_vector([&](int v) SB_LAMBDA { store_zipped(to + 4 * kWidth * v, blocks.low(v), blocks.high(v)); });
  } else if (words == 2) {
    each_vector([&](int v) SB_LAMBDA { store_words(to + 2 * kWidth * v, blocks.low(v)); });
  } else {
    blocks.round(key[0], key[1]);
    store_words(to, blocks.first_words());
  }
}

// Block i has the counter low[i] + 2^64 high[i]. Its first 1, 2 or 4 words of 32 bits follow those of the
// block before in `out`. Works on whole groups of kPhiloxGroup blocks.
inline void philox(uint64_t key, const uint64_t* low, const uint64_t* high, void* out, int words, int64_t n) {
  constexpr int kWidth = kLanes<double>, kEach = Blocks<U64>::kVectors * kWidth;
  // One round waits for the last, so several vectors of blocks take turns.
  constexpr int kWays = kEach == 1 || 4 * kEach > kPhiloxGroup ? 2 : 4;
  static_assert(kPhiloxGroup % (kWays * kEach) == 0);
  U64 keys[kPhiloxRounds][2];
  for (int round = 0; round < kPhiloxRounds; ++round) {
    for (int half = 0; half < 2; ++half) {
      keys[round][half] = U64{} + uint64_t{philox_key(key, round, half)} * 0x100000001U;  // in both halves
    }
  }
  auto* to = static_cast<uint32_t*>(out);
  for (int64_t i = 0; i < n; i += int64_t{kWays} * kEach) {
    Blocks<U64> ways[kWays];
    SB_UNROLL
    for (int64_t way = 0; way < kWays; ++way) ways[way].read(low + i + way * kEach, high + i + way * kEach);
#pragma GCC unroll 1
    for (int round = 0; round + 1 < kPhiloxRounds; ++round) {
      SB_UNROLL
      for (auto& blocks : ways) blocks.round(keys[round][0], keys[round][1]);
    }
    SB_UNROLL
    for (const auto& blocks : ways) {
      finish_blocks(blocks, keys[kPhiloxRounds - 1], words, to);
      to += int64_t{words} * kEach;
    }
  }
}

}  // namespace sb::SB_ISA
