// A right operand in the layout of kernels/panels.h.
#pragma once

#include <cstdint>
#include <type_traits>

#include "base/view.h"
#include "cpu/kernels/panels.h"
#include "cpu/runtime/isa.h"

namespace sb {

// It does not own its memory.
struct Panels {
  void* data;
  DType dtype;
  int64_t depth, cols;
  ExponentRange exponents = {};  // of bfloat16 values

  [[nodiscard]] bool is_paired() const { return dtype == DType::bfloat16; }
  // Of a panel's rows, in one chain and in all.
  [[nodiscard]] int64_t steps(int chain) const {
    return is_paired() ? ceil_div(depth, int64_t{2} * kChains) : ceil_div(depth - chain, kChains);
  }
  [[nodiscard]] int64_t steps() const { return is_paired() ? kChains * steps(0) : depth; }
  [[nodiscard]] int64_t panel_bytes() const { return steps() * 64; }
  [[nodiscard]] int64_t bytes() const {
    return ceil_div(cols, dtype == DType::float64 ? kPanelCols<double> : kPanelCols<float>) * panel_bytes();
  }
};

template <class T>
const PanelKernelsOf<T>& panel_kernels_of() {
  if constexpr (std::is_same_v<T, float>) {
    return panel_kernels().f32;
  } else {
    return panel_kernels().f64;
  }
}

// Whether panels can hold it. float16 is left out, since it would double the kernels for a rare case.
inline bool can_pack(const Matrix& b) {
  return is_float(b.dtype) && b.dtype != DType::float16 && b.rows > 0 && b.rows <= kBlockTerms && b.cols > 0;
}

inline Panels panels_for(const Matrix& b) { return {nullptr, b.dtype, b.rows, b.cols}; }

// bfloat16 for a large float32 matrix that loses nothing by it, as one from a bfloat16 checkpoint. Its panels
// are then half as much to read.
DType narrowest_dtype(const Matrix& b);

// `storage` has the bytes() of the result, whose dtype must hold the values of b.
Panels pack_panels(const Matrix& b, DType dtype, void* storage);
inline Panels pack_panels(const Matrix& b, void* storage) { return pack_panels(b, b.dtype, storage); }

// Whether the CPU's bfloat16 dot product gives the contract's bits on values in these ranges.
bool pair_dots_are_exact(ExponentRange a, ExponentRange b);

}  // namespace sb
