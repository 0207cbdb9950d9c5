// How the four chains of a product become its result.
#pragma once

#include "simd/simd.h"

namespace sb::SB_ISA {

// `even` is the sum of the first chain and the third.
template <class V>
SB_INLINE V finish_fold(V even, V second, V fourth) {
  return even + (second + fourth) + V{};
}

template <class V>
SB_INLINE V fold_chains(V first, V second, V third, V fourth) {
  return finish_fold(first + third, second, fourth);
}

}  // namespace sb::SB_ISA
