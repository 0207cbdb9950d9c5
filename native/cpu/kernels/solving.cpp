// Compiled once for each instruction set.
#include "cpu/kernels/solving.h"

#include "cpu/kernels/elementwise.h"
#include "cpu/kernels/registers.h"
#include "math/elimination.h"
#include "simd/simd.h"

namespace sb::SB_ISA {
namespace {

constexpr int kWidth = kLanes<double>, kUpdateRows = 6, kUpdateVectors = kAccumulators / kUpdateRows;
static_assert(kWidestBundle % kWidth == 0 && kShortGroup % kWidestBundle == 0);

SB_INLINE int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

// A bundle's values, with a matrix in each lane.
class Lanes {
 public:
  explicit Lanes(const Bundle& from) : rows(from.rows), cols(from.cols) {
    for_each_place(from, [&](double* own, int64_t at) SB_LAMBDA {
      SB_UNROLL
      for (int lane = 0; lane < kWidth; ++lane) own[lane] = from.data[lane][at];
    });
  }

  void write(const Bundle& to) {
    for_each_place(to, [&](const double* own, int64_t at) SB_LAMBDA {
      SB_UNROLL
      for (int lane = 0; lane < kWidth; ++lane) to.data[lane][at] = own[lane];
    });
  }

  [[nodiscard]] SB_INLINE F64 operator()(int64_t i, int64_t j) const {
    return load(values_ + (i * kLargestBundled + j) * kWidth);
  }
  SB_INLINE void set(int64_t i, int64_t j, F64 x) { store(values_ + (i * kLargestBundled + j) * kWidth, x); }

  const int64_t rows, cols;

 private:
  template <class Body>
  SB_INLINE void for_each_place(const Bundle& bundle, Body body) {
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < cols; ++j)
        body(values_ + (i * kLargestBundled + j) * kWidth, i * bundle.row_stride + j * bundle.col_stride);
    }
  }

  alignas(64) double values_[kLargestBundled * kLargestBundled * kWidth];
};

// x[i, j] less the first `count` terms of row i of `left` times column j of x.
SB_INLINE F64 reduced(const Lanes& left, const Lanes& x, int64_t i, int64_t j, int64_t count) {
  return less_products(
      x(i, j), count, [&](int64_t k) SB_LAMBDA { return left(i, k); },
      [&](int64_t k) SB_LAMBDA { return x(k, j); });
}

void lu_bundle(const Bundle& from, const Bundle& lu, int64_t* const* pivots) {
  Lanes a(from);
  for (int64_t s = 0; s < least(a.rows, a.cols); ++s) {
    F64 best = splat(-1.0), place{};
    for (int64_t i = s; i < a.rows; ++i) {
      const F64 x = reduced(a, a, i, s, s);
      a.set(i, s, x);
      const auto better = is_better_pivot(abs(x), best);
      best = select(better, abs(x), best);
      place = select(better, splat(static_cast<double>(i)), place);
    }
    double places[kWidth];
    store(places, place);
    for (int lane = 0; lane < kWidth; ++lane) pivots[lane][s] = static_cast<int64_t>(places[lane]);
    for (int64_t i = s + 1; i < a.rows; ++i) {
      const auto swaps = place == static_cast<double>(i);
      if (!any(swaps)) continue;
      for (int64_t j = 0; j < a.cols; ++j) {
        const F64 upper = a(s, j), lower = a(i, j);
        a.set(s, j, select(swaps, lower, upper));
        a.set(i, j, select(swaps, upper, lower));
      }
    }
    const F64 divisor = lu_divisor(a(s, s));
    for (int64_t i = s + 1; i < a.rows; ++i) a.set(i, s, a(i, s) / divisor);
    for (int64_t j = s + 1; j < a.cols; ++j) a.set(s, j, reduced(a, a, s, j, s));
  }
  a.write(lu);
}

void cholesky_bundle(const Bundle& from, const Bundle& lower) {
  Lanes a(from);
  for (int64_t s = 0; s < a.rows; ++s) {
    const auto remainder = [&](int64_t i) SB_LAMBDA {
      return less_products(
          a(i, s), s, [&](int64_t k) SB_LAMBDA { return a(i, k); },
          [&](int64_t k) SB_LAMBDA { return a(s, k); });
    };
    const F64 divisor = cholesky_divisor(remainder(s));
    a.set(s, s, divisor);
    for (int64_t i = s + 1; i < a.rows; ++i) {
      a.set(i, s, remainder(i) / divisor);
      a.set(s, i, F64{});
    }
  }
  a.write(lower);
}

void solve_bundle(const Bundle& lower, bool unit, const Bundle& b, const Bundle& out) {
  const Lanes a(lower);
  Lanes x(b);
  for (int64_t i = 0; i < x.rows; ++i) {
    for (int64_t j = 0; j < x.cols; ++j) {
      const F64 rest = reduced(a, x, i, j, i);
      x.set(i, j, unit ? rest : rest / a(i, i));
    }
  }
  x.write(out);
}

// `last` is how many lanes of the last vector belong to c.
template <int kVectors>
void subtract_tiles(const Matrix a, const double* b, int64_t b_stride, const RowBlock c, int last) {
  for (int64_t first = 0; first < c.rows; first += kUpdateRows) {
    const int64_t rows = least(kUpdateRows, c.rows - first);
    const double* left[kUpdateRows];
    double* const corner = c.data + first * c.stride;
    F64 sums[kUpdateRows][kVectors];
    for_each_register<kUpdateRows, kVectors>([&](int i, int v) SB_LAMBDA {
      left[i] = static_cast<const double*>(a.data) + (first + least(i, rows - 1)) * a.row_stride;
      prefetch(corner, i * c.stride + int64_t{v} * kWidth);
      sums[i][v] = F64{};
    });
    for (int64_t k = 0; k < a.cols; ++k) {
      F64 right[kVectors];
      SB_UNROLL
      for (int v = 0; v < kVectors; ++v) right[v] = load(b + k * b_stride + int64_t{v} * kWidth);
      for_each_register<kUpdateRows, kVectors>([&](int i, int v) SB_LAMBDA {
        sums[i][v] = fma_in_order(splat(left[i][k * a.col_stride]), right[v], sums[i][v]);
      });
    }
    for_each_register<kUpdateRows, kVectors>([&](int i, int v) SB_LAMBDA {
      if (i >= rows) return;
      double* to = corner + i * c.stride + int64_t{v} * kWidth;
      if (v + 1 < kVectors || last == kWidth) return store(to, load(to) - sums[i][v]);
      store_first(to, load_first(to, last) - sums[i][v], last);
    });
  }
}

void subtract_product(const Matrix& a, const RowBlock& b, const RowBlock& c) {
  constexpr int64_t kTileCols = int64_t{kUpdateVectors} * kWidth;
  for (int64_t j = 0; j < c.cols; j += kTileCols) {
    const int64_t cols = least(kTileCols, c.cols - j), whole = (cols - 1) / kWidth;
    with_constant<kUpdateVectors>(whole + 1, [&](auto vectors) SB_LAMBDA {
      subtract_tiles<decltype(vectors)::value>(a, b.data + j, b.stride, {c.data + j, c.rows, cols, c.stride},
                                               static_cast<int>(cols - whole * kWidth));
    });
  }
}

void substitute(const Matrix& lower, bool unit, const RowBlock& padded) {
  const Matrix a = lower;
  const RowBlock x = padded;
  const auto at = [&](int64_t i, int64_t k) SB_LAMBDA {
    return static_cast<double*>(a.data) + i * a.row_stride + k * a.col_stride;
  };
  for (int64_t first = 0; first < x.rows; first += kShortGroup) {
    const int64_t end = least(first + kShortGroup, x.rows);
    double* const group = x.data + first * x.stride;
    for (int64_t i = first; i < end; ++i) {
      for (int64_t j = 0; j < x.cols; j += kWidth) {
        const F64 rest = less_products(
            load(x.data + i * x.stride + j), i - first,
            [&](int64_t k) SB_LAMBDA { return splat(*at(i, first + k)); },
            [&](int64_t k) SB_LAMBDA { return load(group + k * x.stride + j); });
        store(x.data + i * x.stride + j, unit ? rest : rest / splat(*at(i, i)));
      }
    }
    if (end == x.rows) break;
    subtract_product({at(end, first), a.dtype, x.rows - end, kShortGroup, a.row_stride, a.col_stride},
                     {group, kShortGroup, x.cols, x.stride},
                     {x.data + end * x.stride, x.rows - end, x.cols, x.stride});
  }
}

// Brings the pivot of column s to the diagonal, and gives the row that it came from.
int64_t swap_in_pivot(const RowBlock& panel, int64_t s) {
  const double* column = panel.data + s * panel.stride;
  int64_t place = s;
  double best = -1;
  for (int64_t i = s; i < panel.cols; ++i) {
    const double size = __builtin_fabs(column[i]);
    if (size <= best || !is_better_pivot(size, best)) continue;  // the first test is only quicker
    best = size;
    place = i;
  }
  for (int64_t j = 0; j < panel.rows && place != s; ++j) {
    double* values = panel.data + j * panel.stride;
    const double upper = values[s];
    values[s] = values[place];
    values[place] = upper;
  }
  return place;
}

// The two differ in their pivots, and in where U is: Cholesky's is L turned over.
template <bool kLu>
void factor_panel(const RowBlock panel, int64_t* pivots) {
  const int64_t width = panel.rows, height = panel.cols, stride = panel.stride;
  const auto column = [&](int64_t j) SB_LAMBDA { return panel.data + j * stride; };
  const auto upper = [&](int64_t k, int64_t j) SB_LAMBDA { return kLu ? column(j) + k : column(k) + j; };
  for (int64_t first = 0; first < width; first += kShortGroup) {
    const int64_t end = least(first + kShortGroup, width);
    for (int64_t s = first; s < end; ++s) {
      if constexpr (kLu) pivots[s] = swap_in_pivot(panel, s);
      const F64 divisor = kLu ? lu_divisor(splat(column(s)[s])) : cholesky_divisor(splat(column(s)[s]));
      if constexpr (!kLu) store_first(column(s) + s, divisor, 1);
      double* const lower = column(s) + s + 1;
      for_each_vector<double>(height - s - 1, [&](int64_t i, auto at) SB_LAMBDA {
        at.put(lower + i, at.get(lower + i) / divisor);
      });
      for (int64_t j = s + 1; j < end; ++j) {
        const F64 factor = splat(-*upper(s, j));
        double* const rest = column(j) + s + 1;
        for_each_vector<double>(height - s - 1, [&](int64_t i, auto at) SB_LAMBDA {
          at.put(rest + i, fma(at.get(lower + i), factor, at.get(rest + i)));
        });
      }
    }
    if (end == width) break;
    for (int64_t k = first; kLu && k < end; ++k) {
      for (int64_t i = k + 1; i < end; ++i) {
        const double negated = -column(k)[i];
        for (int64_t j = end; j < width; ++j)
          column(j)[i] = __builtin_fma(negated, column(j)[k], column(j)[i]);
      }
    }
    subtract_product(
        {upper(first, end), DType::float64, width - end, kShortGroup, kLu ? stride : 1, kLu ? 1 : stride},
        {column(first) + end, kShortGroup, height - end, stride},
        {column(end) + end, width - end, height - end, stride});
  }
}

void lu_panel(const RowBlock& padded, int64_t* pivots) { factor_panel<true>(padded, pivots); }
void cholesky_panel(const RowBlock& padded) { factor_panel<false>(padded, nullptr); }

}  // namespace

extern constexpr SolvingKernels kSolvingKernels{kWidth,          kLongGroup,   lu_bundle,
                                                cholesky_bundle, solve_bundle, lu_panel,
                                                cholesky_panel,  substitute,   subtract_product};

}  // namespace sb::SB_ISA
