// Argument checks. Drivers trust their views, so every shape and dtype is checked on this side.
#pragma once

#include <nanobind/nanobind.h>

#include <sstream>
#include <stdexcept>
#include <string>

#include "bindings/array.h"
#include "drivers/view.h"

namespace sb {

inline std::ostream& operator<<(std::ostream& out, const Dims& dims) {
  out << '(';
  for (int i = 0; i < dims.size(); ++i) out << (i > 0 ? ", " : "") << dims[i];
  return out << (dims.size() == 1 ? ",)" : ")");
}

template <class... Parts>
std::string join(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

template <class... Parts>
[[noreturn, gnu::cold]] void fail(const Parts&... parts) {
  throw std::invalid_argument(join(parts...));
}

template <class... Parts>
[[noreturn, gnu::cold]] void fail_type(const Parts&... parts) {
  throw nanobind::type_error(join(parts...).c_str());
}

inline void check_float(const char* what, DType dtype) {
  if (!is_float(dtype)) fail_type(what, " must have a floating dtype, not ", name_of(dtype));
}

inline void check_shape(const char* what, const View* view, const Dims& shape) {
  if (view && view->shape != shape) fail(what, " must have shape ", shape, ", not ", view->shape);
}

inline void check_ndim(const char* what, const View& view, int ndim) {
  if (view.ndim() != ndim) fail(what, " must have ", ndim, " dimensions, not shape ", view.shape);
}

inline int checked_axis(int64_t axis, int ndim) {
  if (axis < -ndim || axis >= ndim) {
    throw std::out_of_range(join("axis ", axis, " is out of range for ", ndim, " dimensions"));
  }
  return static_cast<int>(axis < 0 ? axis + ndim : axis);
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

inline View broadcast_to(const View& view, const Dims& shape) {
  View result{view.data, view.dtype, shape, Dims(shape.size(), 0)};
  for (int i = -view.ndim(); i < 0; ++i) {
    if (-i > shape.size() || (view.shape[i] != shape[i] && view.shape[i] != 1)) {
      fail("shape ", view.shape, " cannot be broadcast to ", shape);
    }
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
