// Views as the plain data that kernels take.
#pragma once

#include <bit>

#include "base/errors.h"
#include "cuda/drivers/kernels.h"
#include "cuda/kernels/arguments.h"

namespace sb::cuda {

// Granlund and Montgomery's method. An empty axis divides nothing, and counts as 1.
inline Divisor divisor(int64_t size) {
  __extension__ using Wide = unsigned __int128;
  if (size <= 1) return {1, 0, 0};
  const int shift = std::bit_width(static_cast<uint64_t>(size - 1));
  return {size, static_cast<uint64_t>((((Wide{1} << shift) - size) << 64) / size) + 1, shift};
}

inline void check_axes(int count) {
  if (count > kMostAxes) {
    throw Refusal(join("a GPU kernel takes at most ", kMostAxes, " axes that do not merge, not ", count));
  }
}

template <int N>
Layout<N> layout_of(Loop<N> loop) {
  check_axes(loop.shape.size());
  Layout<N> layout{};
  do {
    const auto [size, steps] = loop.pop();
    layout.sizes[layout.rank] = divisor(size);
    std::ranges::copy(steps, layout.strides[layout.rank++]);
  } while (loop.shape.size() > 0);
  return layout;
}

// The axes of `shape` in the given order, but for one. A null stands for an array that never moves.
template <int N>
Loop<N> loop_over(const Dims& shape, const Dims& order, const std::array<const View*, N>& views,
                  int skipped = -1) {
  Loop<N> loop;
  for (const int64_t place : order) {
    const int axis = static_cast<int>(place);
    typename Loop<N>::Offsets steps{};
    for (int i = 0; i < N; ++i)
      steps[i] = views[i] && views[i]->shape[axis] > 1 ? views[i]->strides[axis] : 0;
    if (axis != skipped) loop.add_axis(shape[axis], steps);
  }
  return loop;
}

inline Dims in_order(int axes) {
  Dims order;
  for (int axis = 0; axis < axes; ++axis) order.push_back(axis);
  return order;
}

template <int N>
Rows<N> rows_along(int axis, const Dims& shape, const Dims& order, const std::array<const View*, N>& views) {
  const Loop<N> loop = loop_over<N>(shape, order, views, axis);
  Rows<N> rows{loop.count(), shape[axis], {}, layout_of(loop)};
  for (int i = 0; i < N; ++i) rows.steps[i] = views[i] ? views[i]->strides[axis] : 0;
  return rows;
}

// An array with no memory, whose offset is the place along one axis.
inline View places_along(int axis, const Dims& shape) {
  View places{nullptr, DType::int64, shape, Dims(shape.size(), 0), Device::cuda};
  places.strides[axis] = 1;
  return places;
}

inline View on_device(void* data, DType dtype, const Dims& shape, const Dims& strides) {
  return {data, dtype, shape, strides, Device::cuda};
}

inline View view_of(const Matrix& m) {
  return on_device(m.data, m.dtype, {m.rows, m.cols}, {m.row_stride, m.col_stride});
}

// With its last two axes swapped.
inline View turned(View view) {
  std::swap(view.shape[-1], view.shape[-2]);
  std::swap(view.strides[-1], view.strides[-2]);
  return view;
}

inline Elements elements_of(const View* view) {
  return view ? elements_at(view->data, view->dtype) : Elements{};
}

inline DType compute_type_of(DType dtype) { return dtype == DType::float64 ? dtype : DType::float32; }

// With a thread for each of `count` items.
template <class Arguments>
void launch_threads(const Kernel& kernel, int64_t count, const Arguments& arguments) {
  kernel.launch(ceil_div(count, kBlockThreads), kBlockThreads, arguments);
}

// With a block for each of `rows` rows. Only the lanes add, so more threads pay only while the GPU has room.
template <class Arguments>
void launch_teams(const Kernel& kernel, int64_t rows, int64_t length, const Arguments& arguments) {
  constexpr int kWarp = 32, kResidentThreads = 1024;
  const int64_t room = int64_t{kResidentThreads} * Call::current().multiprocessors;
  int threads = kWarp;
  while (threads < kBlockThreads && int64_t{threads} * kTeamEach < length && rows * threads < room)
    threads *= 2;
  kernel.launch(rows, threads, arguments);
}

}  // namespace sb::cuda
