#include "cpu/drivers/rowwise.h"

#include "cpu/drivers/rows.h"
#include "cpu/drivers/runs.h"
#include "cpu/drivers/write_matrix.h"
#include "cpu/runtime/isa.h"
#include "cpu/runtime/scratch.h"
#include "cpu/runtime/threads.h"

namespace sb {
namespace {

// Calls body(index, row of x, row of out) for each row along an axis.
template <class T, class Body>
void map_rows(const Kernels<T>& k, const View& x, int axis, const View& out, const Body& body) {
  Loop<2> rows;
  for (int i = 0; i < x.ndim(); ++i) {
    if (i != axis) rows.add_axis(x.shape[i], {out.strides[i], x.strides[i]});
  }
  const int64_t n = x.shape[axis];
  parallel_for(rows.count(), 100 + static_cast<double>(n), [&](int64_t begin, int64_t end) {
    const Scratch<T> input(is_dense<T>(x.dtype, x.strides[axis], n) ? 0 : n);
    const Scratch<T> output(is_dense<T>(out.dtype, out.strides[axis], n) ? 0 : n);
    rows.for_each(begin, end, [&](int64_t index, const auto& at) {
      const T* row = read_row(k, x.at(at[1]), x.dtype, x.strides[axis], n, input.data());
      write_row(k, out.at(at[0]), out.dtype, out.strides[axis], n, output.data(),
                [&](T* y) { body(index, row, y); });
    });
  });
}

// Neighbouring rows share a vector, if the axis is short or is not the innermost. Tells whether it was so.
template <class T>
bool try_softmax_columns(const Kernels<T>& k, Softmax kind, const View& x, int axis, const View& out) {
  constexpr int64_t kCopiedValues = 4096;
  Loop<2> others;
  for (const int64_t other : memory_order(out)) {
    const int i = static_cast<int>(other);
    if (i != axis) others.add_axis(x.shape[i], {out.strides[i], x.strides[i]});
  }
  if (others.shape.size() == 0) return false;
  const int64_t n = x.shape[axis], cols = others.shape[-1];
  const int64_t out_step = others.strides[0][-1], x_step = others.strides[1][-1];
  const bool is_outer = std::abs(out_step) < std::abs(out.strides[axis]);
  if (n > kBlockTerms || (n < kSumLanes ? cols < 4 : !is_outer || 2 * cols < k.lanes)) return false;

  const bool reads = !is_dense<T>(x.dtype, x_step, cols), writes = !is_dense<T>(out.dtype, out_step, cols);
  const int64_t width = round_up(reads || writes ? ceil_div(kCopiedValues, n) : kRun, k.lanes);
  for_each_piece(others, -1, width, 2 * static_cast<double>(n), [&](int64_t count, const auto& at, auto) {
    const Scratch<T> held(n * k.lanes), copy(reads || writes ? n * width : 0);
    if (reads) k.read_matrix({x.at(at[1]), x.dtype, n, count, x.strides[axis], x_step}, copy.data(), width);
    k.softmax_columns(reads ? copy.data() : static_cast<const T*>(x.at(at[1])),
                      reads ? width : x.strides[axis], writes ? copy.data() : static_cast<T*>(out.at(at[0])),
                      writes ? width : out.strides[axis], n, count, kind, held.data());
    if (writes)
      write_matrix(k, copy.data(), width, {out.at(at[0]), out.dtype, n, count, out.strides[axis], out_step});
  });
  return true;
}

}  // namespace

void softmax(Softmax kind, const View& x, int axis, const View& out) {
  if (out.size() == 0) return;
  with_compute_type(out.dtype, [&]<class T>(T) {
    const Kernels<T>& k = kernels<T>();
    if (try_softmax_columns(k, kind, x, axis, out)) return;
    map_rows(k, x, axis, out, [&](int64_t, const T* row, T* y) { k.softmax(row, y, x.shape[axis], kind); });
  });
}

void layer_norm(const Norm& norm, const View& x, const View& out) {
  with_compute_type(out.dtype, [&]<class T>(T) {
    const Kernels<T>& k = kernels<T>();
    const int64_t n = x.shape[-1];
    const Scratch<T> weight_buffer(norm.weight ? n : 0), bias_buffer(norm.bias ? n : 0);
    const T* weight = read_vector(k, norm.weight, weight_buffer.data());
    const T* bias = read_vector(k, norm.bias, bias_buffer.data());
    map_rows(k, x, x.ndim() - 1, out, [&](int64_t index, const T* row, T* y) {
      const RowStatistics<T> statistics = k.layer_norm(row, y, n, weight, bias, norm.eps);
      if (norm.centres) static_cast<T*>(norm.centres)[index] = statistics.centre;
      if (norm.scales) static_cast<T*>(norm.scales)[index] = statistics.scale;
    });
  });
}

void standardise(const std::array<View, 5>& operands, const View& out) {
  constexpr int kCount = 5;
  std::array<const View*, kCount + 1> views{&out};
  for (int i = 0; i < kCount; ++i) views[i + 1] = &operands[i];
  with_compute_type(out.dtype, [&]<class T>(T) {
    const Kernels<T>& k = kernels<T>();
    for_each_run<kCount + 1>(views, 2 * kArithmeticCycles,
                             [&](int64_t n, const auto& at, const auto& strides) {
                               T buffers[kCount + 1][kRun];
                               const T* rows[kCount];
                               int steps[kCount];
                               for (int i = 0; i < kCount; ++i) {
                                 steps[i] = strides[i + 1] != 0;
                                 rows[i] = read_row(k, operands[i].at(at[i + 1]), operands[i].dtype,
                                                    strides[i + 1], steps[i] ? n : 1, buffers[i]);
                               }
                               write_row(k, out.at(at[0]), out.dtype, strides[0], n, buffers[kCount],
                                         [&](T* y) { k.standardise(rows, steps, y, n); });
                             });
  });
}

}  // namespace sb
