// Moves values between storage (any dtype, any stride) and dense arrays of the compute type.
#pragma once

#include <cstdint>
#include <type_traits>

#include "cpu/kernels/elementwise.h"
#include "cpu/kernels/types.h"
#include "math/halves.h"
#include "simd/simd.h"

namespace sb::SB_ISA {

struct Float16 {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};
// Any byte but 0 is true. Pillow, for one, stores 255.
struct Boolean {
  uint8_t byte;
  template <class T>
  SB_LAMBDA explicit operator T() const {
    return byte != 0 ? T{1} : T{0};
  }
};
template <class S>
constexpr bool kIsHalf = std::is_same_v<S, Float16> || std::is_same_v<S, BFloat16>;

// Calls body with a null pointer to the storage type of a floating dtype.
template <class Body>
SB_INLINE void with_float_storage(DType dtype, Body body) {
  switch (dtype) {
    case DType::float32: return body(static_cast<float*>(nullptr));
    case DType::float64: return body(static_cast<double*>(nullptr));
    case DType::float16: return body(static_cast<Float16*>(nullptr));
    default: return body(static_cast<BFloat16*>(nullptr));
  }
}

template <class Body>
SB_INLINE void with_storage(DType dtype, Body body) {
  switch (dtype) {
    case DType::boolean: return body(static_cast<Boolean*>(nullptr));
    case DType::uint8: return body(static_cast<uint8_t*>(nullptr));
    case DType::uint16: return body(static_cast<uint16_t*>(nullptr));
    case DType::uint32: return body(static_cast<uint32_t*>(nullptr));
    case DType::uint64: return body(static_cast<uint64_t*>(nullptr));
    case DType::int8: return body(static_cast<int8_t*>(nullptr));
    case DType::int16: return body(static_cast<int16_t*>(nullptr));
    case DType::int32: return body(static_cast<int32_t*>(nullptr));
    case DType::int64: return body(static_cast<int64_t*>(nullptr));
    default: return with_float_storage(dtype, body);
  }
}

SB_INLINE F32 load_half(const Float16* from) { return load_float16(&from->bits); }
SB_INLINE F32 load_half(const BFloat16* from) { return from_bits<F32>(load_uint16(&from->bits) << 16); }
SB_INLINE void store_half(Float16* to, F32 v) { store_float16(&to->bits, v); }
SB_INLINE void store_half(BFloat16* to, F32 v) {
  store_uint16(&to->bits, to_bits(round_to_bfloat16(v)) >> 16);
}

// One vector of T from consecutive values of S.
template <class T, class S>
SB_INLINE Vec<T> load_as(const S* from) {
  if constexpr (std::is_same_v<S, T>) {
    return load(from);
  } else if constexpr (std::is_same_v<S, float>) {
    return load_wide(from);
  } else if constexpr (kIsHalf<S> && std::is_same_v<T, float>) {
    return load_half(from);
  } else if constexpr (kIsHalf<S>) {
    S halves[kLanes<float>] = {};
    __builtin_memcpy(halves, from, kLanes<T> * sizeof(S));
    float floats[kLanes<float>];
    store(floats, load_half(halves));
    return load_wide(floats);
  } else {
    T values[kLanes<T>];
    for (int i = 0; i < kLanes<T>; ++i) values[i] = static_cast<T>(from[i]);
    return load(values);
  }
}

// The first n lanes from values `stride` apart; +0 in the rest.
template <class T, class S>
SB_INLINE Vec<T> load_as(const S* from, int64_t stride, int n) {
  if constexpr (std::is_same_v<S, T>) {
    if (stride == 1) return load_first(from, n);
  }
  S gathered[kLanes<T>] = {};
  for (int i = 0; i < n; ++i) gathered[i] = from[i * stride];
  return load_as<T>(gathered);
}

template <class T>
SB_INLINE int lanes_left(int64_t n) {
  return n < kLanes<T> ? static_cast<int>(n) : kLanes<T>;
}

template <class T, class S>
SB_INLINE void read_as(const S* from, int64_t stride, T* to, int64_t n) {
  int64_t i = 0;
  if (stride == 1) {
    for (; i + kLanes<T> <= n; i += kLanes<T>) store(to + i, load_as<T>(from + i));
  }
  if (kIsHalf<S> || (std::is_same_v<S, T> && stride == 1)) {
    for (; i < n; i += kLanes<T>) {
      const int count = lanes_left<T>(n - i);
      store_first(to + i, load_as<T>(from + i * stride, stride, count), count);
    }
  } else if constexpr (!kIsHalf<S>) {
#pragma GCC unroll 4
    for (; i < n; ++i) to[i] = static_cast<T>(from[i * stride]);
  }
}

template <class T>
void read(const void* from, DType dtype, int64_t stride, T* to, int64_t n) {
  with_storage(dtype, [=]<class S>(S*) { read_as(static_cast<const S*>(from), stride, to, n); });
}

// A double reaches a half type by way of float32.
template <class T, class S>
SB_INLINE void write_as(const T* from, S* to, int64_t stride, int64_t n) {
  int64_t i = 0;
  if constexpr (kIsHalf<S>) {
    constexpr int kWidth = kLanes<float>;
    if (stride == 1) {
      for (; i + kWidth <= n; i += kWidth) store_half(to + i, load_as<float>(from + i));
    }
    for (; i < n; i += kWidth) {
      const int count = lanes_left<float>(n - i);
      S halves[kWidth];
      store_half(halves, load_as<float>(from + i, 1, count));
      for (int j = 0; j < count; ++j) to[(i + j) * stride] = halves[j];
    }
  } else if (stride == 1) {
    for (; i < n; ++i) to[i] = static_cast<S>(from[i]);
  } else {
    for (; i < n; ++i) to[i * stride] = static_cast<S>(from[i]);
  }
}

template <class T>
void write(const T* from, void* to, DType dtype, int64_t stride, int64_t n) {
  with_float_storage(dtype, [=]<class S>(S*) { write_as(from, static_cast<S*>(to), stride, n); });
}

// Gives x the values that it would have after being stored as `dtype`.
template <class T>
void round(T* x, DType dtype, int64_t n) {
  with_float_storage(dtype, [=]<class S>(S*) {
    if constexpr (sizeof(S) < sizeof(T)) {
      constexpr int64_t kChunk = 256;
      S stored[kChunk];
      for (int64_t i = 0; i < n; i += kChunk) {
        const int64_t count = n - i < kChunk ? n - i : kChunk;
        write_as(x + i, stored, 1, count);
        read_as(stored, 1, x + i, count);
      }
    }
  });
}

// One square of `rows` x `cols` values whose columns are contiguous, as one vector for each row.
template <class T, class S>
SB_INLINE void load_square(const S* from, int64_t col_stride, int rows, int cols,
                           Vec<T> (&square)[kLanes<T>]) {
  if (rows == kLanes<T> && cols == kLanes<T>) {
    SB_UNROLL
    for (int j = 0; j < kLanes<T>; ++j) square[j] = load_as<T>(from + j * col_stride);
  } else {
    const auto column = [=](int j) {
      return j < cols ? load_as<T>(from + j * col_stride, 1, rows) : Vec<T>{};
    };
    SB_UNROLL
    for (int j = 0; j < kLanes<T>; ++j) square[j] = column(j);
  }
  transpose(square);
}

template <class T>
void read_columns(const T* from, const Matrix m, T* to, int64_t row_stride) {
  for (int64_t j = 0; j < m.cols; j += kLanes<T>) {
    for (int64_t i = 0; i < m.rows; i += kLanes<T>) {
      const int rows = lanes_left<T>(m.rows - i), cols = lanes_left<T>(m.cols - j);
      Vec<T> square[kLanes<T>];
      load_square<T>(from + j * m.col_stride + i, m.col_stride, rows, cols, square);
      const auto put = [&](int some_rows, auto at) SB_LAMBDA {
        SB_UNROLL
        for (int r = 0; r < kLanes<T>; ++r) {
          if (r >= some_rows) continue;
          prefetch(to + (i + r) * row_stride + j, 256 / sizeof(T));
          at.put(to + (i + r) * row_stride + j, square[r]);
        }
      };
      rows == kLanes<T>&& cols == kLanes<T> ? put(kLanes<T>, WholeVector{}) : put(rows, PartialVector{cols});
    }
  }
}

// Copies a floating matrix into rows `row_stride` apart, and writes nothing between them.
template <class T>
void read_matrix(const Matrix& from, T* to, int64_t row_stride) {
  const Matrix m = from;
  with_float_storage(m.dtype, [=]<class S>(S*) {
    const S* values = static_cast<const S*>(m.data);
    if constexpr (std::is_same_v<S, T>) {
      if (m.row_stride == 1 && m.col_stride != 1 && m.rows >= 4 && m.cols >= 4)
        return read_columns(values, m, to, row_stride);
      if (m.col_stride == 1 && m.cols <= 4 * kLanes<T>) {  // as a convolution's patches are
        return for_each_vector<T>(m.cols, [=](int64_t j, auto at) SB_LAMBDA {
          for (int64_t i = 0; i < m.rows; ++i)
            at.put(to + i * row_stride + j, at.get(values + i * m.row_stride + j));
        });
      }
    }
    for (int64_t i = 0; i < m.rows; ++i)
      read_as(values + i * m.row_stride, m.col_stride, to + i * row_stride, m.cols);
  });
}

template <class T, class S>
void pack_columns(const S* from, const Matrix m, T* to, int64_t width) {
  constexpr int kWidth = kLanes<T>;
  for (int64_t j = 0; j < m.cols; j += kWidth) {
    T* column = to + j / width * width * m.rows + j % width;
    for (int64_t i = 0; i < m.rows; i += kWidth) {
      const int rows = lanes_left<T>(m.rows - i);
      Vec<T> square[kWidth];
      load_square<T>(from + j * m.col_stride + i, m.col_stride, rows, lanes_left<T>(m.cols - j), square);
      SB_UNROLL
      for (int r = 0; r < kWidth; ++r) {
        if (r < rows) store(column + (i + r) * width, square[r]);
      }
    }
  }
}

template <class T, class S>
void pack_rows(const S* from, const Matrix m, T* to, int64_t width) {
  constexpr int kWidth = kLanes<T>;
  constexpr int64_t kBand = 8;  // rows read together, so that each panel is written in long runs
  for (int64_t band = 0; band < m.rows; band += kBand) {
    const int64_t end = m.rows - band < kBand ? m.rows : band + kBand;
    for (int64_t start = 0; start < m.cols; start += width) {
      const int64_t cols = m.cols - start < width ? m.cols - start : width;
      for (int64_t i = band; i < end; ++i) {
        const S* source = from + i * m.row_stride + start * m.col_stride;
        T* target = to + start * m.rows + i * width;
        int64_t j = 0;
        for (; m.col_stride == 1 && j + kWidth <= cols; j += kWidth) {
          prefetch(source + j, 2 * kBand * m.row_stride);
          store(target + j, load_as<T>(source + j));
        }
        for (; j < cols; j += kWidth) {
          store(target + j, load_as<T>(source + j * m.col_stride, m.col_stride, lanes_left<T>(cols - j)));
        }
      }
    }
  }
}

// Copies a floating matrix into row-major panels of `width` columns, a whole number of vectors.
// The last vector of each row is filled up with +0.
template <class T>
void pack(const Matrix& m, T* to, int64_t width) {
  with_float_storage(m.dtype, [&]<class S>(S*) {
    const S* from = static_cast<const S*>(m.data);
    if (m.row_stride == 1 && m.col_stride != 1 && m.rows > 1) {
      pack_columns(from, m, to, width);
    } else {
      pack_rows(from, m, to, width);
    }
  });
}

}  // namespace sb::SB_ISA
