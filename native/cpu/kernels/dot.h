// Long products of two vectors, with the chains of matmul.h. One block has only four chains, which would wait
// on the latency of fma, so several blocks advance together.
#pragma once

#include <cstdint>

#include "cpu/kernels/elementwise.h"
#include "cpu/kernels/types.h"
#include "math/chains.h"
#include "simd/simd.h"

namespace sb::SB_ISA {

// Adds n terms, a multiple of kDotStep, from each a[i] and b[i] to chains[i][0] to chains[i][3], for
// kDotBlocks blocks. results[i] is what those chains give so far.
template <class T>
void dot_blocks(const T* const* a, const T* const* b, int64_t n, T* chains, T* results) {
  constexpr int kWidth = kLanes<T>, kVectors = kDotBlocks * kChains / kWidth;
  constexpr int kQuads = kWidth > kChains ? kWidth / kChains : 1;  // blocks in a vector
  static_assert(kDotStep % (kQuads * kChains) == 0);
  Vec<T> acc[kVectors];
  SB_UNROLL
  for (int v = 0; v < kVectors; ++v) acc[v] = load(chains + v * kWidth);
  for (int64_t k = 0; k < n; k += kQuads * kChains) {
    SB_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const int block = v * kWidth / kChains, chain = v * kWidth % kChains;
      Vec<T> left[kQuads], right[kQuads];
      SB_UNROLL
      for (int q = 0; q < kQuads; ++q) {
        left[q] = load(a[block + q] + k + chain);
        right[q] = load(b[block + q] + k + chain);
      }
      if constexpr (kQuads > 1) {
        transpose_quads(left);
        transpose_quads(right);
      }
      SB_UNROLL
      for (int q = 0; q < kQuads; ++q) acc[v] = fma(left[q], right[q], acc[v]);
    }
  }
  SB_UNROLL
  for (int v = 0; v < kVectors; ++v) store(chains + v * kWidth, acc[v]);
  for (int i = 0; i < kDotBlocks; ++i, chains += kChains) {
    results[i] = fold_chains(chains[0], chains[1], chains[2], chains[3]);
  }
}

}  // namespace sb::SB_ISA
