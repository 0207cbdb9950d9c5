// Products whose right operand is packed in panels.
#pragma once

#include <cstdint>

#include "base/function_ref.h"
#include "cpu/drivers/blocking.h"
#include "cpu/drivers/epilogue.h"
#include "cpu/drivers/panels.h"
#include "cpu/drivers/separate_chains.h"
#include "cpu/runtime/scratch.h"

namespace sb {

// A left operand that is no matrix in memory: term k of a row is at offsets[k] from where that row starts.
template <class T>
struct ScatteredRows {
  FunctionRef<Range, const T**> locate;
  const int64_t* offsets;  // null if the terms are neighbours
};

// c = a b + bias, and then the epilogue.
template <class T>
struct PanelProduct {
  Matrix a;  // only its shape is read if it is scattered
  const Panels& b;
  Matrix c;
  const T* bias = nullptr;
  const T* row_bias = nullptr;  // only for a c with dense rows of T
  const Epilogue* epilogue = nullptr;
  const ScatteredRows<T>* scattered = nullptr;  // not of a half type
};

// Uses threads unless it is called from a parallel loop.
template <class T>
void multiply(const PanelProduct<T>& product);

// The same on this thread alone.
template <class T>
void multiply_here(const PanelProduct<T>& product);

// So many rows of a left operand stay in the second-level cache while the panels pass.
int64_t cached_rows(int64_t row_bytes);

// One thread's working memory for blocks of up to `most_rows` rows, which it may use again and again.
template <class T>
class PanelMultiplier {
 public:
  // For left operands with the dtype and strides of `a`, or else whose terms are at `offsets`.
  PanelMultiplier(const Panels& b, const Matrix& a, int64_t most_rows, const int64_t* offsets = nullptr);

  // Each of these sets the left operand.
  void read(const Matrix& a);
  void read(const ScatteredRows<T>& a, Range rows);

  // Leaves some columns of the product in c. They start with a panel, and `end` is of that block.
  void run(Range cols, T* c, int64_t c_stride, const TileEnd<T>& end) const;

  // So many columns stay in the cache while the rows pass over them.
  [[nodiscard]] int64_t block_cols() const;

 private:
  const Panels& b_;
  int64_t most_rows_, count_ = 0;
  bool copies_;
  Terms terms_;
  Scratch<int64_t> offsets_;
  Scratch<const T*> rows_;
  SeparateChains<T> copy_;
};

}  // namespace sb
