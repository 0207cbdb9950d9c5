// The checks and shape arithmetic that the primitives share.
#pragma once

#include <functional>
#include <span>

#include "base/errors.h"
#include "base/view.h"

namespace sb {

inline void check_rank(int64_t ndim) {
  // One axis is kept spare, for the matrix that a vector becomes.
  if (ndim >= kMaxDims) fail("arrays can have at most ", kMaxDims - 1, " dimensions, not ", ndim);
}

inline void check_float(const char* what, DType dtype) {
  if (!is_float(dtype)) fail_type(what, " must have a floating dtype, not ", name_of(dtype));
}

inline void check_discrete(const char* what, DType dtype) {
  if (is_float(dtype)) fail_type(what, " must have an integer or boolean dtype, not ", name_of(dtype));
}

inline void check_same_dtype(const char* what, const View& a, const View& b) {
  if (a.dtype != b.dtype) fail_type(what, " dtypes differ: ", name_of(a.dtype), " and ", name_of(b.dtype));
}

inline void check_shape(const char* what, const View* view, const Dims& shape) {
  if (view && view->shape != shape) fail(what, " must have shape ", shape, ", not ", view->shape);
}

inline void check_ndim(const char* what, const View& view, int ndim) {
  if (view.ndim() != ndim) fail(what, " must have ", ndim, " dimensions, not ", view.ndim());
}

inline bool repeats_memory(const View& view) {
  for (int i = 0; i < view.ndim(); ++i) {
    if (view.shape[i] > 1 && view.strides[i] == 0) return view.size() > 0;
  }
  return false;
}

inline void check_writable(const View& out) {
  if (repeats_memory(out)) fail("several elements of the output share one memory location; copy it first");
}

inline bool is_row_major(const View& view) {
  int64_t step = 1;
  for (int axis = view.ndim() - 1; axis >= 0 && view.size() > 0; step *= view.shape[axis--]) {
    if (view.shape[axis] > 1 && view.strides[axis] != step) return false;
  }
  return true;
}

// The first byte of a view that is not empty, and the one after its last.
inline std::pair<char*, char*> extent_of(const View& view) {
  char *low = static_cast<char*>(view.data), *high = low + size_of(view.dtype);
  for (int i = 0; i < view.ndim(); ++i) {
    (view.strides[i] < 0 ? low : high) += (view.shape[i] - 1) * view.strides[i] * size_of(view.dtype);
  }
  return {low, high};
}

inline bool overlap(const View& a, const View& b) {
  if (a.size() == 0 || b.size() == 0) return false;
  const auto [a_low, a_high] = extent_of(a);
  const auto [b_low, b_high] = extent_of(b);
  return std::less<>()(a_low, b_high) && std::less<>()(b_low, a_high);
}

inline void check_apart(const View& out, const View* input) {
  if (input && overlap(out, *input)) fail("the output shares memory with an input; copy one first");
}

inline int checked_axis(int64_t axis, int ndim) {
  if (axis < -ndim || axis >= ndim) fail_index("axis ", axis, " is out of range for ", ndim, " dimensions");
  return static_cast<int>(axis < 0 ? axis + ndim : axis);
}

// 1 for each of these axes, and 0 for the others.
inline Dims marked_axes(std::span<const int64_t> axes, int ndim) {
  Dims marks(ndim, 0);
  for (const int64_t axis : axes) {
    if (marks[checked_axis(axis, ndim)]++) fail("axis ", axis, " is given twice");
  }
  return marks;
}

inline Dims checked_sizes(std::span<const int64_t> sizes) {
  check_rank(std::ssize(sizes));
  Dims shape;
  for (const int64_t size : sizes) {
    if (size < 0) fail("a size cannot be negative, as ", size, " is");
    shape.push_back(size);
  }
  return shape;
}

inline DType compute_dtype(DType dtype) { return dtype == DType::float64 ? dtype : DType::float32; }

inline Dims broadcast_shapes(const Dims& a, const Dims& b) {
  Dims shape = a.size() >= b.size() ? a : b;
  for (int i = -std::min(a.size(), b.size()); i < 0; ++i) {
    if (a[i] != b[i] && a[i] != 1 && b[i] != 1)
      fail("shapes ", a, " and ", b, " cannot be broadcast together");
    shape[i] = a[i] == 1 ? b[i] : a[i];
  }
  return shape;
}

inline void check_broadcast(const Dims& from, const Dims& to) {
  for (int i = -from.size(); i < 0; ++i) {
    if (-i > to.size() || (from[i] != to[i] && from[i] != 1)) {
      fail("shape ", from, " cannot be broadcast to ", to);
    }
  }
}

// After check_broadcast.
inline View broadcast_to(const View& view, const Dims& shape) {
  View result{view.data, view.dtype, shape, Dims(shape.size(), 0), view.device};
  for (int i = -view.ndim(); i < 0; ++i) {
    if (view.shape[i] != 1) result.strides[i] = view.strides[i];
  }
  return result;
}

inline View with_axis(View view, int axis) {
  view.shape.insert(axis, 1);
  view.strides.insert(axis, 0);
  return view;
}

}  // namespace sb
