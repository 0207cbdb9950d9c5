// Decides where a CPU's bfloat16 dot product may stand in for two fused multiply-adds. Makers round it in
// different ways, so a known-answer test decides, never the CPU's name.
#include <array>
#include <bit>
#include <cstring>
#include <numeric>
#include <random>
#include <vector>

#include "cpu/drivers/panels.h"
#include "cpu/runtime/isa.h"

namespace sb {
namespace {

constexpr int kBias = 127;
// The instruction flushes subnormals. Above this sum of exponents, every product and so every chain is a
// multiple of the smallest normal number. Below the second, no chain can overflow.
constexpr int kLowestSum = -112, kHighestSum = 108;

// Chains of pairs against chains of single terms, on values whose exponents are `centre` give or take
// `spread`.
bool agrees(const PanelKernels& k, int centre, int spread) {
  constexpr int64_t kRows = 6, kSteps = 8, kPairs = kChains * kSteps, kCols = kWidestTile * kPanelCols<float>;
  std::mt19937 words(spread);  // NOLINT(bugprone-random-generator-seed): a fixed test
  const auto draw = [&](int64_t count) {
    std::vector<float> values(count);
    for (float& value : values) {
      const auto exponent = static_cast<uint32_t>(kBias + centre - spread) + words() % (2 * spread + 1);
      value = std::bit_cast<float>(static_cast<uint32_t>((words() & 0x807f0000U) | exponent << 23));
    }
    return values;
  };
  // A row of a holds its pairs' first terms, then their second ones, and then the pairs.
  std::vector<float> a = draw(kRows * 3 * kPairs), b = draw(2 * kPairs * kCols);
  ExponentRange unused;
  k.pair(b.data(), &b[kPairs * kCols], b.data(), kPairs * kCols, unused);
  std::array<const float*, kRows> rows{};
  for (int64_t i = 0; i < kRows; ++i) {
    float* row = &a[i * 3 * kPairs];
    k.pair(row, row + kPairs, row + 2 * kPairs, kPairs, unused);
    rows[i] = row;
  }
  std::array<int64_t, 2 * kPairs> of_terms{}, of_pairs{};
  for (int64_t i = 0; i < 2 * kPairs; ++i) of_terms[i] = i / 2 + i % 2 * kPairs;
  std::iota(of_pairs.begin(), of_pairs.end(), 2 * kPairs);

  const auto product = [&](Terms terms, const int64_t* offsets) {
    std::vector<float> c(kRows * kCols);
    k.f32.multiply({rows.data(),
                    offsets,
                    b.data(),
                    kRows,
                    kCols,
                    {kSteps, kSteps, kSteps, kSteps},
                    terms,
                    c.data(),
                    kCols});
    return c;
  };
  return product(Terms::both_paired, of_pairs.data()) == product(Terms::paired, of_terms.data());
}

bool passes_probe(const PanelKernels& k) {
  // Narrow spreads cancel and tie, wide ones show the order of the two terms, and the last two are the
  // limits.
  return agrees(k, 0, 1) && agrees(k, 0, 4) && agrees(k, 0, 8) && agrees(k, 0, 20) &&
         agrees(k, kLowestSum / 2 + 3, 3) && agrees(k, kHighestSum / 2 - 3, 3);
}

}  // namespace

bool pair_dots_are_exact(ExponentRange a, ExponentRange b) {
  const PanelKernels& k = panel_kernels();
  if (!k.has_pair_dots()) return false;
  static const bool passed = passes_probe(k);  // only one instruction set of a CPU has them
  const auto is_normal = [](ExponentRange range) { return range.lowest > 0 && range.highest < 255; };
  return passed && is_normal(a) && is_normal(b) && a.lowest + b.lowest - 2 * kBias >= kLowestSum &&
         a.highest + b.highest - 2 * kBias <= kHighestSum;
}

}  // namespace sb
