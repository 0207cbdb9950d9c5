// The QR, the symmetric eigendecomposition and the SVD, with a block for each matrix and a thread for each
// column.
#pragma once

#include "cuda/kernels/compiler.h"
// The compiler's header comes first.
#include "cuda/kernels/arguments.h"
#include "math/spectral.h"

namespace sb::cuda {

struct WholeBlock {
  static constexpr int kGroup = 1, kTile = 1;

  template <class Body>
  SB_INLINE void split(int64_t count, int64_t /*cycles*/, const Body& body) const {
    SB_ROLLED
    for (int64_t i = thread_index(); i < count; i += block_threads()) body(i, i + 1);
    barrier();
  }

  // The first barrier waits for the threads that still read what the last call left.
  template <class Body>
  SB_INLINE void once(const Body& body) const {
    barrier();
    if (thread_index() == 0) body();
    barrier();
  }
};

// `kKind` is qr for the two halves of a QR too.
template <Factoring kKind>
struct Factorise {
  using Arguments = SpectralArguments;
  static constexpr int kThreads = kBlockThreads;

  // The arithmetic takes plain pointers, so the tests' check of bounds sees the two ends of each array.
  static SB_INLINE double* part(double* stack, int64_t index, int64_t size) {
    if (size == 0) return nullptr;
    global(stack + (index + 1) * size - 1);
    return &global(stack + index * size);
  }

  static SB_INLINE void run(const Arguments& a, int64_t block) {
    const SpectralProblem& p = a.problem;
    const int64_t index = a.first + block;
    const SpectralArrays x{
        part(a.a, index, p.rows * p.cols),
        part(a.tau, index, a.tau ? p.steps : 0),
        p.cols,
        1,
        1,
        {part(a.results[0], index, p.result_sizes[0]), part(a.results[1], index, p.result_sizes[1]),
         part(a.results[2], index, p.result_sizes[2])},
        part(a.work, block, p.work_size)};
    const WholeBlock team;
    const scalar::spectral::Factoriser<WholeBlock> factoriser(team, p, x, shared<scalar::spectral::Shared>());
    if constexpr (kKind == Factoring::qr) factoriser.qr();
    if constexpr (kKind == Factoring::eigh) factoriser.eigh();
    if constexpr (kKind == Factoring::svd) factoriser.svd();
  }
};

}  // namespace sb::cuda
