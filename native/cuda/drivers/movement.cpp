#include <cstring>

#include "cuda/drivers/drivers.h"
#include "cuda/drivers/layout.h"

namespace sb::cuda {

// The driver's own copy from pageable memory may wait for the stream, and a CUDA graph cannot hold it.
View upload(const View& dense) {
  constexpr int64_t kWord = sizeof(uint64_t), kMostBytes = UploadArguments::kWords * kWord;
  const int64_t bytes = dense.size() * size_of(dense.dtype);
  auto* words = static_cast<uint64_t*>(temporary(DType::uint64, {ceil_div(bytes, kWord)}).data);
  for (int64_t start = 0; start < bytes; start += kMostBytes) {
    const int64_t count = std::min(kMostBytes, bytes - start);
    UploadArguments a{words + start / kWord, static_cast<int>(ceil_div(count, kWord)), {}};
    std::memcpy(a.words, static_cast<const char*>(dense.data) + start, count);
    kernel(KernelName::upload).launch(1, kBlockThreads, a);
  }
  return on_device(words, dense.dtype, dense.shape, dense.strides);
}

void gather(const View& x, int axis, const View& index, const View& out) {
  const View starts = x.slice(axis, 0, 1);
  const GatherArguments a{out.size(),
                          x.shape[axis],
                          x.strides[axis],
                          elements_of(&out),
                          elements_of(&x),
                          elements_of(&index),
                          layout_of(loop_over<3>(out.shape, memory_order(out), {&out, &starts, &index}))};
  launch_threads(kernel(KernelName::gather), a.count, a);
}

void scatter(Binary op, const View& out, int axis, const View& index, const View& source) {
  View distinct = index;  // lines that share their indices share one sort
  for (int i = 0; i < index.ndim(); ++i) {
    if (i != axis && index.strides[i] == 0) distinct.shape[i] = 1;
  }
  const View order = temporary(DType::int64, distinct.shape);
  argsort(distinct, axis, false, order);
  ScatterArguments a{op,
                     elements_of(&out),
                     elements_of(&source),
                     static_cast<const int64_t*>(index.data),
                     static_cast<const int64_t*>(order.data),
                     source.size(),
                     out.shape[axis],
                     source.shape[axis],
                     {out.strides[axis], source.strides[axis], index.strides[axis], order.strides[axis]},
                     {}};
  const auto starts = [axis](const View& view) { return view.slice(axis, 0, 1); };
  const View lines[] = {starts(out), starts(source), starts(index), starts(order),
                        places_along(axis, source.shape)};
  a.layout = layout_of(
      loop_over<5>(source.shape, memory_order(out), {&lines[0], &lines[1], &lines[2], &lines[3], &lines[4]}));
  launch_threads(kernel(KernelName::scatter), a.count, a);
}

void arange(const View& out) {
  launch_threads(kernel(KernelName::arange), out.size(),
                 ArangeArguments{out.size(), static_cast<int64_t*>(out.data)});
}

void draw(const Draw& stream, const View& out) {
  if (out.size() == 0) return;
  check_axes(out.ndim());
  DrawArguments a{};
  a.key = stream.key, a.low = stream.low, a.high = stream.high, a.normal = stream.normal;
  a.out = elements_of(&out), a.rank = out.ndim(), a.length = out.shape[-1];
  // Values share a Philox block unless the last axis has coordinates of its own.
  a.each = stream.axes.back().values ? 1 : static_cast<int>(16 / size_of(out.dtype));
  a.count = 1;
  for (int axis = a.rank - 1; axis >= 0; --axis) {
    a.spans[axis] = divisor(a.count);
    a.coordinates[axis] = stream.axes[axis].values;
    a.row_steps[axis] = stream.axes[axis].row_stride;
    a.count *= axis == a.rank - 1 ? ceil_div(a.length, a.each) : out.shape[axis];
  }
  launch_threads(kernel(KernelName::draw, size_of(out.dtype) == 8 ? DType::float64 : DType::float32), a.count,
                 a);
}

}  // namespace sb::cuda
