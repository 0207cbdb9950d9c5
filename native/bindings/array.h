// Python arrays as views. NumPy arrays come by the buffer protocol and tensors by DLPack, so the core links
// to no framework. A result is of the same kind as the arguments, and is allocated by that framework.
#pragma once

#include <nanobind/nanobind.h>

#include <optional>
#include <string>

#include "drivers/view.h"
#include "runtime/float_environment.h"
#include "runtime/threads.h"

namespace sb {

namespace nb = nanobind;

class Array : public View {
 public:
  enum class Access : uint8_t { read, read_or_number, write, fill };  // `fill` writes a new array

  explicit Array(nb::handle object, Access access = Access::read);
  ~Array();
  Array(const Array&) = delete;
  Array& operator=(const Array&) = delete;

  // A new array of this one's kind: row-major, or with the given dense strides.
  [[nodiscard]] Array create(const Dims& shape, DType dtype, const Dims* strides = nullptr) const;

  nb::object object;
  bool is_tensor = false;
  bool is_number = false;

 private:
  void view_tensor();
  void view_buffer(Access access);
  bool try_buffer(nb::handle source, Access access);

  Py_buffer buffer_{};
  double number_ = 0;
};

// An argument that may be None.
class OptionalArray {
 public:
  explicit OptionalArray(nb::handle object) {
    if (!object.is_none()) array_.emplace(object);
  }
  [[nodiscard]] const Array* get() const { return array_ ? &*array_ : nullptr; }

 private:
  std::optional<Array> array_;
};

// Runs the native part of a call: with standard rounding, the right threads, and no GIL if there is much
// work. `work` is roughly how often each element of `largest` is touched.
template <class Body>
void compute(const Array& largest, int64_t work, const Body& body) {
  constexpr double kWorthReleasing = 8192;
  const FloatEnvironment environment;
  const HostedCall hosted(largest.is_tensor);
  if (static_cast<double>(largest.size()) * static_cast<double>(work) < kWorthReleasing) return body();
  const nb::gil_scoped_release unlocked;
  body();
}

template <class Body>
void compute(const Array& largest, const Body& body) {
  compute(largest, 1, body);
}

// The floating tensors among nested tuples and lists, or -1 if a tensor is not plain.
int64_t count_floats(nb::handle values, const nb::tuple& types, nb::handle is_lazy);

const char* name_of(DType dtype);

void bind_arrays(nb::module_& m);

}  // namespace sb
