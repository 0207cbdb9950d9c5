#include "drivers/product.h"

#include <algorithm>
#include <utility>

#include "drivers/rows.h"
#include "runtime/scratch.h"
#include "runtime/threads.h"

namespace sb {
namespace {

// A packed block of b stays in the second-level cache while strips of a, in the first, pass over it.
constexpr int64_t kPackedBytes = int64_t{512} << 10;
constexpr int64_t kPartialRows = 480;  // rows whose chains are left unfinished between two blocks of terms
constexpr int64_t kCopiedRows = 48;
// The block of c that is held in T when c itself cannot take partial results.
constexpr int64_t kHeldRows = 384, kHeldCols = 256;

struct Range {
  int64_t start, size;
};

// Cuts a range into equal pieces of at most about `most`, each a multiple of `unit` but for the last.
int64_t piece_size(int64_t size, int64_t most, int64_t unit) {
  return size <= most ? std::max<int64_t>(size, 1) : round_up(ceil_div(size, ceil_div(size, most)), unit);
}

template <class Body>
void for_each_piece(Range range, int64_t step, const Body& body) {
  for (int64_t i = 0; i < range.size; i += step) body(Range{range.start + i, std::min(step, range.size - i)});
}

template <class T>
bool has_dense_rows(const Matrix& m) {
  return is_dense<T>(m.dtype, m.col_stride, m.cols);
}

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
    if (cols.size > 0) run_packed(cols);
  }

 private:
  // Calls body(a, stride, rows) with dense rows of a.
  template <class Body>
  void with_left(Range all_rows, Range terms, const Body& body) const {
    if (has_dense_rows<T>(p_.a) || terms.size == 0) {
      return body(static_cast<const T*>(element(p_.a, all_rows.start, terms.start)), p_.a.row_stride,
                  all_rows);
    }
    const int64_t stride = round_up(terms.size, k_.lanes);
    const Scratch<T> copy(std::min(kCopiedRows, all_rows.size) * stride);
    for_each_piece(all_rows, kCopiedRows, [&](Range rows) {
      k_.pack(part(p_.a, rows.start, rows.size, terms.start, terms.size), copy.data(), stride);
      body(copy.data(), stride, rows);
    });
  }

  // Calls body(terms, partial) for each block of terms, with room for the unfinished chains of these outputs.
  template <class Body>
  void for_each_depth(Range rows, Range cols, int64_t depth, const Body& body) const {
    const int64_t stride = round_up(cols.size, k_.lanes), plane = rows.size * stride;
    const Scratch<T> room(depth < terms_.size && !p_.running.data ? kChains * plane : 0);
    Partial<T> partial = p_.running;
    if (partial.data) {
      partial.data += rows.start * partial.row_stride + cols.start;
    } else if (depth < terms_.size) {
      partial = {room.data(), stride, plane};
    }
    if (terms_.size == 0) return body(terms_, partial);
    for_each_piece(terms_, depth, [&](Range terms) { body(terms, partial); });
  }

  [[nodiscard]] T* target(int64_t row, int64_t col) const {
    return c_ + (row - rows_.start) * c_stride_ + (col - first_col_);
  }

  void multiply_block(const T* a, int64_t a_stride, Range rows, Range terms, Range cols, const T* b,
                      int64_t b_stride, int64_t width, int64_t panel_stride,
                      const Partial<T>& partial) const {
    const bool running = p_.running.data != nullptr;
    k_.multiply({.a = a,
                 .b = b,
                 .c = running ? nullptr : target(rows.start, cols.start),
                 .rows = rows.size,
                 .cols = cols.size,
                 .depth = terms.size,
                 .a_stride = a_stride,
                 .b_stride = b_stride,
                 .c_stride = c_stride_,
                 .width = width,
                 .panel_stride = panel_stride,
                 .partial = partial,
                 .resume = running || terms.start > terms_.start,
                 .finish = !running && terms.start + terms.size == terms_.start + terms_.size,
                 .row_bias = add_bias_ && p_.row_bias ? p_.row_bias + rows.start : nullptr,
                 .col_bias = add_bias_ && p_.col_bias ? p_.col_bias + cols.start : nullptr});
  }

  void run_thin(Range cols) const {
    const Matrix b = part(p_.b, terms_.start, terms_.size, cols.start, cols.size);
    with_left(rows_, terms_, [&](const T* a, int64_t a_stride, Range rows) {
      k_.multiply_thin(a, a_stride, rows.size, b, target(rows.start, cols.start), c_stride_);
    });
    for (int64_t row = rows_.start; add_bias_ && row < rows_.start + rows_.size; ++row) {
      if (p_.col_bias)
        update(k_, Binary::add, target(row, cols.start), p_.col_bias + cols.start, 1, cols.size);
      if (p_.row_bias) update(k_, Binary::add, target(row, cols.start), p_.row_bias + row, 0, cols.size);
    }
  }

  void run_packed(Range all_cols) const {
    constexpr int64_t kPacked = kPackedBytes / sizeof(T);
    const int64_t width = std::min<int64_t>(k_.panel_width, round_up(all_cols.size, k_.lanes));
    // Taking all the terms at once spares the unfinished chains their trips to memory.
    const bool whole = terms_.size * width <= kPacked;
    const int64_t depth = piece_size(terms_.size, whole ? terms_.size : kPacked / (2 * k_.panel_width), 16);
    const int64_t most_cols = std::max<int64_t>(kPacked / depth / width, 1) * width;
    const int64_t block_cols = piece_size(all_cols.size, most_cols, width);
    const int64_t block_rows = whole ? rows_.size : piece_size(rows_.size, kPartialRows, kCopiedRows);
    const Scratch<T> packed(depth * round_up(block_cols, width));
    const auto run_block = [&](Range rows, Range cols, Range terms, const Partial<T>& partial) {
      if (p_.pack_b) {
        p_.pack_b(terms.start, terms.size, cols.start, cols.size, packed.data(), width);
      } else {
        k_.pack(part(p_.b, terms.start, terms.size, cols.start, cols.size), packed.data(), width);
      }
      with_left(rows, terms, [&](const T* a, int64_t a_stride, Range some) {
        Partial<T> own = partial;
        if (own.data) own.data += (some.start - rows.start) * own.row_stride;
        multiply_block(a, a_stride, some, terms, cols, packed.data(), width, width, width * terms.size, own);
      });
    };
    for_each_piece(rows_, block_rows, [&](Range rows) {
      for_each_piece(all_cols, block_cols, [&](Range cols) {
        for_each_depth(rows, cols, depth, [&](Range terms, const Partial<T>& partial) {
          run_block(rows, cols, terms, partial);
        });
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

// Blocks of kBlockTerms terms, added in order in float64.
template <class T>
void add_long_chains(const Kernels<T>& k, const Product<T>& p, Range rows, Range cols, T* held) {
  const int64_t count = rows.size * cols.size;
  const Scratch<double> totals(count);
  std::fill_n(totals.data(), count, 0.0);
  for_each_piece({0, p.a.cols}, kBlockTerms, [&](Range terms) {
    Chains<T>(k, p, rows, terms, held, cols.size, false).run(cols);
    for (int64_t i = 0; i < count; ++i) totals[i] += held[i];
  });
  for (int64_t i = 0; i < count; ++i) held[i] = static_cast<T>(totals[i]) + T(0);
}

// Rounds the product to the dtype of c before the bias is added, as a separate matmul and add would.
template <class T>
void write_rows(const Kernels<T>& k, const Matrix& c, T* held, int64_t stride, const T* row_bias,
                const T* col_bias) {
  for (int64_t i = 0; i < c.rows; ++i, held += stride) {
    if (row_bias || col_bias) {
      k.round(held, c.dtype, c.cols);
      update(k, Binary::add, held, row_bias ? row_bias + i : col_bias, row_bias ? 0 : 1, c.cols);
    }
    k.write(held, element(c, i, 0), c.dtype, c.col_stride, c.cols);
  }
}

template <class T>
void multiply_held(const Kernels<T>& k, const Product<T>& p, Range rows, Range cols) {
  const Scratch<T> held(rows.size * cols.size);
  if (p.a.cols > kBlockTerms) {
    add_long_chains(k, p, rows, cols, held.data());
  } else {
    Chains<T>(k, p, rows, {0, p.a.cols}, held.data(), cols.size, false).run(cols);
  }
  const Matrix c = part(p.c, rows.start, rows.size, cols.start, cols.size);
  const T* row_bias = p.row_bias ? p.row_bias + rows.start : nullptr;
  const T* col_bias = p.col_bias ? p.col_bias + cols.start : nullptr;
  if (c.row_stride != 1 || c.col_stride == 1)
    return write_rows(k, c, held.data(), cols.size, row_bias, col_bias);
  const int64_t stride = round_up(rows.size, k.lanes);
  const Scratch<T> turned(k.lanes * stride);
  const Matrix columns = transposed(dense_matrix(held.data(), rows.size, cols.size, cols.size));
  for_each_piece({0, cols.size}, k.lanes, [&](Range few) {
    k.pack(part(columns, few.start, few.size, 0, rows.size), turned.data(), stride);
    write_rows(k, part(transposed(c), few.start, few.size, 0, rows.size), turned.data(), stride,
               col_bias ? col_bias + few.start : nullptr, row_bias);
  });
}

template <class T>
void multiply_part(const Kernels<T>& k, const Product<T>& p, Range rows, Range cols) {
  if (has_dense_rows<T>(p.c) && p.a.cols <= kBlockTerms) {
    T* c = static_cast<T*>(element(p.c, rows.start, cols.start));
    return Chains<T>(k, p, rows, {0, p.a.cols}, c, p.c.row_stride, true).run(cols);
  }
  const int64_t held_rows = piece_size(rows.size, kHeldRows, kCopiedRows);
  const int64_t most_cols = std::max(kHeldCols, kHeldCols * kCopiedRows / held_rows);
  for_each_piece(cols, piece_size(cols.size, most_cols, k.panel_width), [&](Range some_cols) {
    for_each_piece(rows, held_rows, [&](Range some_rows) { multiply_held(k, p, some_rows, some_cols); });
  });
}

// In units of one lane of one fma.
template <class T>
double estimated_cost(const Kernels<T>& k, const Matrix& a, const Matrix& b, const Matrix& c) {
  constexpr double kCopy = 4, kTurn = 8, kGather = 32;
  const auto moving = [](const Matrix& m) {
    const double each = m.col_stride == 1 || m.cols == 1 ? kCopy : m.row_stride == 1 ? kTurn : kGather;
    return each * static_cast<double>(m.rows) * static_cast<double>(m.cols);
  };
  const double b_size = static_cast<double>(b.rows) * static_cast<double>(round_up(b.cols, k.lanes));
  double cost = static_cast<double>(a.rows) * b_size;
  cost += suits_thin(k, a.rows, b) ? kCopy * b_size : moving(b);
  if (!has_dense_rows<T>(a)) cost += moving(a);
  if (!has_dense_rows<T>(c)) cost += 3 * moving(c);
  return cost;
}

// c = a b has the same chains as c' = b' a'. The right operand is the one that gets packed, so few rows times
// large weights is far cheaper turned around.
template <class T>
Product<T> cheaper_orientation(const Kernels<T>& k, const Product<T>& p) {
  if (p.pack_b || p.running.data) return p;
  const Product<T> turned{transposed(p.b), transposed(p.a), transposed(p.c), p.row_bias, p.col_bias};
  return estimated_cost(k, turned.a, turned.b, turned.c) < estimated_cost(k, p.a, p.b, p.c) ? turned : p;
}

}  // namespace

template <class T>
void multiply(const Kernels<T>& k, const Product<T>& product) {
  if (product.c.rows == 0 || product.c.cols == 0) return;
  const Product<T> p = cheaper_orientation(k, product);
  const int64_t rows = p.c.rows, cols = p.c.cols;
  const int threads = threads_for(product_cycles(k, rows, cols, p.a.cols));
  if (threads == 1) return multiply_part(k, p, {0, rows}, {0, cols});

  // Each part packs its own columns of b, so cutting rows repeats that work, and cutting columns rereads a.
  int64_t row_step = rows, col_step = cols;
  double best = 0;
  for (int64_t col_parts = 1; col_parts <= threads; ++col_parts) {
    const int64_t some_cols =
        round_up(ceil_div(cols, col_parts), rows <= k.thin_rows ? k.lanes : k.panel_width);
    const int64_t some_rows = ceil_div(rows, threads / ceil_div(cols, some_cols));
    const double time =
        static_cast<double>(some_rows + 12) * static_cast<double>(std::min(some_cols, cols) + 8);
    if (col_parts == 1 || time < best) {
      best = time;
      row_step = some_rows;
      col_step = some_cols;
    }
  }
  const int64_t across = ceil_div(cols, col_step);
  run_tasks(ceil_div(rows, row_step) * across, threads, [&](int64_t i) {
    const int64_t row = i / across * row_step, col = i % across * col_step;
    multiply_part(k, p, {row, std::min(row_step, rows - row)}, {col, std::min(col_step, cols - col)});
  });
}

template <class T>
RunningProduct<T>::RunningProduct(const Kernels<T>& k, int64_t rows, int64_t cols)
    : k_(k), rows_(rows), cols_(cols), stride_(round_up(cols, k.lanes)), chains_(kChains * rows * stride_) {}

template <class T>
void RunningProduct<T>::clear() const {
  std::fill_n(chains_.data(), kChains * rows_ * stride_, T(0));
}

template <class T>
void RunningProduct<T>::add(const Matrix& a, const Matrix& b) const {
  multiply<T>(k_, {.a = a,
                   .b = b,
                   .c = dense_matrix(chains_.data(), a.rows, cols_, stride_),
                   .running = {chains_.data(), stride_, rows_ * stride_}});
}

template <class T>
Matrix RunningProduct<T>::finish() const {
  const int64_t plane = rows_ * stride_;
  const T zero = 0;
  T* chains = chains_.data();
  update(k_, Binary::add, chains, chains + 2 * plane, 1, 2 * plane);
  update(k_, Binary::add, chains, chains + plane, 1, plane);
  update(k_, Binary::add, chains, &zero, 0, plane);
  return dense_matrix(chains, rows_, cols_, stride_);
}

template <class T>
PackedMatrix<T>::PackedMatrix(const Kernels<T>& k, const Matrix& b, T* storage)
    : k_(k), data_(storage), depth_(b.rows), cols_(b.cols) {
  k.pack(b, storage, k.panel_width);
}

template <class T>
void PackedMatrix<T>::multiply(const T* a, int64_t a_stride, int64_t rows, T* c, int64_t c_stride,
                               const T* col_bias) const {
  const int64_t width = k_.panel_width, panel = width * depth_;
  const int64_t panels = std::max<int64_t>(kPackedBytes / int64_t{sizeof(T)} / (panel + 1), 1);
  for_each_piece({0, cols_}, panels * width, [&](Range cols) {
    k_.multiply({a,
                 data_ + cols.start * depth_,
                 c + cols.start,
                 rows,
                 cols.size,
                 depth_,
                 a_stride,
                 width,
                 c_stride,
                 width,
                 panel,
                 {},
                 false,
                 true,
                 nullptr,
                 col_bias ? col_bias + cols.start : nullptr});
  });
}

template void multiply(const Kernels<float>&, const Product<float>&);
template void multiply(const Kernels<double>&, const Product<double>&);
template class RunningProduct<float>;
template class RunningProduct<double>;
template class PackedMatrix<float>;
template class PackedMatrix<double>;

}  // namespace sb
