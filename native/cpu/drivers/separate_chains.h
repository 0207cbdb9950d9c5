// Room for a copy of a left operand in which the terms of each chain are neighbours.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "cpu/drivers/rows.h"
#include "cpu/kernels/table.h"
#include "cpu/runtime/scratch.h"

namespace sb {

template <class T>
class SeparateChains {
 public:
  SeparateChains(const Kernels<T>& k, int64_t rows, int64_t terms)
      : k_(k),
        rows_(rows),
        chain_stride_(round_up(ceil_div(terms, kChains), kLine)),
        row_stride_(kChains * chain_stride_ +
                    kLine),  // an odd number of lines, so that rows share no cache set
        copy_(rows * row_stride_) {}

  [[nodiscard]] LeftOperand<T> of(const Matrix& a) const {
    if (a.row_stride == 1 && a.col_stride != 1) {
      for (int64_t r = 0; r < std::min<int64_t>(kChains, a.cols); ++r) {
        const Matrix chain{element(a, 0, r),      a.dtype, a.rows, ceil_div(a.cols - r, kChains), 1,
                           kChains * a.col_stride};
        k_.pack(chain, copy_.data() + r * chain_stride_, row_stride_);
      }
    } else {
      const Scratch<T> buffer(a.cols);
      for (int64_t i = 0; i < a.rows; ++i) {
        of_row(i, read_row(k_, element(a, i, 0), a.dtype, a.col_stride, a.cols, buffer.data()), a.cols);
      }
    }
    return {copy_.data(), row_stride_, chain_stride_, 1};
  }

  const T* of_row(int64_t i, const T* row, int64_t terms) const {  // NOLINT(modernize-use-nodiscard)
    T* to = copy_.data() + i * row_stride_;
    k_.separate_chains(row, to, chain_stride_, terms);
    return to;
  }

  [[nodiscard]] int64_t chain_stride() const { return chain_stride_; }
  [[nodiscard]] std::span<T> all() const { return {copy_.data(), static_cast<size_t>(rows_ * row_stride_)}; }

 private:
  static constexpr int64_t kLine = 64 / sizeof(T);
  const Kernels<T>& k_;
  int64_t rows_, chain_stride_, row_stride_;
  Scratch<T> copy_;
};

}  // namespace sb
