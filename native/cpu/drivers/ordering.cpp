#include "cpu/drivers/ordering.h"

#include <cmath>
#include <limits>
#include <numeric>

#include "cpu/drivers/runs.h"
#include "cpu/drivers/wide.h"
#include "cpu/runtime/scratch.h"

namespace sb {
namespace {

// Calls body(values, n, where the row starts in out) for each row along an axis.
template <class Body>
void for_each_row(const View& x, int axis, const View& out, double cycles, const Body& body) {
  if (out.size() == 0) return;
  Loop<2> rows;
  for (int i = 0; i < x.ndim(); ++i) {
    if (i != axis) rows.add_axis(x.shape[i], {out.strides[i], x.strides[i]});
  }
  const int64_t n = x.shape[axis];
  with_wide_type(x.dtype, [&]<class W>(W) {
    parallel_for(rows.count(), 50 + cycles * static_cast<double>(n), [&](int64_t begin, int64_t end) {
      const Scratch<W> values(n);
      rows.for_each(begin, end, [&](int64_t, const auto& at) {
        read_wide(x, at[1], x.strides[axis], values.data(), n);
        body(values.data(), n, static_cast<int64_t*>(out.at(at[0])));
      });
    });
  });
}

template <class W>
W neutral(Fold op, DType dtype) {
  if (op >= Fold::add) return op == Fold::multiply;
  if constexpr (std::is_floating_point_v<W>) {
    return op == Fold::maximum ? -std::numeric_limits<W>::infinity() : std::numeric_limits<W>::infinity();
  } else {
    W result = 0;
    with_integer_storage(dtype, [&]<class S>(S) {
      result =  // NOLINTNEXTLINE(bugprone-signed-char-misuse): int8 is a number here
          static_cast<W>(op == Fold::maximum ? std::numeric_limits<S>::min() : std::numeric_limits<S>::max());
    });
    return result;
  }
}

// totals[i] = op(totals[i], values[i])
template <class W>
void combine(Fold op, W* totals, const W* values, int64_t n) {
  if constexpr (std::is_floating_point_v<W>) {
    const Binary kernel = op == Fold::maximum ? Binary::maximum : Binary::minimum;
    kernels<W>().binary[static_cast<int>(kernel)](totals, 1, values, 1, totals, n);
  } else {
    for (int64_t i = 0; i < n; ++i) {
      const auto a = static_cast<uint64_t>(totals[i]), b = static_cast<uint64_t>(values[i]);
      totals[i] = op == Fold::maximum   ? std::max(totals[i], values[i])
                  : op == Fold::minimum ? std::min(totals[i], values[i])
                                        : static_cast<W>(op == Fold::add ? a + b : a * b);
    }
  }
}

// Every order gives the same result, so a run holds whichever lie closer in memory: outputs, or one's terms.
template <class W>
void fold_in(Fold op, const View& x, const View& out) {
  Loop<2> outputs;
  Loop<1> terms;
  for (const int64_t i : memory_order(x)) {
    const int axis = static_cast<int>(i);
    out.shape[axis] == x.shape[axis] ? outputs.add_axis(x.shape[axis], {out.strides[axis], x.strides[axis]})
                                     : terms.add_axis(x.shape[axis], {x.strides[axis]});
  }
  const bool across =
      outputs.shape.size() > 0 && outputs.shape[-1] >= kShortAxis &&
      (terms.shape.size() == 0 || std::abs(outputs.strides[1][-1]) < std::abs(terms.strides[0][-1]));
  const double cycles = 30 + static_cast<double>(terms.count());
  const auto line = across ? outputs.pop() : Loop<2>().pop();
  const auto run = across ? Loop<1>().pop() : terms.pop();
  const W start = neutral<W>(op, x.dtype);
  parallel_for(outputs.count(), cycles * static_cast<double>(line.first), [&](int64_t begin, int64_t end) {
    W totals[kRun], values[kRun];
    outputs.for_each(begin, end, [&](int64_t, const auto& at) {
      for (int64_t first = 0; first < line.first; first += kRun) {
        const int64_t count = std::min(kRun, line.first - first);
        int64_t held = across ? count : std::clamp<int64_t>(run.first, 1, kRun);
        std::fill_n(totals, held, start);
        terms.for_each(0, terms.count(), [&](int64_t, const auto& term) {
          for (int64_t i = 0; i < run.first; i += kRun) {
            const int64_t n = across ? count : std::min(kRun, run.first - i);
            const int64_t offset = at[1] + first * line.second[1] + term[0] + i * run.second[0];
            read_wide(x, offset, across ? line.second[1] : run.second[0], values, n);
            combine(op, totals, values, n);
          }
        });
        for (; !across && held > 1; held -= held / 2) combine(op, totals, totals + held - held / 2, held / 2);
        write_wide(totals, out, at[0] + first * line.second[0], line.second[0], count);
      }
    });
  });
}

}  // namespace

void argsort(const View& x, int axis, bool descending, const View& out) {
  for_each_row(x, axis, out, 50, [&](const auto* values, int64_t n, int64_t* to) {
    const Scratch<int64_t> order(n);
    std::iota(order.data(), order.data() + n, int64_t{0});
    std::stable_sort(order.data(), order.data() + n, [=](int64_t i, int64_t j) {
      const auto low = values[descending ? j : i], high = values[descending ? i : j];
      return low < high || (low == low && high != high);
    });
    for (int64_t i = 0; i < n; ++i) to[i * out.strides[axis]] = order[i];
  });
}

void extreme_position(Fold op, const View& x, int axis, const View& out) {
  for_each_row(x, axis, out, 2, [op](const auto* values, int64_t n, int64_t* to) {
    int64_t best = 0;
    for (int64_t i = 1; i < n && values[best] == values[best]; ++i) {
      const bool beaten = op == Fold::maximum ? values[i] <= values[best] : values[i] >= values[best];
      if (!beaten) best = i;
    }
    *to = best;
  });
}

void integer_scan(const View& x, int axis, const View& out) {
  for_each_row(x, axis, out, 2, [&]<class W>(const W* values, int64_t n, int64_t* to) {
    if constexpr (std::is_integral_v<W>) {
      uint64_t total = 0;
      for (int64_t i = 0; i < n; ++i) to[i * out.strides[axis]] = static_cast<int64_t>(total += values[i]);
    }
  });
}

void fold(Fold op, const View& x, const View& out) {
  if (out.size() > 0) with_wide_type(x.dtype, [&]<class W>(W) { fold_in<W>(op, x, out); });
}

}  // namespace sb
