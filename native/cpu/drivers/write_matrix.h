// Stores dense rows of the compute type in a matrix of any floating dtype and layout.
#pragma once

#include <algorithm>
#include <cstdint>

#include "base/view.h"
#include "cpu/kernels/table.h"
#include "cpu/runtime/scratch.h"

namespace sb {

template <class T>
void write_matrix(const Kernels<T>& k, const T* from, int64_t stride, const Matrix& to) {
  if (to.row_stride != 1 || to.col_stride == 1 || to.rows < 4) {
    for (int64_t i = 0; i < to.rows; ++i) {
      k.write(from + i * stride, element(to, i, 0), to.dtype, to.col_stride, to.cols);
    }
    return;
  }
  // Written at a time. Each is a stream of its own, and they often share a set of the cache.
  const int64_t columns = std::max(k.lanes, 8);
  const bool converts = to.dtype != kDTypeOf<T>;
  const Scratch<T> turned(converts ? columns * to.rows : 0);
  for (int64_t first = 0; first < to.cols; first += columns) {
    const int64_t count = std::min(columns, to.cols - first);
    k.read_matrix(transposed(dense_matrix(from + first, to.rows, count, stride)),
                  converts ? turned.data() : static_cast<T*>(element(to, 0, first)),
                  converts ? to.rows : to.col_stride);
    for (int64_t j = 0; converts && j < count; ++j) {
      k.write(&turned[j * to.rows], element(to, 0, first + j), to.dtype, 1, to.rows);
    }
  }
}

}  // namespace sb
