// Feeds one thread's share of a product to the kernels: as it lies if it has few rows, or else in packed
// blocks.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "cpu/drivers/blocking.h"
#include "cpu/drivers/panel_product.h"
#include "cpu/drivers/product.h"
#include "cpu/drivers/rows.h"
#include "cpu/drivers/separate_chains.h"
#include "cpu/runtime/scratch.h"

namespace sb {

template <class T>
bool suits_thin(const Kernels<T>& k, int64_t rows, const Matrix& b) {
  const bool readable = b.dtype == kDTypeOf<T> || (std::is_same_v<T, float> && size_of(b.dtype) == 2);
  return rows <= k.thin_rows && (b.row_stride == 1 || (b.col_stride == 1 && b.cols >= k.lanes)) && readable &&
         b.rows >= k.lanes;
}

// The chains over `terms` for a block of outputs, left in dense rows of T.
template <class T>
class Chains {
 public:
  Chains(const Kernels<T>& k, const Product<T>& p, Range rows, Range terms, T* c, int64_t c_stride,
         bool add_bias)
      : k_(k), p_(p), rows_(rows), terms_(terms), c_(c), c_stride_(c_stride), add_bias_(add_bias) {}

  void run(Range cols) {
    first_col_ = cols.start;
    const Range whole{cols.start, p_.b.row_stride == 1 ? cols.size : cols.size / k_.lanes * k_.lanes};
    if (!p_.pack_b && !p_.running.data && whole.size > 0 && suits_thin(k_, rows_.size, p_.b)) {
      run_thin(whole);
      cols = {whole.start + whole.size, cols.size - whole.size};
    }
    if (cols.size > 0) suits_panels(cols) ? run_panels(cols) : run_packed(cols);
  }

 private:
  [[nodiscard]] T* target(int64_t row, int64_t col) const {
    return c_ + (row - rows_.start) * c_stride_ + (col - first_col_);
  }

  void run_thin(Range cols) const {
    Matrix a = part(p_.a, rows_.start, rows_.size, terms_.start, terms_.size);
    const Scratch<T> copy(has_dense_rows<T>(a) ? 0 : a.rows * a.cols);
    if (!has_dense_rows<T>(a)) {
      k_.read_matrix(a, copy.data(), a.cols);
      a = dense_matrix(copy.data(), a.rows, a.cols, a.cols);
    }
    k_.multiply_thin(static_cast<const T*>(a.data), a.row_stride, a.rows,
                     part(p_.b, terms_.start, terms_.size, cols.start, cols.size),
                     target(rows_.start, cols.start), c_stride_);
    for (int64_t row = rows_.start; add_bias_ && row < rows_.start + rows_.size; ++row) {
      if (p_.col_bias)
        update(k_, Binary::add, target(row, cols.start), p_.col_bias + cols.start, 1, cols.size);
      if (p_.row_bias) update(k_, Binary::add, target(row, cols.start), p_.row_bias + row, 0, cols.size);
    }
  }

  // Panels cost more to set up, and then run faster.
  [[nodiscard]] bool suits_panels(Range cols) const {
    constexpr int64_t kFewestProducts = 1 << 17, kDeepest = 8192;
    return !p_.pack_b && !p_.running.data && rows_.size > 1 && cols.size >= kPanelCols<T> &&
           terms_.size <= kDeepest && rows_.size * cols.size * terms_.size >= kFewestProducts;
  }

  void run_panels(Range all_cols) const {
    constexpr int64_t kUnit = kWidestTile * kPanelCols<T>, kLastLevelBytes = 4 << 20;
    const Matrix a = part(p_.a, rows_.start, rows_.size, terms_.start, terms_.size);
    const bool pairs = std::is_same_v<T, float> && a.dtype == DType::bfloat16 && p_.b.dtype == a.dtype &&
                       pair_dots_are_exact({}, {});
    const Panels unit{nullptr, pairs ? a.dtype : kDTypeOf<T>, a.cols, kUnit};
    // If a is in the cache as it lies, each block of b is used as soon as it is packed.
    const bool is_cached = has_dense_rows<T>(a) && a.rows <= cached_rows(a.cols * int64_t{sizeof(T)});
    const int64_t bytes = is_cached ? packed_size<char>() / 2 : kLastLevelBytes;
    const int64_t step = piece_size(all_cols.size, std::max<int64_t>(bytes / unit.bytes(), 1) * kUnit, kUnit);
    const Scratch<char> storage(ceil_div(step, kUnit) * unit.bytes());
    for_each_piece(all_cols, step, [&](Range cols) {
      const Matrix b = part(p_.b, terms_.start, terms_.size, cols.start, cols.size);
      multiply_here<T>({.a = a,
                        .b = pack_panels(b, unit.dtype, storage.data()),
                        .c = dense_matrix(target(rows_.start, cols.start), a.rows, cols.size, c_stride_),
                        .bias = add_bias_ && p_.col_bias ? p_.col_bias + cols.start : nullptr,
                        .row_bias = add_bias_ && p_.row_bias ? p_.row_bias + rows_.start : nullptr});
    });
  }

  void run_packed(Range all_cols) const {
    const Blocking size = blocking(k_, part(p_.a, rows_.start, rows_.size, terms_.start, terms_.size),
                                   part(p_.b, terms_.start, terms_.size, all_cols.start, all_cols.size));
    const bool parted = size.depth < terms_.size && !p_.running.data;
    const int64_t stride = round_up(size.partial_cols, k_.lanes);
    const Scratch<T> unfinished(parted ? kChains * size.rows * stride : 0);
    const Scratch<T> packed(size.depth * round_up(size.cols, size.width));
    const SeparateChains<T> copy(k_, size.separate ? size.rows : 0, size.depth);

    const auto run_block = [&](Range rows, Range many_cols, Range terms) {
      const Matrix part_of_a = part(p_.a, rows.start, rows.size, terms.start, terms.size);
      const LeftOperand<T> a = size.separate
                                   ? copy.of(part_of_a)
                                   : LeftOperand<T>{static_cast<const T*>(part_of_a.data), p_.a.row_stride};
      for_each_piece(many_cols, size.cols, [&](Range cols) {
        if (p_.pack_b) {
          p_.pack_b(terms.start, terms.size, cols.start, cols.size, packed.data(), size.width);
        } else {
          k_.pack(part(p_.b, terms.start, terms.size, cols.start, cols.size), packed.data(), size.width);
        }
        Partial<T> partial = p_.running;
        const bool running = partial.data != nullptr;
        if (running) partial.data += rows.start * partial.row_stride + cols.start;
        if (parted)
          partial = {unfinished.data() + (cols.start - many_cols.start), stride, size.rows * stride};
        k_.multiply({.a = a,
                     .b = packed.data(),
                     .c = running ? nullptr : target(rows.start, cols.start),
                     .rows = rows.size,
                     .cols = cols.size,
                     .depth = terms.size,
                     .width = size.width,
                     .c_stride = c_stride_,
                     .partial = partial,
                     .resume = running || terms.start > terms_.start,
                     .finish = !running && terms.start + terms.size == terms_.start + terms_.size,
                     .row_bias = add_bias_ && p_.row_bias ? p_.row_bias + rows.start : nullptr,
                     .col_bias = add_bias_ && p_.col_bias ? p_.col_bias + cols.start : nullptr});
      });
    };
    for_each_piece(rows_, size.rows, [&](Range rows) {
      for_each_piece(all_cols, size.partial_cols, [&](Range cols) {
        if (terms_.size == 0) return run_block(rows, cols, terms_);
        for_each_piece(terms_, size.depth, [&](Range terms) { run_block(rows, cols, terms); });
      });
    });
  }

  const Kernels<T>& k_;
  const Product<T>& p_;
  Range rows_, terms_;
  T* c_;
  int64_t c_stride_;
  bool add_bias_;
  int64_t first_col_ = 0;
};

}  // namespace sb
