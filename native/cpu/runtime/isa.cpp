#include "cpu/runtime/isa.h"

#include <unistd.h>

#include <atomic>
#include <stdexcept>

#include "cpu/kernels/panels.h"
#include "cpu/kernels/solving.h"
#include "cpu/kernels/sparse.h"
#include "cpu/kernels/spectral.h"

#define SB_DECLARE_TABLE(isa)                    \
  namespace sb::isa {                            \
  extern const KernelTable kTable;               \
  extern const PanelKernels kPanelKernels;       \
  extern const SolvingKernels kSolvingKernels;   \
  extern const SparseKernels kSparseKernels;     \
  extern const SpectralKernels kSpectralKernels; \
  }
SB_DECLARE_TABLE(scalar)
SB_DECLARE_TABLE(avx2)
SB_DECLARE_TABLE(avx512)
SB_DECLARE_TABLE(neon)

namespace sb {
namespace {

struct Isa {
  const char* name;
  const KernelTable* table;
  const PanelKernels* panels;
  const SolvingKernels* solving;
  const SparseKernels* sparse;
  const SpectralKernels* spectral;
};

std::vector<Isa> detect() {
  std::vector<Isa> isas{{"scalar", &scalar::kTable, &scalar::kPanelKernels, &scalar::kSolvingKernels,
                         &scalar::kSparseKernels, &scalar::kSpectralKernels}};
#if defined(__x86_64__)
  __builtin_cpu_init();
  // Every CPU with AVX2 and FMA also has F16C.
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    isas.push_back({"avx2", &avx2::kTable, &avx2::kPanelKernels, &avx2::kSolvingKernels,
                    &avx2::kSparseKernels, &avx2::kSpectralKernels});
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl")) {
      isas.push_back({"avx512", &avx512::kTable, &avx512::kPanelKernels, &avx512::kSolvingKernels,
                      &avx512::kSparseKernels, &avx512::kSpectralKernels});
    }
  }
#elif defined(__aarch64__)
  isas.push_back({"neon", &neon::kTable, &neon::kPanelKernels, &neon::kSolvingKernels, &neon::kSparseKernels,
                  &neon::kSpectralKernels});
#endif
  return isas;
}

const std::vector<Isa>& isas() {
  static const std::vector<Isa> detected = detect();
  return detected;
}

std::atomic<const Isa*>& current() {
  static std::atomic<const Isa*> isa{&isas().back()};
  return isa;
}

}  // namespace

std::vector<std::string> available_isas() {
  std::vector<std::string> names;
  for (const Isa& isa : isas()) names.emplace_back(isa.name);
  return names;
}

std::string current_isa() { return current().load()->name; }

void select_isa(const std::string& name) {
  for (const Isa& isa : isas()) {
    if (name == isa.name) return current().store(&isa);
  }
  throw std::invalid_argument("instruction set '" + name + "' is not available on this CPU");
}

int64_t second_level_cache() {
#if defined(_SC_LEVEL2_CACHE_SIZE)
  static const int64_t bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
  if (bytes > 0) return bytes;
#endif
  return int64_t{1} << 20;
}

const KernelTable& kernel_table() { return *current().load(std::memory_order_relaxed)->table; }
const PanelKernels& panel_kernels() { return *current().load(std::memory_order_relaxed)->panels; }
const SolvingKernels& solving_kernels() { return *current().load(std::memory_order_relaxed)->solving; }
const SparseKernels& sparse_kernels() { return *current().load(std::memory_order_relaxed)->sparse; }
const SpectralKernels& spectral_kernels() { return *current().load(std::memory_order_relaxed)->spectral; }

}  // namespace sb
