// Compiled once for each instruction set.
#include "cpu/kernels/panels.h"

#include "cpu/kernels/convert.h"
#include "cpu/kernels/panel_tiles.h"
#include "simd/simd.h"

namespace sb::SB_ISA {
namespace {

template <class T>
SB_INLINE T* column_in(T* panels, int64_t col, int64_t stride) {
  return panels + col / kPanelCols<T> * stride + col % kPanelCols<T>;
}

template <class T, class S>
void turn_into_panels(const S* from, const Matrix b, const int64_t* places, T* to, int64_t stride) {
  for (int64_t j = 0; j < b.cols; j += kLanes<T>) {
    T* column = column_in(to, j, stride);
    for (int64_t i = 0; i < b.rows; i += kLanes<T>) {
      const int rows = lanes_left<T>(b.rows - i);
      Vec<T> square[kLanes<T>];
      load_square<T>(from + j * b.col_stride + i, b.col_stride, rows, lanes_left<T>(b.cols - j), square);
      SB_UNROLL
      for (int r = 0; r < kLanes<T>; ++r) {
        if (r < rows) store(column + places[i + r], square[r]);
      }
    }
  }
}

template <class T, class S>
void copy_into_panels(const S* from, const Matrix b, const int64_t* places, T* to, int64_t stride) {
  constexpr int64_t kRowsAhead = 8;
  for (int64_t i = 0; i < b.rows; ++i, from += b.row_stride) {
    int64_t j = 0;
    for (T* line = to + places[i]; b.col_stride == 1 && j + kPanelCols<T> <= b.cols; line += stride) {
      prefetch(from + j, kRowsAhead * b.row_stride);
      SB_UNROLL
      for (int v = 0; v < kPanelCols<T>; v += kLanes<T>) store(line + v, load_as<T>(from + j + v));
      j += kPanelCols<T>;
    }
    for (; j < b.cols; j += kLanes<T>) {
      store(column_in(to, j, stride) + places[i],
            load_as<T>(from + j * b.col_stride, b.col_stride, lanes_left<T>(b.cols - j)));
    }
  }
}

template <class T>
void pack_panels(const Matrix& b, const int64_t* places, T* to, int64_t stride) {
  with_float_storage(b.dtype, [&]<class S>(S*) {
    const bool turns = b.row_stride == 1 && b.col_stride != 1;
    (turns ? turn_into_panels<T, S> : copy_into_panels<T, S>)(static_cast<const S*>(b.data), b, places, to,
                                                              stride);
  });
  for (int64_t j = (b.cols + kLanes<T> - 1) / kLanes<T> * kLanes<T>; j % kPanelCols<T> != 0; j += kLanes<T>) {
    for (int64_t i = 0; i < b.rows; ++i) store(column_in(to, j, stride) + places[i], Vec<T>{});
  }
}

void pair(const float* high, const float* low, float* to, int64_t n, ExponentRange& range) {
  U32 below_least = ~U32{}, greatest{};  // a zero wraps around, and so is never the least
  for_each_vector<float>(n, [&](int64_t i, auto at) SB_LAMBDA {
    const U32 halves[] = {to_bits(at.get(high + i)), to_bits(at.get(low + i))};
    at.put(to + i, from_bits<F32>(halves[0] | halves[1] >> 16));
    for (const U32 half : halves) {
      below_least = min(below_least, (half << 1) - 1);
      greatest = max(greatest, half << 1);
    }
  });
  uint32_t lanes[2][kLanes<float>];
  __builtin_memcpy(lanes[0], &below_least, sizeof below_least);
  __builtin_memcpy(lanes[1], &greatest, sizeof greatest);
  for (int i = 0; i < kLanes<float>; ++i) {
    if (lanes[1][i] == 0) continue;
    range.lowest = min(range.lowest, static_cast<int>((lanes[0][i] + 1) >> 24));
    range.highest = max(range.highest, static_cast<int>(lanes[1][i] >> 24));
  }
}

#if !defined(SB_PAIR_DOTS)
bool has_pair_dots() { return false; }
#endif

}  // namespace

extern constexpr PanelKernels kPanelKernels{{multiply_panels<float>, pack_panels<float>},
                                            {multiply_panels<double>, pack_panels<double>},
                                            pair,
                                            has_pair_dots};

}  // namespace sb::SB_ISA
