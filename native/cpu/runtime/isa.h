// Chooses the instruction set at run time.
#pragma once

#include <cstdint>
#include <string>
#include <type_traits>
#include <vector>

#include "cpu/kernels/table.h"

namespace sb {

// Those that this build has and this CPU runs, widest last.
std::vector<std::string> available_isas();
std::string current_isa();
void select_isa(const std::string& name);

// In bytes, or a guess where the system does not say.
int64_t second_level_cache();

const KernelTable& kernel_table();
struct PanelKernels;
const PanelKernels& panel_kernels();
struct SolvingKernels;
const SolvingKernels& solving_kernels();
struct SparseKernels;
const SparseKernels& sparse_kernels();
struct SpectralKernels;
const SpectralKernels& spectral_kernels();

template <class T>
const Kernels<T>& kernels() {
  if constexpr (std::is_same_v<T, float>) {
    return kernel_table().f32;
  } else {
    return kernel_table().f64;
  }
}

}  // namespace sb
