// Strided arrays, and loops over several of them at once.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <type_traits>

#include "base/types.h"

namespace sb {

constexpr int kMaxDims = 64;

template <class T>
constexpr DType kDTypeOf = std::is_same_v<T, float> ? DType::float32 : DType::float64;

// Calls body with a value of the type in which `dtype` is computed.
template <class Body>
void with_compute_type(DType dtype, const Body& body) {
  dtype == DType::float64 ? body(double{}) : body(float{});
}

constexpr int64_t ceil_div(int64_t n, int64_t step) { return (n + step - 1) / step; }
constexpr int64_t round_up(int64_t n, int64_t step) { return ceil_div(n, step) * step; }

inline void* advance(void* data, DType dtype, int64_t offset) {
  return static_cast<char*>(data) + offset * size_of(dtype);
}

// A list of at most kMaxDims sizes or strides. Copies cost only as much as its length.
class Dims {
 public:
  Dims() {}  // NOLINT(modernize-use-equals-default): `Dims{}` must not zero the storage
  Dims(std::initializer_list<int64_t> values) {
    for (const int64_t value : values) push_back(value);
  }
  Dims(int size, int64_t value) : size_(size) { std::fill_n(values_, size, value); }
  Dims(const Dims& other) { *this = other; }
  Dims& operator=(const Dims& other) {
    if (this == &other) return *this;
    size_ = other.size_;
    for (int i = 0; i < size_; ++i) values_[i] = other.values_[i];
    return *this;
  }

  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] const int64_t* begin() const { return values_; }
  [[nodiscard]] const int64_t* end() const { return values_ + size_; }
  // A negative index counts from the end.
  int64_t& operator[](int i) { return values_[i < 0 ? i + size_ : i]; }
  int64_t operator[](int i) const { return values_[i < 0 ? i + size_ : i]; }
  bool operator==(const Dims& other) const { return std::equal(begin(), end(), other.begin(), other.end()); }

  void push_back(int64_t value) { values_[size_++] = value; }
  void insert(int i, int64_t value) {
    for (int j = size_++; j > i; --j) values_[j] = values_[j - 1];
    values_[i] = value;
  }
  void erase(int i) {
    for (--size_; i < size_; ++i) values_[i] = values_[i + 1];
  }
  [[nodiscard]] Dims first(int n) const {
    Dims result = *this;
    result.size_ = n;
    return result;
  }
  [[nodiscard]] int64_t product() const {
    uint64_t result = 1;  // unsigned: the other sizes of an empty array may overflow
    for (const int64_t value : *this) result *= value;
    return static_cast<int64_t>(result);
  }

 private:
  int size_ = 0;
  int64_t values_[kMaxDims];
};

inline Dims dense_strides(const Dims& shape) {
  Dims strides(shape.size(), 1);
  for (int i = shape.size() - 1; i > 0; --i) {
    strides[i - 1] = static_cast<int64_t>(static_cast<uint64_t>(strides[i]) * std::max<int64_t>(shape[i], 1));
  }
  return strides;
}

struct View {
  void* data = nullptr;
  DType dtype = DType::float32;
  Dims shape, strides;
  Device device = Device::cpu;

  [[nodiscard]] int ndim() const { return shape.size(); }
  [[nodiscard]] int64_t size() const { return shape.product(); }
  [[nodiscard]] void* at(int64_t offset) const { return advance(data, dtype, offset); }

  [[nodiscard]] View slice(int axis, int64_t start, int64_t length) const {
    View part = *this;
    part.data = at(start * strides[axis]);
    part.shape[axis] = length;
    return part;
  }
  // The last two axes, at an offset.
  [[nodiscard]] Matrix matrix(int64_t offset = 0) const {
    return {at(offset), dtype, shape[-2], shape[-1], strides[-2], strides[-1]};
  }
};

// The stride of an axis of size 1 does not count.
inline bool has_strides(const View& view, const Dims& strides) {
  for (int i = 0; i < view.ndim(); ++i) {
    if (view.shape[i] > 1 && view.strides[i] != strides[i]) return false;
  }
  return true;
}

template <class T>
View dense_view(T* data, const Dims& shape) {
  return {data, kDTypeOf<T>, shape, dense_strides(shape)};
}

template <class T>
Matrix dense_matrix(const T* data, int64_t rows, int64_t cols, int64_t row_stride) {
  return {const_cast<T*>(data), kDTypeOf<T>, rows, cols, row_stride, 1};
}

inline Matrix transposed(const Matrix& m) {
  return {m.data, m.dtype, m.cols, m.rows, m.col_stride, m.row_stride};
}

inline void* element(const Matrix& m, int64_t row, int64_t col) {
  return advance(m.data, m.dtype, row * m.row_stride + col * m.col_stride);
}

inline Matrix part(const Matrix& m, int64_t row, int64_t rows, int64_t col, int64_t cols) {
  return {element(m, row, col), m.dtype, rows, cols, m.row_stride, m.col_stride};
}

// Axes that N arrays share, outermost first. Axes of size 1 are dropped, and neighbours merge when they can.
template <int N>
struct Loop {
  using Offsets = std::array<int64_t, N>;
  Dims shape;
  Dims strides[N];

  void add_axis(int64_t size, const Offsets& steps) {
    if (size == 1) return;
    bool merges = shape.size() > 0;
    for (int i = 0; i < N && merges; ++i) merges = strides[i][-1] == steps[i] * size;
    if (merges) size *= pop().first;
    shape.push_back(size);
    for (int i = 0; i < N; ++i) strides[i].push_back(steps[i]);
  }

  // Removes an axis, by default the innermost, and gives its size and steps. No axis counts as size 1.
  std::pair<int64_t, Offsets> pop(int axis = -1) {
    std::pair<int64_t, Offsets> result{1, {}};
    if (shape.size() == 0) return result;
    if (axis < 0) axis += shape.size();
    result.first = shape[axis];
    shape.erase(axis);
    for (int i = 0; i < N; ++i) {
      result.second[i] = strides[i][axis];
      strides[i].erase(axis);
    }
    return result;
  }

  [[nodiscard]] int64_t count() const { return shape.product(); }

  // Calls body(index, offsets) for positions [begin, end) in row-major order.
  template <class Body>
  void for_each(int64_t begin, int64_t end, const Body& body) const {
    if (begin >= end) return;
    Dims position(shape.size(), 0);
    Offsets offsets{};
    int64_t rest = begin;
    for (int axis = shape.size() - 1; axis >= 0 && rest > 0; --axis) {
      position[axis] = rest % shape[axis];
      rest /= shape[axis];
      for (int i = 0; i < N; ++i) offsets[i] += position[axis] * strides[i][axis];
    }
    for (int64_t index = begin; index < end; ++index) {
      body(index, offsets);
      for (int axis = shape.size() - 1; axis >= 0; --axis) {
        const bool carries = ++position[axis] == shape[axis];
        for (int i = 0; i < N; ++i) offsets[i] += (carries ? 1 - shape[axis] : 1) * strides[i][axis];
        if (!carries) break;
        position[axis] = 0;
      }
    }
  }
};

// The axes of a view, from the largest stride to the smallest.
inline Dims memory_order(const View& view) {
  Dims order;
  for (int axis = 0; axis < view.ndim(); ++axis) {
    int i = axis;
    while (i > 0 && std::abs(view.strides[static_cast<int>(order[i - 1])]) < std::abs(view.strides[axis]))
      --i;
    order.insert(i, axis);
  }
  return order;
}

}  // namespace sb
