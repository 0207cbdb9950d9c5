// Prints the best float32 GFLOP/s that a loop of independent fused multiply-adds reaches.
#include <algorithm>
#include <chrono>
#include <cstdio>

#include "simd/simd.h"

int main() {
  using namespace sb::SB_ISA;
  constexpr int kChains = 12, kSteps = 5'000'000, kTries = 20;
  volatile float opaque = 0.5F;
  double best = 0;
  for (int attempt = 0; attempt < kTries; ++attempt) {
    F32 chains[kChains];
    for (F32& chain : chains) chain = splat(opaque);
    const F32 factor = splat(opaque);
    const auto start = std::chrono::steady_clock::now();
    for (int step = 0; step < kSteps; ++step) {
      SB_UNROLL
      for (F32& chain : chains) chain = fma(chain, factor, factor);
    }
    F32 total{};
    for (const F32& chain : chains) total += chain;
    float lanes[kLanes<float>];
    store(lanes, total);
    opaque = lanes[0] / (2 * kChains);
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    best = std::max(best, 2e-9 * kChains * kSteps * kLanes<float> / time.count());
  }
  std::printf("%f\n", best);
}
