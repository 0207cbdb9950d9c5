// Python arrays as views. NumPy arrays come by the buffer protocol and tensors by DLPack, so the core links
// to no framework. A result is of the same kind as the arguments, and is allocated by that framework.
#pragma once

#include <nanobind/nanobind.h>

#include "base/view.h"

namespace sb {

namespace nb = nanobind;

struct Framework;  // a kind of tensor; null stands for NumPy

class Array : public View {
 public:
  enum class Access : uint8_t { read, read_or_number, write, fill };  // `fill` writes a new array

  explicit Array(nb::handle object, Access access = Access::read);
  ~Array();
  Array(const Array&) = delete;
  Array& operator=(const Array&) = delete;

  // An array of this one's kind that shows part of its memory. A tensor has no negative stride.
  [[nodiscard]] nb::object view_as(const View& view) const;

  nb::object object;
  const Framework* framework = nullptr;
  int device_index = 0;
  bool is_number = false, is_written;

 private:
  void view_tensor();
  void view_buffer(Access access);
  bool try_buffer(nb::handle source, Access access);

  Py_buffer buffer_{};
  bool is_copy_ = false;  // of swapped or unaligned data, which a write would never reach
  double number_ = 0;
};

bool is_array(nb::handle object);

// A new array with the dtype, shape and dense strides of `layout`.
nb::object allocate(const Framework* framework, const View& layout);

// The same, of the kind of `like` and on its device.
nb::object allocate_beside(const Array& like, const View& layout);

// The framework's own, on the GPU of a tensor.
void* current_stream(const Array& tensor);

// A NumPy array over memory that `owner` keeps alive.
nb::object as_numpy(const View& view, nb::handle owner, bool writable);

// The floating tensors among nested tuples and lists, or -1 if a tensor is not plain.
int64_t count_floats(nb::handle values, const nb::tuple& types, nb::handle is_lazy);

}  // namespace sb
