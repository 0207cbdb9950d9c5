// LU and Cholesky, with a block for each matrix, and solves, with a thread for each right-hand side.
#pragma once

#include "cuda/kernels/storage.h"
#include "math/elimination.h"

namespace sb::cuda {

// One dense matrix of a stack, which a block factors in place.
class Factors {
 public:
  SB_INLINE Factors(const FactorArguments& a, int64_t block)
      : values_(a.values + block * a.rows * a.cols), cols_(a.cols) {}

  SB_INLINE double& operator()(int64_t i, int64_t j) const { return global(values_ + i * cols_ + j); }

 private:
  double* values_;
  int64_t cols_;
};

// Calls body(i) for this thread's share of [first, end).
template <class Body>
SB_INLINE void share_out(int64_t first, int64_t end, Body body) {
  for (int64_t i = first + thread_index(); i < end; i += block_threads()) body(i);
}

struct LuFactor {
  using Arguments = FactorArguments;
  static constexpr int kThreads = kBlockThreads;

  static SB_INLINE void run(const Arguments& a, int64_t block) {
    const Factors m(a, block);
    const int64_t steps = lesser(a.rows, a.cols);
    int64_t info = 0;
    for (int64_t s = 0; s < steps; ++s) {
      const auto reduce = [&](int64_t i, int64_t j) {
        m(i, j) = scalar::less_products(
            m(i, j), s, [&](int64_t k) { return m(i, k); }, [&](int64_t k) { return m(k, j); });
      };
      share_out(s, a.rows, [&](int64_t i) { reduce(i, s); });
      barrier();
      int64_t& place = global(a.pivots + block * steps + s);
      double best = -1;
      for (int64_t i = s; i < a.rows && thread_index() == 0; ++i) {
        if (!scalar::is_better_pivot(scalar::abs(m(i, s)), best)) continue;
        best = scalar::abs(m(i, s));
        place = i;
      }
      barrier();
      share_out(0, a.cols, [&](int64_t j) {
        const double upper = m(s, j);
        m(s, j) = m(place, j);
        m(place, j) = upper;
      });
      barrier();
      if (info == 0 && m(s, s) == 0) info = s + 1;
      share_out(s + 1, a.rows, [&](int64_t i) { m(i, s) /= scalar::lu_divisor(m(s, s)); });
      share_out(s + 1, a.cols, [&](int64_t j) { reduce(s, j); });
      barrier();
    }
    if (thread_index() == 0) global(a.info + block) = info;
  }
};

struct Cholesky {
  using Arguments = FactorArguments;
  static constexpr int kThreads = kBlockThreads;

  static SB_INLINE void run(const Arguments& a, int64_t block) {
    const Factors m(a, block);
    int64_t info = 0;
    for (int64_t s = 0; s < a.rows; ++s) {
      share_out(s, a.rows, [&](int64_t i) {
        const double rest = scalar::less_products(
            m(i, s), s, [&](int64_t k) { return m(i, k); }, [&](int64_t k) { return m(s, k); });
        m(i, s) = i == s ? scalar::cholesky_divisor(rest) : rest;
      });
      barrier();
      if (info == 0 && !(m(s, s) > 0)) info = s + 1;
      share_out(s + 1, a.rows, [&](int64_t i) {
        m(i, s) /= m(s, s);
        m(s, i) = 0;
      });
      barrier();
    }
    if (thread_index() == 0) global(a.info + block) = info;
  }
};

struct SolveTriangular {
  using Arguments = TriangularArguments;
  static constexpr int kThreads = kBlockThreads;

  static SB_INLINE void run(const Arguments& a, int64_t block) {
    if (thread_in(block) >= a.columns.count) return;
    int64_t at[3];
    locate(a.columns.layout, thread_in(block), at);
    const int64_t n = a.columns.length;
    const auto place = [&](int64_t i) { return a.upper ? n - 1 - i : i; };
    const auto x = [&](int64_t i) -> double& {
      return item<double>(a.out, at[0] + place(i) * a.columns.steps[0]);
    };
    for (int64_t i = 0; i < n; ++i) {
      const int64_t row = at[2] + place(i) * a.columns.steps[2];
      const auto factor = [&](int64_t k) { return item<double>(a.a, row + place(k) * a.term_step); };
      const double rest =
          scalar::less_products(item<double>(a.b, at[1] + place(i) * a.columns.steps[1]), i, factor, x);
      x(i) = a.unit ? rest : rest / factor(i);
    }
  }
};

struct RowOrder {
  using Arguments = RowOrderArguments;
  static constexpr int kThreads = kBlockThreads;

  static SB_INLINE void run(const Arguments& a, int64_t block) {
    if (thread_in(block) >= a.lists.count) return;
    int64_t at[1];
    locate(a.lists.layout, thread_in(block), at);
    int64_t* order = a.out + thread_in(block) * a.rows;
    for (int64_t i = 0; i < a.rows; ++i) global(order + i) = i;
    for (int64_t turn = 0; turn < a.lists.length; ++turn) {
      const int64_t s = a.backwards ? a.lists.length - 1 - turn : turn;
      const int64_t pivot = item<int64_t>(a.pivots, at[0] + s * a.lists.steps[0]);
      SB_REQUIRE(pivot >= 0 && pivot < a.rows, "a pivot is out of range");
      const int64_t held = global(order + s);
      global(order + s) = global(order + pivot);
      global(order + pivot) = held;
    }
  }
};

}  // namespace sb::cuda
