#include "cpu/drivers/reduce.h"

#include <algorithm>

#include "cpu/drivers/elementwise.h"
#include "cpu/drivers/rows.h"
#include "cpu/drivers/runs.h"
#include "cpu/runtime/isa.h"
#include "cpu/runtime/scratch.h"
#include "cpu/runtime/threads.h"

namespace sb {
namespace {

constexpr int64_t kColumns = 1024;                 // sums that advance together
constexpr int64_t kStreams = 8;                    // terms that one lane takes at a time
constexpr int64_t kLargestIntermediate = 1 << 19;  // partial sums held between two axes
constexpr int64_t kShortRow = 128;
constexpr double kTermCycles = 0.25;

// One axis of x, to be summed at every position of a loop over {out, x, centres}.
struct AxisSum {
  const View &x, &centres, &out;
  Term term;
  int64_t length, step;
  Loop<3> positions;

  [[nodiscard]] double* result(int64_t offset) const { return static_cast<double*>(out.at(offset)); }
  [[nodiscard]] const double* centre(int64_t offset) const {
    return static_cast<double*>(centres.at(offset));
  }
};

// At most kBlockTerms terms a sum, one sum at a time.
template <class T>
void sum_rows(const Kernels<T>& k, const AxisSum& s) {
  parallel_for(s.positions.count(), 40 + kTermCycles * static_cast<double>(s.length),
               [&](int64_t begin, int64_t end) {
                 const Scratch<T> buffer(s.length);
                 s.positions.for_each(begin, end, [&](int64_t, const auto& at) {
                   const T* terms = read_row(k, s.x.at(at[1]), s.x.dtype, s.step, s.length, buffer.data());
                   *s.result(at[0]) = k.sum(terms, s.length, s.term, *s.centre(at[2]));
                 });
               });
}

// Sums of short, dense rows, many in one call.
template <class T>
void sum_short_rows(const Kernels<T>& k, AxisSum s) {
  const double cycles = 5 + kTermCycles * static_cast<double>(s.length);
  for_each_piece(s.positions, -1, kRun, cycles, [&](int64_t rows, const auto& at, const auto& steps) {
    double sums[kRun];
    k.sum_rows(static_cast<const T*>(s.x.at(at[1])), steps[1], rows, s.length, s.term, s.centre(at[2]),
               steps[2], sums);
    for (int64_t i = 0; i < rows; ++i) *s.result(at[0] + i * steps[0]) = sums[i];
  });
}

// At most kBlockTerms terms a sum, with neighbouring sums in one vector.
template <class T>
void sum_columns(const Kernels<T>& k, AxisSum s) {
  const auto inner = s.positions.pop();
  const auto& steps = inner.second;
  const double all_cycles =
      kTermCycles * static_cast<double>(inner.first) * static_cast<double>(s.length + 8);
  const int64_t fewest_groups = s.positions.count() > 1 ? 1 : threads_for(all_cycles);
  const int64_t width =
      round_up(ceil_div(inner.first, round_up(ceil_div(inner.first, kColumns), fewest_groups)), kSumLanes);
  const int64_t groups = ceil_div(inner.first, width);
  const int64_t used = std::min<int64_t>(s.length, kSumLanes);  // the other lanes would only add +0
  const bool in_place = is_dense<T>(s.x.dtype, steps[1], inner.first);

  const auto sum_group = [&](const auto& at, int64_t start, double* lanes, double* centres, T* buffer) {
    const int64_t n = std::min(width, inner.first - start), offset = at[1] + start * steps[1];
    std::fill_n(lanes, used * width, 0.0);
    for (int64_t j = 0; j < width; ++j) centres[j] = j < n ? *s.centre(at[2] + (start + j) * steps[2]) : 0;
    for (int64_t band = 0; band < s.length; band += kStreams * kSumLanes) {
      for (int64_t i = band; i < std::min(band + kSumLanes, s.length); ++i) {
        const int64_t rows = std::min(kStreams, ceil_div(s.length - i, kSumLanes)),
                      apart = kSumLanes * s.step;
        for (int64_t row = 0; row < rows && !in_place; ++row) {
          k.read(s.x.at(offset + i * s.step + row * apart), s.x.dtype, steps[1], buffer + row * width, n);
        }
        const T* terms = in_place ? static_cast<const T*>(s.x.at(offset + i * s.step)) : buffer;
        k.add_terms(terms, in_place ? apart : width, rows, n, s.term, centres, lanes + (i - band) * width);
      }
    }
    for (int64_t half = kSumLanes / 2; half > 0; half /= 2) {
      update(kernels<double>(), Binary::add, lanes, lanes + std::min(half, used) * width, 1,
             std::min(half, used - half) * width);
    }
    for (int64_t j = 0; j < n; ++j) *s.result(at[0] + (start + j) * steps[0]) = lanes[j];
  };
  parallel_for(s.positions.count() * groups, all_cycles / static_cast<double>(groups),
               [&](int64_t begin, int64_t end) {
                 const Scratch<double> lanes(used * width), centres(width);
                 const Scratch<T> buffer(in_place ? 0 : kStreams * width);
                 for (int64_t i = begin; i < end; ++i) {
                   s.positions.for_each(i / groups, i / groups + 1, [&](int64_t, const auto& at) {
                     sum_group(at, i % groups * width, lanes.data(), centres.data(), buffer.data());
                   });
                 }
               });
}

void sum_short_axis(const View& x, int axis, Term term, const View& centres, const View& out) {
  AxisSum s{x, centres, out, term, x.shape[axis], x.strides[axis], {}};
  for (const int64_t other : memory_order(x)) {
    const int i = static_cast<int>(other);
    if (i != axis) s.positions.add_axis(x.shape[i], {out.strides[i], x.strides[i], centres.strides[i]});
  }
  const bool many = s.positions.shape.size() > 0 && s.positions.shape[-1] >= 4;
  const bool by_columns =
      many && (std::abs(s.positions.strides[1][-1]) < std::abs(s.step) || s.length < kSumLanes);
  const bool narrow = is_float(x.dtype) && x.dtype != DType::float64;  // integers need float64 to stay exact
  with_compute_type(narrow ? DType::float32 : DType::float64, [&]<class T>(T) {
    if (many && s.length <= kShortRow && s.length >= kShortAxis && is_dense<T>(x.dtype, s.step, s.length)) {
      return sum_short_rows(kernels<T>(), s);
    }
    by_columns ? sum_columns(kernels<T>(), s) : sum_rows(kernels<T>(), s);
  });
}

// The first summed axis is longer than a block: the sums of its blocks add in order.
void sum_blocks(const View& x, int axis, Term term, const View& centres, const View& out) {
  const int64_t blocks = ceil_div(x.shape[axis], kBlockTerms), size = out.size();
  const int64_t batch = std::clamp<int64_t>(kLargestIntermediate / size, 1, blocks);
  const Scratch<double> partial(batch * size);
  const double cycles = kTermCycles * static_cast<double>(x.size()) / static_cast<double>(blocks);
  for (int64_t first = 0; first < blocks; first += batch) {
    const int64_t count = std::min(batch, blocks - first);
    parallel_for(count, cycles, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t start = (first + i) * kBlockTerms,
                      length = std::min(kBlockTerms, x.shape[axis] - start);
        sum(x.slice(axis, start, length), term, centres, dense_view(&partial[i * size], out.shape));
      }
    });
    for (int64_t i = 0; i < count; ++i) {
      const View block = dense_view(&partial[i * size], out.shape);
      first + i == 0 ? unary(Unary::identity, block, out) : binary(Binary::add, out, block, out);
    }
  }
}

// Sums the axes after `first` into an intermediate, and then that along `first`.
void sum_in_two_steps(const View& x, int first, Term term, const View& centres, const View& out) {
  Dims shape = out.shape;
  shape[first] = x.shape[first];
  if (shape.product() > kLargestIntermediate) {  // then some kept axis is longer than 1
    for (const int64_t kept : memory_order(x)) {
      const int axis = static_cast<int>(kept);
      if (out.shape[axis] == 1) continue;
      const int64_t half = out.shape[axis] / 2, rest = out.shape[axis] - half;
      sum(x.slice(axis, 0, half), term, centres.slice(axis, 0, half), out.slice(axis, 0, half));
      sum(x.slice(axis, half, rest), term, centres.slice(axis, half, rest), out.slice(axis, half, rest));
      return;
    }
  }
  const Scratch<double> partial(shape.product());
  const View between = dense_view(partial.data(), shape);
  sum(x, term, centres, between);
  sum_short_axis(between, first, Term::value, centres, out);
}

}  // namespace

void sum(const View& x, Term term, const View& centres, const View& out) {
  if (out.size() == 0) return;
  if (x.size() == 0) {
    double zero = 0;
    return unary(Unary::identity, {&zero, DType::float64, out.shape, Dims(out.ndim(), 0)}, out);
  }
  int first = -1, count = 0;
  for (int axis = x.ndim() - 1; axis >= 0; --axis) {
    if (x.shape[axis] == out.shape[axis]) continue;
    first = axis;
    ++count;
  }
  if (count == 0) {  // each sum has one term
    if (term == Term::value) {
      double zero = 0;
      return binary(Binary::add, x, {&zero, DType::float64, out.shape, Dims(out.ndim(), 0)}, out);
    }
    binary(Binary::subtract, x, centres, out);
    return unary(Unary::square, out, out);
  }
  if (x.shape[first] > kBlockTerms) return sum_blocks(x, first, term, centres, out);
  if (count > 1) return sum_in_two_steps(x, first, term, centres, out);
  sum_short_axis(x, first, term, centres, out);
}

void scan(Binary op, const View& x, int axis, const View& out) {
  constexpr int64_t kChunk = 1024;
  if (out.size() == 0) return;
  Loop<2> rows;
  for (int i = 0; i < x.ndim(); ++i) {
    if (i != axis) rows.add_axis(x.shape[i], {out.strides[i], x.strides[i]});
  }
  const Kernels<double>& k = kernels<double>();
  const int64_t length = x.shape[axis];
  parallel_for(rows.count(), 4 * static_cast<double>(length), [&](int64_t begin, int64_t end) {
    rows.for_each(begin, end, [&](int64_t, const auto& at) {
      double running = op == Binary::add ? 0 : 1, values[kChunk];
      for (int64_t start = 0; start < length; start += kChunk) {
        const int64_t n = std::min(kChunk, length - start);
        k.read(x.at(at[1] + start * x.strides[axis]), x.dtype, x.strides[axis], values, n);
        for (int64_t i = 0; i < n; ++i) {
          running = op == Binary::add ? running + values[i] : running * values[i];
          values[i] = running;
        }
        k.write(values, out.at(at[0] + start * out.strides[axis]), out.dtype, out.strides[axis], n);
      }
    });
  });
}

}  // namespace sb
