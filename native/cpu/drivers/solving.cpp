#include "cpu/drivers/solving.h"

#include <numeric>

#include "base/errors.h"
#include "cpu/kernels/solving.h"
#include "cpu/runtime/isa.h"
#include "cpu/runtime/scratch.h"
#include "cpu/runtime/threads.h"

namespace sb {
namespace {

constexpr int64_t kStripCols = 32;  // a long group of such rows stays in the first cache

// The axes in front of the last `inner`.
template <int N>
Loop<N> stack_of(const std::array<const View*, N>& views, int inner = 2) {
  Loop<N> loop;
  for (int axis = 0; axis < views[0]->ndim() - inner; ++axis) {
    typename Loop<N>::Offsets steps;
    for (int i = 0; i < N; ++i) steps[i] = views[i]->strides[axis];
    loop.add_axis(views[0]->shape[axis], steps);
  }
  return loop;
}

double* at(const Matrix& m, int64_t row, int64_t col) { return static_cast<double*>(element(m, row, col)); }

// Of a matrix whose rows are contiguous.
RowBlock block_of(const Matrix& m) { return {at(m, 0, 0), m.rows, m.cols, m.row_stride}; }

// The rest of a matrix, from a corner on.
Matrix beyond(const Matrix& m, int64_t row, int64_t col) {
  return part(m, row, m.rows - row, col, m.cols - col);
}

double product_cycles(int64_t rows, int64_t depth, int64_t cols) {
  return static_cast<double>(rows) * (static_cast<double>(depth) / 12 + 2) * static_cast<double>(cols);
}

bool is_small(const View& x) { return std::max(x.shape[-2], x.shape[-1]) <= kLargestBundled; }

// Calls body(bundles, indices), with each lane's place in the stack. The last matrix fills spare lanes.
template <int N, class Body>
void for_each_bundle(const std::array<const View*, N>& views, int64_t lanes, const Body& body) {
  const Loop<N> loop = stack_of<N>(views);
  const int64_t count = loop.count(), rows = views[0]->shape[-2], cols = views[N - 1]->shape[-1];
  const auto cycles = static_cast<double>(rows * (rows + cols) * (lanes + cols));
  parallel_for(ceil_div(count, lanes), cycles, [&](int64_t begin, int64_t end) {
    std::array<Bundle, N> bundles;
    for (int i = 0; i < N; ++i) {
      const Matrix m = views[i]->matrix();
      bundles[i] = {{}, m.rows, m.cols, m.row_stride, m.col_stride};
    }
    int64_t indices[kWidestBundle], filled = 0;
    loop.for_each(begin * lanes, std::min(end * lanes, count), [&](int64_t index, const auto& offsets) {
      do {
        for (int i = 0; i < N; ++i)
          bundles[i].data[filled] = static_cast<double*>(views[i]->data) + offsets[i];
        indices[filled++] = index;
      } while (index + 1 == count && filled < lanes);
      if (filled < lanes) return;
      body(bundles, indices);
      filled = 0;
    });
  });
}

// Calls body(index, matrix of a, matrix of out). Threads share a stack, or each matrix of a short one.
template <class Body>
void for_each_matrix(const View& a, const View& out, const Body& body) {
  const Loop<2> loop = stack_of<2>({&a, &out});
  const int64_t rows = a.shape[-2], cols = a.shape[-1];
  const double cycles = product_cycles(rows, std::min(rows, cols), cols);
  const auto some = [&](int64_t begin, int64_t end) {
    loop.for_each(begin, end, [&](int64_t index, const auto& offsets) {
      body(index, a.matrix(offsets[0]), out.matrix(offsets[1]));
    });
  };
  if (loop.count() < threads_for(cycles)) return some(0, loop.count());
  parallel_for(loop.count(), cycles, some);
}

// Calls body(first, count) for each strip of `size` places. Threads take them in turn, as their costs differ.
template <class Body>
void for_each_strip(int64_t size, double cycles, const Body& body) {
  run_tasks(ceil_div(size, kStripCols), threads_for(cycles),
            [&](int64_t i) { body(i * kStripCols, std::min(kStripCols, size - i * kStripCols)); });
}

// Working memory for a matrix, with rows that are padded as the kernels want them.
class Padded {
 public:
  // An odd number of cache lines from row to row spreads a column over the whole cache.
  explicit Padded(const Matrix& from)
      : stride_((ceil_div(from.cols, kWidestBundle) | (from.cols > kStripCols ? 1 : 0)) * kWidestBundle),
        memory_(from.rows * stride_),
        matrix(dense_matrix(memory_.data(), from.rows, from.cols, stride_)) {
    if (from.cols % kWidestBundle != 0) {  // stale values could be subnormal, and so slow
      const int64_t last = from.cols / kWidestBundle * kWidestBundle;
      for (int64_t i = 0; i < from.rows; ++i) std::fill_n(at(matrix, i, last), kWidestBundle, 0.0);
    }
    kernels<double>().read_matrix(from, memory_.data(), stride_);
  }

 private:
  int64_t stride_;
  Scratch<double> memory_;

 public:
  const Matrix matrix;
};

void copy_matrix(const Matrix& from, const Matrix& to) {
  if (to.col_stride == 1) return kernels<double>().read_matrix(from, at(to, 0, 0), to.row_stride);
  for (int64_t i = 0; i < to.rows; ++i) {
    for (int64_t j = 0; j < to.cols; ++j) *at(to, i, j) = *at(from, i, j);
  }
}

void swap_rows(const Matrix& m, const int64_t* pivots, int64_t count) {
  for (int64_t s = 0; s < count; ++s) {
    if (pivots[s] != s) std::swap_ranges(at(m, s, 0), at(m, s, m.cols), at(m, pivots[s], 0));
  }
}

void lu_by_panels(const SolvingKernels& k, const Matrix& a, const Matrix& lu, int64_t* pivots) {
  for_each_strip(a.rows, product_cycles(a.rows, 0, a.cols) / 4, [&](int64_t first, int64_t rows) {
    copy_matrix(part(a, first, rows, 0, a.cols), part(lu, first, rows, 0, a.cols));
  });
  const int64_t steps = std::min(a.rows, a.cols);
  for (int64_t first = 0; first < steps; first += k.long_group) {
    const int64_t width = std::min(k.long_group, steps - first), end = first + width, height = a.rows - first;
    const Padded panel(transposed(part(lu, first, height, first, width)));
    k.lu_panel(block_of(panel.matrix), pivots + first);
    const Matrix lower = transposed(panel.matrix);
    const auto update = [&](const Matrix& strip) {
      swap_rows(strip, pivots + first, width);
      const Matrix top = part(strip, 0, width, 0, strip.cols);
      const Padded upper(top);
      k.substitute(lower, true, block_of(upper.matrix));
      copy_matrix(upper.matrix, top);
      if (height > width) {
        k.subtract_product(beyond(lower, width, 0), block_of(upper.matrix),
                           block_of(beyond(strip, width, 0)));
      }
    };
    // The first task finishes the columns up to the panel's end, and each other one a strip after them.
    const int threads = threads_for(product_cycles(height, width, a.cols - end));
    run_tasks(1 + ceil_div(a.cols - end, kStripCols), threads, [&](int64_t task) {
      const int64_t col = end + (task - 1) * kStripCols;
      if (task > 0) return update(part(lu, first, height, col, std::min(kStripCols, a.cols - col)));
      swap_rows(part(lu, first, height, 0, first), pivots + first, width);
      copy_matrix(lower, part(lu, first, height, first, width));
    });
    for (int64_t s = first; s < end; ++s) pivots[s] += first;
  }
}

void cholesky_by_panels(const SolvingKernels& k, const Matrix& a, const Matrix& out) {
  const int64_t n = a.rows;
  const auto clear_above_diagonal = [&](int64_t first, int64_t end, int64_t last_col) {
    for (int64_t i = first; i < end; ++i) std::fill(at(out, i, i + 1), at(out, i, last_col), 0.0);
  };
  for_each_strip(n, product_cycles(n, 0, n) / 4, [&](int64_t first, int64_t rows) {
    copy_matrix(part(a, first, rows, 0, first + rows), part(out, first, rows, 0, first + rows));
    clear_above_diagonal(first, first + rows, n);
  });
  for (int64_t first = 0; first < n; first += k.long_group) {
    const int64_t width = std::min(k.long_group, n - first), end = first + width, rest = n - end;
    const Matrix columns = part(out, first, n - first, first, width);
    const Padded panel(transposed(columns));
    k.cholesky_panel(block_of(panel.matrix));
    // As in LU. Blocks that the diagonal crosses are worked out whole, and cleared with their panel.
    const int threads = threads_for(product_cycles(rest, width, rest) / 2);
    run_tasks(1 + ceil_div(rest, kStripCols), threads, [&](int64_t task) {
      if (task == 0) {
        copy_matrix(transposed(panel.matrix), columns);
        return clear_above_diagonal(first, end, end);
      }
      const int64_t col = end + (task - 1) * kStripCols;
      const Matrix factors = beyond(panel.matrix, 0, col - first);
      k.subtract_product(transposed(factors), block_of(factors),
                         block_of(part(out, col, n - col, col, std::min(kStripCols, n - col))));
    });
  }
}

void solve_strip(const SolvingKernels& k, const Matrix& lower, bool unit, const Matrix& b,
                 const Matrix& out) {
  const Padded x(b);
  for (int64_t first = 0; first < b.rows; first += k.long_group) {
    const int64_t count = std::min(k.long_group, b.rows - first), end = first + count;
    const RowBlock known = block_of(part(x.matrix, first, count, 0, b.cols));
    k.substitute(beyond(lower, first, first), unit, known);
    if (end < b.rows) {
      k.subtract_product(part(lower, end, b.rows - end, first, count), known,
                         block_of(beyond(x.matrix, end, 0)));
    }
  }
  copy_matrix(x.matrix, out);
}

// Sets `info` for one dense matrix of a stack.
template <class Test>
void find_failure(const View& factors, int64_t index, const View& info, const Test& fails) {
  const int64_t rows = factors.shape[-2], cols = factors.shape[-1];
  const double* values = static_cast<const double*>(factors.data) + index * rows * cols;
  int64_t found = 0;
  for (int64_t s = std::min(rows, cols); s > 0; --s) found = fails(values[(s - 1) * (cols + 1)]) ? s : found;
  static_cast<int64_t*>(info.data)[index] = found;
}

void clear(const View& info) { std::fill_n(static_cast<int64_t*>(info.data), info.size(), 0); }

View reversed(View x, int axis) {
  x.data = x.at((x.shape[axis] - 1) * x.strides[axis]);
  x.strides[axis] = -x.strides[axis];
  return x;
}

}  // namespace

void lu_factor(const View& a, const View& lu, const View& pivots, const View& info) {
  if (a.size() == 0) return clear(info);
  const SolvingKernels& k = solving_kernels();
  const auto pivots_of = [&](int64_t i) { return static_cast<int64_t*>(pivots.data) + i * pivots.shape[-1]; };
  const auto finish = [&](int64_t i) { find_failure(lu, i, info, [](double x) { return x == 0; }); };
  if (is_small(a)) {
    return for_each_bundle<2>({&a, &lu}, k.lanes, [&](const auto& bundles, const int64_t* indices) {
      int64_t* places[kWidestBundle];
      std::transform(indices, indices + k.lanes, places, pivots_of);
      k.lu_bundle(bundles[0], bundles[1], places);
      std::for_each(indices, indices + k.lanes, finish);
    });
  }
  for_each_matrix(a, lu, [&](int64_t index, const Matrix& from, const Matrix& to) {
    lu_by_panels(k, from, to, pivots_of(index));
    finish(index);
  });
}

void cholesky(const View& a, const View& lower, const View& info) {
  if (a.size() == 0) return clear(info);
  const SolvingKernels& k = solving_kernels();
  const auto finish = [&](int64_t i) { find_failure(lower, i, info, [](double x) { return !(x > 0); }); };
  if (is_small(a)) {
    return for_each_bundle<2>({&a, &lower}, k.lanes, [&](const auto& bundles, const int64_t* indices) {
      k.cholesky_bundle(bundles[0], bundles[1]);
      std::for_each(indices, indices + k.lanes, finish);
    });
  }
  for_each_matrix(a, lower, [&](int64_t index, const Matrix& from, const Matrix& to) {
    cholesky_by_panels(k, from, to);
    finish(index);
  });
}

void solve_triangular(const View& a, const View& b, bool upper, bool unit, const View& out) {
  if (out.size() == 0) return;
  if (upper)
    return solve_triangular(reversed(reversed(a, -1), -2), reversed(b, -2), false, unit, reversed(out, -2));
  const SolvingKernels& k = solving_kernels();
  if (is_small(out)) {
    return for_each_bundle<3>({&a, &b, &out}, k.lanes, [&](const auto& bundles, const int64_t*) {
      k.solve_bundle(bundles[0], unit, bundles[1], bundles[2]);
    });
  }
  const Loop<3> loop = stack_of<3>({&a, &b, &out});
  const int64_t rows = out.shape[-2], cols = out.shape[-1], strips = ceil_div(cols, kStripCols);
  const double cycles = product_cycles(rows, rows / 2, std::clamp(cols, kWidestBundle, kStripCols));
  parallel_for(loop.count() * strips, cycles, [&](int64_t begin, int64_t end) {
    loop.for_each(begin / strips, ceil_div(end, strips), [&](int64_t index, const auto& offsets) {
      for (int64_t i = std::max<int64_t>(begin - index * strips, 0);
           i < std::min(strips, end - index * strips); ++i) {
        const auto strip = [&](const Matrix& m) {
          return part(m, 0, rows, i * kStripCols, std::min(kStripCols, cols - i * kStripCols));
        };
        solve_strip(k, a.matrix(offsets[0]), unit, strip(b.matrix(offsets[1])),
                    strip(out.matrix(offsets[2])));
      }
    });
  });
}

void row_order(const View& pivots, bool backwards, const View& out) {
  if (out.size() == 0) return;
  const Loop<1> loop = stack_of<1>({&pivots}, 1);
  const int64_t rows = out.shape[-1], steps = pivots.shape[-1], stride = pivots.strides[-1];
  parallel_for(loop.count(), 4 * static_cast<double>(rows), [&](int64_t begin, int64_t end) {
    loop.for_each(begin, end, [&](int64_t index, const auto& offsets) {
      int64_t* order = static_cast<int64_t*>(out.data) + index * rows;
      std::iota(order, order + rows, int64_t{0});
      for (int64_t turn = 0; turn < steps; ++turn) {
        const int64_t s = backwards ? steps - 1 - turn : turn;
        const int64_t pivot = static_cast<const int64_t*>(pivots.data)[offsets[0] + s * stride];
        if (pivot < 0 || pivot >= rows) fail_index("pivot ", pivot, " is not in [0, ", rows, ")");
        std::swap(order[s], order[pivot]);
      }
    });
  });
}

}  // namespace sb
