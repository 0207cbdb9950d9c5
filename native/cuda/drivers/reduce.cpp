#include "cuda/drivers/drivers.h"
#include "cuda/drivers/layout.h"

namespace sb::cuda {
namespace {

bool is_innermost(const View& x, int axis) {
  for (int other = 0; other < x.ndim(); ++other) {
    if (x.shape[other] > 1 && std::abs(x.strides[other]) < std::abs(x.strides[axis])) return false;
  }
  return true;
}

// `out` has one element along the axis for each piece of it, or else takes all the terms in order.
void sum_pieces(const View& x, int axis, const View* centres, double divide_by, bool one_by_one,
                const View& out) {
  constexpr int64_t kShortestRow = 64;
  const SumArguments a{elements_of(&out),
                       elements_of(&x),
                       centres ? static_cast<const double*>(centres->data) : nullptr,
                       divide_by,
                       divisor(out.shape[axis]),
                       one_by_one,
                       rows_along<3>(axis, x.shape, memory_order(x), {&out, &x, centres})};
  if (!one_by_one && a.rows.length >= kShortestRow && is_innermost(x, axis)) {
    return launch_teams(kernel(KernelName::sum_rows), a.rows.count * a.pieces.size, a.rows.length, a);
  }
  const int64_t groups = ceil_div(a.rows.count, kBlockThreads / kSumLanes);
  kernel(KernelName::sum_columns).launch(groups * a.pieces.size, kBlockThreads, a);
}

void sum_axis(const View& x, int axis, const View* centres, double divide_by, const View& out) {
  if (x.shape[axis] <= kBlockTerms) return sum_pieces(x, axis, centres, divide_by, false, out);
  Dims shape = out.shape;
  shape[axis] = ceil_div(x.shape[axis], kBlockTerms);
  const View pieces = temporary(DType::float64, shape);
  sum_pieces(x, axis, centres, 1, false, pieces);
  sum_pieces(pieces, axis, nullptr, divide_by, true, out);
}

int64_t power_of_two_from(int64_t n) { return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(n))); }

FoldArguments fold_arguments(Fold op, const View& x, const Loop<2>& outputs, const Loop<1>& terms,
                             const View& out) {
  constexpr int64_t kTermsEach = 4, kWarp = 32;
  const bool terms_are_closer =
      outputs.shape.size() == 0 ||
      (terms.shape.size() > 0 && std::abs(terms.strides[0][-1]) < std::abs(outputs.strides[1][-1]));
  const int64_t most_parts =
      terms_are_closer ? kBlockThreads : kBlockThreads / std::min(kWarp, power_of_two_from(outputs.count()));
  const int64_t parts = std::min(most_parts, power_of_two_from(terms.count() / kTermsEach));
  return {op,
          false,
          terms_are_closer,
          static_cast<int>(parts),
          elements_of(&out),
          elements_of(&x),
          outputs.count(),
          terms.count(),
          terms.count(),
          divisor(1),
          layout_of(outputs),
          layout_of(terms)};
}

void launch_fold(const FoldArguments& a) {
  kernel(KernelName::fold)
      .launch(ceil_div(a.outputs, kBlockThreads / a.parts) * a.pieces.size, kBlockThreads, a);
}

}  // namespace

void sum(const View& x, const View* centres, double divide_by, const View& out) {
  if (out.size() == 0) return;
  View terms = x;
  for (int axis = x.ndim() - 1; axis >= 0; --axis) {
    if (terms.shape[axis] == out.shape[axis]) continue;
    Dims shape = terms.shape;
    shape[axis] = 1;
    if (shape == out.shape) return sum_axis(terms, axis, centres, divide_by, out);
    const View sums = temporary(DType::float64, shape);
    sum_axis(terms, axis, centres, 1, sums);
    terms = sums, centres = nullptr;
  }
  // Each sum has one term, along an axis that the arrays now get.
  const auto with_one_more = [](View view) {
    view.shape.push_back(1), view.strides.push_back(0);
    return view;
  };
  const View centre = centres ? with_one_more(*centres) : View();
  sum_axis(with_one_more(x), x.ndim(), centres ? &centre : nullptr, divide_by, with_one_more(out));
}

void scan(Binary op, const View& x, int axis, const View& out) {
  const ScanArguments a{elements_of(&out), elements_of(&x), op == Binary::multiply,
                        rows_along<2>(axis, x.shape, memory_order(x), {&out, &x})};
  if (out.size() > 0) launch_threads(kernel(KernelName::scan), a.rows.count, a);
}

void fold(Fold op, const View& x, const View& out) {
  constexpr int64_t kMostTermsEach = 256;
  if (out.size() == 0) return;
  const auto arguments_for = [&](const View& results) {
    Loop<2> outputs;
    Loop<1> terms;
    for (const int64_t i : memory_order(x)) {
      const int axis = static_cast<int>(i);
      out.shape[axis] == x.shape[axis]
          ? outputs.add_axis(x.shape[axis], {results.strides[axis], x.strides[axis]})
          : terms.add_axis(x.shape[axis], {x.strides[axis]});
    }
    return fold_arguments(op, x, outputs, terms, results);
  };
  FoldArguments a = arguments_for(out);
  const int64_t piece_terms = kMostTermsEach * a.parts, pieces = ceil_div(a.terms, piece_terms);
  if (pieces <= 1) return launch_fold(a);
  View whole = out;
  whole.shape.push_back(1), whole.strides.push_back(0);
  Dims shape = out.shape;
  shape.push_back(pieces);
  const View partial = temporary(x.dtype, shape);
  a = arguments_for(partial);
  a.piece_terms = piece_terms, a.pieces = divisor(pieces);
  launch_fold(a);
  fold(op, partial, whole);
}

void extreme_position(Fold op, const View& x, int axis, const View& out) {
  if (out.size() == 0) return;
  Loop<1> terms;
  terms.add_axis(x.shape[axis], {x.strides[axis]});
  FoldArguments a =
      fold_arguments(op, x, loop_over<2>(x.shape, memory_order(x), {&out, &x}, axis), terms, out);
  a.gives_place = true;
  launch_fold(a);
}

void argsort(const View& x, int axis, bool descending, const View& out) {
  if (out.size() == 0) return;
  const int64_t length = x.shape[axis];
  const int rounds = std::max<int>(std::bit_width(static_cast<uint64_t>(length - 1)), 1);
  const Rows<2> rows = rows_along<2>(axis, x.shape, in_order(x.ndim()), {&out, &x});
  auto* keys = static_cast<uint64_t*>(temporary(DType::uint64, {out.size()}).data);
  SortArguments a{elements_of(&x), descending, keys, nullptr, nullptr, 0, divisor(length), rows};
  launch_threads(kernel(KernelName::sort_keys), out.size(), a);
  const View buffers = temporary(DType::int64, {std::min(rounds - 1, 2), rows.count, length});
  for (; a.round < rounds; ++a.round, a.from = a.to) {
    if (a.round + 1 == rounds) {
      a.to = static_cast<int64_t*>(out.data), a.rows = rows;
    } else {
      const View buffer = buffers.slice(0, a.round % 2, 1);
      a.to = static_cast<int64_t*>(buffer.data);
      a.rows = rows_along<2>(2, buffer.shape, in_order(3), {&buffer, nullptr});
    }
    launch_threads(kernel(KernelName::merge_runs), out.size(), a);
  }
}

}  // namespace sb::cuda
