// The QR, eigendecomposition or SVD of one matrix, under the rules of table.h.
#pragma once

#include <cstdint>

#include "base/spectral.h"

namespace sb {

// The driver's parallel loop, lent to a kernel: it calls body(context, begin, end) on ranges of [0, count).
using RangeBody = void (*)(const void* context, int64_t begin, int64_t end);
using ParallelLoop = void (*)(int64_t count, int64_t cycles, RangeBody body, const void* context);

struct SpectralKernels {
  // Without a loop, all the work stays on this thread.
  void (*factorise)(const SpectralProblem& problem, const SpectralArrays& arrays, ParallelLoop loop);
};

}  // namespace sb
