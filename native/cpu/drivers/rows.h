// Hands kernels dense rows of the compute type, copying only when the storage is something else.
#pragma once

#include <cstdint>

#include "base/view.h"
#include "cpu/kernels/table.h"

namespace sb {

template <class T>
bool is_dense(DType dtype, int64_t stride, int64_t n) {
  return dtype == kDTypeOf<T> && (stride == 1 || n <= 1);
}

template <class T>
const T* read_row(const Kernels<T>& k, const void* data, DType dtype, int64_t stride, int64_t n, T* buffer) {
  if (is_dense<T>(dtype, stride, n)) return static_cast<const T*>(data);
  k.read(data, dtype, stride, buffer, n);
  return buffer;
}

// An optional one-dimensional view.
template <class T>
const T* read_vector(const Kernels<T>& k, const View* view, T* buffer) {
  return view ? read_row(k, view->data, view->dtype, view->strides[0], view->shape[0], buffer) : nullptr;
}

// Calls fill(row), and sees that the row's values end up in the storage.
template <class T, class Fill>
void write_row(const Kernels<T>& k, void* data, DType dtype, int64_t stride, int64_t n, T* buffer,
               const Fill& fill) {
  const bool direct = is_dense<T>(dtype, stride, n);
  fill(direct ? static_cast<T*>(data) : buffer);
  if (!direct) k.write(buffer, data, dtype, stride, n);
}

// y = op(y, other), where `step` is 1, or 0 for a single value.
template <class T>
void update(const Kernels<T>& k, Binary op, T* y, const T* other, int step, int64_t n) {
  if (n > 0) k.binary[static_cast<int>(op)](y, 1, other, step, y, n);
}

}  // namespace sb
