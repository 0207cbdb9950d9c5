#include "cpu/drivers/panel_product.h"

#include "cpu/drivers/formula.h"
#include "cpu/drivers/product.h"
#include "cpu/drivers/rows.h"
#include "cpu/drivers/rowwise.h"
#include "cpu/runtime/isa.h"
#include "cpu/runtime/threads.h"

namespace sb {
namespace {

// A tile reads its strip of a once for each chain, which is free while the strip fits the first-level cache.
template <class T>
bool is_worth_copying(const Matrix& a, const Panels& b, int64_t rows) {
  constexpr int64_t kStripBytes = 9 << 10, kFewestCols = 128;
  if (!has_dense_rows<T>(a) || b.is_paired()) return true;
  return std::min<int64_t>(rows, kStripRows) * b.depth * int64_t{sizeof(T)} > kStripBytes &&
         b.cols >= kFewestCols;
}

View view_of(const Matrix& m) { return {m.data, m.dtype, {m.rows, m.cols}, {m.row_stride, m.col_stride}}; }

template <class T>
const T* start_of(const Matrix& m, int64_t row, int64_t col) {
  return static_cast<const T*>(element(m, row, col));
}

template <class T>
TileEnd<T> tile_end(const PanelProduct<T>& p, int64_t row, int64_t col) {
  TileEnd<T> end{p.bias ? p.bias + col : nullptr, p.row_bias ? p.row_bias + row : nullptr};
  if (!p.epilogue) return end;
  const Epilogue& e = *p.epilogue;
  for (int i = 0; e.standardise && i < 4; ++i) end.standardise[i] = start_of<T>((*e.standardise)[i], 0, col);
  if (e.residual) {
    end.residual = start_of<T>(*e.residual, row, col);
    end.residual_stride = e.residual->row_stride;
  }
  end.relu = e.relu;
  return end;
}

// For a block that needs more than the tile can do. `held` has room for it.
template <class T>
void run_held(const PanelProduct<T>& p, const PanelMultiplier<T>& multiplier, Range rows, Range cols,
              T* held) {
  const Kernels<T>& k = kernels<T>();
  const int64_t row = rows.start;
  const bool narrows = p.c.dtype != kDTypeOf<T>;
  multiplier.run(cols, held, cols.size, narrows ? TileEnd<T>{} : tile_end(p, row, cols.start));
  const Formula* formula = p.epilogue ? p.epilogue->formula : nullptr;
  if (narrows && p.bias) {
    k.round(held, p.c.dtype, rows.size * cols.size);
    for (int64_t i = 0; i < rows.size; ++i)
      update(k, Binary::add, held + i * cols.size, p.bias + cols.start, 1, cols.size);
  }
  const auto block_of = [&](const Matrix& m) { return part(m, row, rows.size, cols.start, cols.size); };
  const Matrix c = block_of(p.c);
  if (!formula) {
    for (int64_t i = 0; i < rows.size; ++i)
      k.write(held + i * cols.size, element(c, i, 0), c.dtype, c.col_stride, cols.size);
    return;
  }
  if (narrows) k.round(held, p.c.dtype, rows.size * cols.size);
  std::array<View, kFormulaInputs> inputs;
  for (int i = 0; i < formula->inputs; ++i) {
    const std::optional<Matrix>& operand = p.epilogue->operands[i];
    inputs[i] = view_of(operand ? block_of(*operand) : dense_matrix(held, rows.size, cols.size, cols.size));
  }
  evaluate(*formula, inputs, view_of(c));
}

template <class T>
void normalise(const PanelProduct<T>& p, Range rows) {
  if (!p.epilogue || !p.epilogue->norm) return;
  const View block = view_of(part(p.c, rows.start, rows.size, 0, p.c.cols));
  layer_norm(*p.epilogue->norm, block, block);
}

template <class T>
int64_t cached_rows_of(const PanelProduct<T>& p) {
  const bool overlap = p.scattered && p.scattered->offsets;
  return cached_rows((overlap ? p.b.depth / 6 + 1 : p.b.depth) * int64_t{sizeof(T)});
}

template <class T>
void multiply_part(const PanelProduct<T>& p, Range all_rows, Range all_cols) {
  // A second pass over the panels costs more than a few rows beyond the cache.
  const int64_t cached = cached_rows_of(p);
  const int64_t most_rows = all_rows.size <= 2 * cached + kStripRows
                                ? all_rows.size
                                : piece_size(all_rows.size, cached, kStripRows);
  const bool direct = has_dense_rows<T>(p.c) && !(p.epilogue && p.epilogue->formula);
  PanelMultiplier<T> multiplier(p.b, p.a, most_rows, p.scattered ? p.scattered->offsets : nullptr);
  const Scratch<T> held(direct ? 0 : most_rows * multiplier.block_cols());
  for_each_piece(all_rows, most_rows, [&](Range rows) {
    p.scattered ? multiplier.read(*p.scattered, rows)
                : multiplier.read(part(p.a, rows.start, rows.size, 0, p.a.cols));
    for_each_piece(all_cols, multiplier.block_cols(), [&](Range cols) {
      if (!direct) return run_held(p, multiplier, rows, cols, held.data());
      multiplier.run(cols, static_cast<T*>(element(p.c, rows.start, cols.start)), p.c.row_stride,
                     tile_end(p, rows.start, cols.start));
    });
    if (all_cols.size == p.c.cols) normalise(p, rows);
  });
}

}  // namespace

int64_t cached_rows(int64_t row_bytes) {
  const int64_t rows = packed_size<char>() * 3 / 4 / row_bytes;
  return std::clamp(rows / kStripRows * kStripRows, kRowUnit / 2, 4 * kRowUnit);
}

template <class T>
PanelMultiplier<T>::PanelMultiplier(const Panels& b, const Matrix& a, int64_t most_rows,
                                    const int64_t* offsets)
    : b_(b),
      most_rows_(most_rows),
      copies_(!offsets && is_worth_copying<T>(a, b, most_rows)),
      terms_(b.is_paired() ? Terms::paired : Terms::single),
      offsets_(b.is_paired() ? 3 * b.steps() : b.depth),
      rows_(most_rows),
      copy_(kernels<T>(), copies_ ? most_rows : 0, b.depth) {
  const int64_t terms = b.is_paired() ? 2 * b.steps() : b.depth;
  const int64_t chain_stride = copies_ ? copy_.chain_stride() : 1, step = copies_ ? 1 : kChains;
  int64_t* next = offsets_.data();
  for (const int chain : kChainOrder) {
    const int64_t count = ceil_div(terms - chain, kChains);
    for (int64_t i = 0; i < count; ++i) next[i] = chain * chain_stride + i * step;
    for (int64_t i = 0; offsets && i < count; ++i) next[i] = offsets[next[i]];
    next += count;
  }
  // A pair of the left operand takes the place of its first term.
  for (int64_t i = 0; b.is_paired() && i < terms; i += 2) *next++ = offsets_[i];
}

template <class T>
void PanelMultiplier<T>::read(const Matrix& a) {
  count_ = a.rows;
  const std::span<T> copy = copy_.all();
  const auto find_rows = [&] {
    if (b_.is_paired()) std::ranges::fill(copy, T(0));  // no term fills the last pairs
    const LeftOperand<T> left = copies_ ? copy_.of(a) : LeftOperand<T>{start_of<T>(a, 0, 0), a.row_stride};
    for (int64_t i = 0; i < a.rows; ++i) rows_[i] = left.data + i * left.row_stride;
  };
  find_rows();
  if constexpr (std::is_same_v<T, float>) {
    if (a.dtype != DType::bfloat16 || !b_.is_paired() || !pair_dots_are_exact({}, b_.exponents)) return;
    ExponentRange range;
    panel_kernels().pair(copy.data(), copy.data() + 1, copy.data(), std::ssize(copy) - 1, range);
    terms_ = pair_dots_are_exact(range, b_.exponents) ? Terms::both_paired : Terms::paired;
    if (terms_ == Terms::paired) find_rows();
  }
}

template <class T>
void PanelMultiplier<T>::read(const ScatteredRows<T>& a, Range rows) {
  count_ = rows.size;
  a.locate(rows, rows_.data());
  for (int64_t i = 0; copies_ && i < count_; ++i) rows_[i] = copy_.of_row(i, rows_[i], b_.depth);
}

template <class T>
int64_t PanelMultiplier<T>::block_cols() const {
  constexpr int64_t kMostPanels = 32;
  const int64_t tile = kernels<T>().panel_width > kPanelCols<T> || most_rows_ <= 3 ? kWidestTile : 1;
  // With few rows the panels come from far away, and the first of them unannounced.
  const int64_t bytes = packed_size<char>() / (most_rows_ < kRowUnit / 2 ? 8 : 2);
  return std::clamp(bytes / b_.panel_bytes() / tile * tile, tile, kMostPanels) * kPanelCols<T>;
}

template <class T>
void PanelMultiplier<T>::run(Range cols, T* c, int64_t c_stride, const TileEnd<T>& end) const {
  const auto steps = [&](int place) { return b_.steps(kChainOrder[place]); };
  panel_kernels_of<T>().multiply(
      {.rows = rows_.data(),
       .offsets = offsets_.data() + (terms_ == Terms::both_paired ? 2 * b_.steps() : 0),
       .b = static_cast<const T*>(b_.data) + cols.start * b_.steps(),
       .count = count_,
       .cols = cols.size,
       .steps = {steps(0), steps(1), steps(2), steps(3)},
       .terms = terms_,
       .c = c,
       .c_stride = c_stride,
       .end = end});
}

template <class T>
void multiply_here(const PanelProduct<T>& p) {
  multiply_part(p, {0, p.c.rows}, {0, p.c.cols});
}

template <class T>
void multiply(const PanelProduct<T>& p) {
  const int64_t rows = p.c.rows, cols = p.c.cols;
  if (rows == 0) return;
  const int threads = threads_for(product_cycles(kernels<T>(), rows, cols, p.b.depth));
  const int64_t cached_rows = cached_rows_of(p);

  // A thread that has its own columns reads only those of b, and one that has its own rows only those of a.
  constexpr int64_t kUnit = kWidestTile * kPanelCols<T>;
  const int64_t units = ceil_div(cols, kUnit);
  const bool by_rows =
      rows >= threads * cached_rows || (units % threads != 0 && rows >= threads * kRowUnit / 2);
  const int64_t across = by_rows ? 1 : std::min<int64_t>(units, threads);
  const int64_t down = by_rows ? round_up(ceil_div(rows, cached_rows), threads) : threads / across;
  const int64_t row_step = threads == 1 ? rows : round_up(ceil_div(rows, down), kStripRows);
  run_tasks(ceil_div(rows, row_step) * across, threads, [&](int64_t i) {
    const auto col_of = [&](int64_t part) { return std::min(cols, units * part / across * kUnit); };
    const int64_t row = i / across * row_step, count = std::min(row_step, rows - row),
                  col = col_of(i % across);
    multiply_part(p, {row, count}, {col, col_of(i % across + 1) - col});
  });
  if (across > 1) normalise(p, {0, rows});
}

template void multiply(const PanelProduct<float>&);
template void multiply(const PanelProduct<double>&);
template void multiply_here(const PanelProduct<float>&);
template void multiply_here(const PanelProduct<double>&);
template class PanelMultiplier<float>;
template class PanelMultiplier<double>;

}  // namespace sb
