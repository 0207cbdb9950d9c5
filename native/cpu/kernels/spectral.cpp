// Compiled once for each instruction set.
#include "cpu/kernels/spectral.h"

#include "math/spectral.h"

namespace sb::SB_ISA {
namespace {

struct Threads {
  static constexpr int kGroup = kLineDoubles, kTile = 4;
  ParallelLoop loop;

  template <class Body>
  void split(int64_t count, int64_t cycles, const Body& body) const {
    constexpr int64_t kLeastShared = 20'000;  // cycles
    if (count <= 0) return;
    if (!loop || count * cycles < kLeastShared) return body(0, count);
    const RangeBody range = [](const void* context, int64_t begin, int64_t end) {
      (*static_cast<const Body*>(context))(begin, end);
    };
    loop(count, cycles, range, &body);
  }

  template <class Body>
  SB_INLINE void once(const Body& body) const {
    body();
  }
};

void factorise(const SpectralProblem& problem, const SpectralArrays& arrays, ParallelLoop loop) {
  const Threads team{loop};
  spectral::Shared shared;
  const spectral::Factoriser<Threads> factoriser(team, problem, arrays, shared);
  switch (problem.kind) {
    case Factoring::eigh: return factoriser.eigh();
    case Factoring::svd: return factoriser.svd();
    default: return factoriser.qr();
  }
}

}  // namespace

extern constexpr SpectralKernels kSpectralKernels{factorise};

}  // namespace sb::SB_ISA
