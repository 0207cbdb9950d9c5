// Kernels that move or make elements without computing.
#pragma once

#include "cuda/kernels/map.h"

namespace sb::cuda {

struct SameBits {
  static SB_INLINE uint64_t apply(const MapArguments& /*a*/, const uint64_t (&bits)[1]) { return bits[0]; }
};

using Copy = Map<1, SameBits>;

struct Upload {
  using Arguments = UploadArguments;
  static constexpr int kThreads = kBlockThreads;

  static SB_INLINE void run(const Arguments& a, int64_t /*block*/) {
    for (int i = thread_index(); i < a.count; i += kThreads) global(a.to + i) = a.words[i];
  }
};

struct Gather {
  using Arguments = GatherArguments;
  static constexpr int kThreads = kBlockThreads;

  static SB_INLINE void run(const Arguments& a, int64_t block) {
    if (thread_in(block) >= a.count) return;
    int64_t at[3];
    locate(a.layout, thread_in(block), at);
    const int64_t place = decode_integer(fetch(a.index, at[2]), a.index.dtype);
    SB_REQUIRE(place >= 0 && place < a.size, "an index is out of range");
    put(a.out, at[0], fetch(a.x, at[1] + place * a.step));
  }
};

struct Arange {
  using Arguments = ArangeArguments;
  static constexpr int kThreads = kBlockThreads;

  static SB_INLINE void run(const Arguments& a, int64_t block) {
    if (thread_in(block) < a.count) global(a.out + thread_in(block)) = thread_in(block);
  }
};

}  // namespace sb::cuda
