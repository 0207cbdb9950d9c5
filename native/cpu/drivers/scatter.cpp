#include "cpu/drivers/scatter.h"

#include <numeric>
#include <stdexcept>
#include <string>
#include <vector>

#include "cpu/drivers/rows.h"
#include "cpu/runtime/isa.h"
#include "cpu/runtime/scratch.h"
#include "cpu/runtime/threads.h"

namespace sb {
namespace {

constexpr int64_t kColumns = 512;  // outputs that advance together
constexpr int64_t kFewColumns = 8;

struct Scatter {
  Binary op;
  const View &out, &index, &source;
  int axis;
  Loop<3> lines;  // over {out, index, source}, without the axis

  [[nodiscard]] int64_t length() const { return source.shape[axis]; }
  [[nodiscard]] int64_t target(int64_t line, int64_t i) const {
    return static_cast<const int64_t*>(index.data)[line + i * index.strides[axis]];
  }
};

void check_indices(const View& index, int64_t size) {
  Loop<1> all;
  for (int i = 0; i < index.ndim(); ++i) {
    if (index.strides[i] != 0) all.add_axis(index.shape[i], {index.strides[i]});
  }
  const auto line = all.pop();
  all.for_each(0, all.count(), [&](int64_t, const auto& at) {
    for (int64_t i = 0; i < line.first; ++i) {
      const int64_t value = static_cast<const int64_t*>(index.data)[at[0] + i * line.second[0]];
      if (value < 0 || value >= size) {
        throw std::out_of_range("index " + std::to_string(value) +
                                " is out of bounds for a dimension of size " + std::to_string(size));
      }
    }
  });
}

// Every line has the same indices, as in an embedding: group the terms by output, and move whole rows.
void scatter_rows(Scatter s) {
  std::vector<int64_t> order(s.length()), starts;
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](int64_t a, int64_t b) {
    return std::pair(s.target(0, a), a) < std::pair(s.target(0, b), b);
  });
  for (int64_t i = 0; i < s.length(); ++i) {
    if (i == 0 || s.target(0, order[i]) != s.target(0, order[i - 1])) starts.push_back(i);
  }
  const auto groups = static_cast<int64_t>(starts.size());
  starts.push_back(s.length());

  const Kernels<double>& k = kernels<double>();
  const auto inner = s.lines.pop();
  const auto& steps = inner.second;
  const auto run_group = [&](const auto& at, int64_t group) {
    alignas(64) double running[kColumns], buffer[kColumns];
    const int64_t row = at[0] + s.target(0, order[starts[group]]) * s.out.strides[s.axis];
    for (int64_t column = 0; column < inner.first; column += kColumns) {
      const int64_t n = std::min(kColumns, inner.first - column);
      void* const result = s.out.at(row + column * steps[0]);
      k.read(result, s.out.dtype, steps[0], running, n);
      for (int64_t i = starts[group]; i < starts[group + 1]; ++i) {
        const void* terms = s.source.at(at[2] + order[i] * s.source.strides[s.axis] + column * steps[2]);
        update(k, s.op, running, read_row(k, terms, s.source.dtype, steps[2], n, buffer), 1, n);
      }
      k.write(running, result, s.out.dtype, steps[0], n);
    }
  };
  const double cycles = static_cast<double>(20 + inner.first) * static_cast<double>(1 + s.length() / groups);
  parallel_for(s.lines.count() * groups, cycles, [&](int64_t begin, int64_t end) {
    s.lines.for_each(begin / groups, ceil_div(end, groups), [&](int64_t line, const auto& at) {
      const int64_t last = std::min(groups, end - line * groups);
      for (int64_t group = std::max<int64_t>(0, begin - line * groups); group < last; ++group) {
        run_group(at, group);
      }
    });
  });
}

// One line at a time. With few terms, only the outputs that they reach are read and written.
void scatter_lines(const Scatter& s) {
  const Kernels<double>& k = kernels<double>();
  const int64_t length = s.length(), size = s.out.shape[s.axis], step = s.out.strides[s.axis];
  const bool few = length < size / 16;
  parallel_for(s.lines.count(), 50 + 8 * static_cast<double>(length), [&](int64_t begin, int64_t end) {
    const Scratch<double> running(size), buffer(kColumns);
    s.lines.for_each(begin, end, [&](int64_t, const auto& at) {
      const auto each_span = [&](const auto& move) {
        for (int64_t i = 0; i < (few ? length : 1); ++i) {
          const int64_t first = few ? s.target(at[1], i) : 0;
          move(s.out.at(at[0] + first * step), &running[first], few ? 1 : size);
        }
      };
      each_span(
          [&](void* stored, double* values, int64_t n) { k.read(stored, s.out.dtype, step, values, n); });
      for (int64_t start = 0; start < length; start += kColumns) {
        const int64_t n = std::min(kColumns, length - start), stride = s.source.strides[s.axis];
        const double* terms =
            read_row(k, s.source.at(at[2] + start * stride), s.source.dtype, stride, n, buffer.data());
        if (s.op == Binary::add) {
          for (int64_t i = 0; i < n; ++i) running[s.target(at[1], start + i)] += terms[i];
        } else {
          for (int64_t i = 0; i < n; ++i)
            update(k, s.op, &running[s.target(at[1], start + i)], terms + i, 1, 1);
        }
      }
      each_span(
          [&](void* stored, double* values, int64_t n) { k.write(values, stored, s.out.dtype, step, n); });
    });
  });
}

}  // namespace

void scatter(Binary op, const View& out, int axis, const View& index, const View& source) {
  if (source.size() == 0) return;
  check_indices(index, out.shape[axis]);
  Scatter s{op, out, index, source, axis, {}};
  bool shared = true;
  for (const int64_t other : memory_order(out)) {
    const int i = static_cast<int>(other);
    if (i == axis) continue;
    s.lines.add_axis(source.shape[i], {out.strides[i], index.strides[i], source.strides[i]});
    shared &= source.shape[i] == 1 || index.strides[i] == 0;
  }
  const bool by_rows = shared && s.lines.shape.size() > 0 && s.lines.shape[-1] >= kFewColumns &&
                       std::abs(s.lines.strides[0][-1]) < std::abs(out.strides[axis]);
  by_rows ? scatter_rows(s) : scatter_lines(s);
}

}  // namespace sb
