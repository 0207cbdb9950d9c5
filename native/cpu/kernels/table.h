// The leaf loops of one instruction set, for one compute type T (float or double).
// Kernels neither allocate nor start threads, and they call no shared inline code: the linker could keep
// the copy that was compiled for a wider CPU.
#pragma once

#include <cstdint>

#include "cpu/kernels/types.h"

namespace sb {

// The random kernels may read and write up to the next multiple of this many Philox blocks.
constexpr int64_t kPhiloxGroup = 32;

template <class T>
struct Kernels {
  int lanes;
  int panel_width;  // columns in the widest register tile
  int thin_rows;    // most rows that multiply_thin takes

  // convert.h
  void (*read)(const void* from, DType dtype, int64_t stride, T* to, int64_t n);
  void (*read_matrix)(const Matrix& from, T* to, int64_t row_stride);
  void (*write)(const T* from, void* to, DType dtype, int64_t stride, int64_t n);
  void (*round)(T* x, DType dtype, int64_t n);
  void (*pack)(const Matrix& from, T* to, int64_t width);

  // elementwise.h; a step is 1, or 0 to repeat one value
  void (*unary[static_cast<int>(Unary::count)])(const T* x, T* y, int64_t n);
  void (*binary[static_cast<int>(Binary::count)])(const T* a, int a_step, const T* b, int b_step, T* y,
                                                  int64_t n);

  // condition.h
  void (*run_condition)(Condition op, const T* const* operands, const int* steps, T* y, int64_t n);

  // matmul.h
  void (*separate_chains)(const T* from, T* to, int64_t stride, int64_t n);
  void (*multiply)(const ProductBlock<T>& block);
  void (*multiply_thin)(const T* a, int64_t a_stride, int64_t rows, const Matrix& b, T* c, int64_t c_stride);

  // convolution.h
  void (*filter)(const T* x, const int64_t* offsets, const T* weights, int64_t taps, T* y, int64_t n);

  // indexed.h, sliding.h, dot.h, pooling.h
  void (*pack_indexed)(const Matrix& from, const int64_t* places, T* to);
  void (*multiply_indexed)(const IndexedProduct<T>& product);
  void (*multiply_lanewise)(const IndexedProduct<T>& product);
  void (*slide)(const SlidingLine<T>& line);
  void (*slide_square)(const SquareLine<T>& line);
  void (*dot_blocks)(const T* const* a, const T* const* b, int64_t n, T* chains, T* results);
  void (*window_maxima)(const T* x, int64_t stride, const WindowTap* taps, int64_t count, int64_t n, T* y,
                        int64_t* places, int64_t place_stride);

  // reduce.h
  double (*sum)(const T* x, int64_t n, Term term, double centre);
  void (*sum_rows)(const T* x, int64_t stride, int64_t rows, int64_t n, Term term, const double* centres,
                   int64_t centre_stride, double* sums);
  void (*add_terms)(const T* x, int64_t stride, int64_t rows, int64_t n, Term term, const double* centres,
                    double* sums);

  // softmax.h, norm.h, recurrent.h
  RowStatistics<T> (*softmax)(const T* x, T* y, int64_t n, Softmax kind);
  void (*softmax_columns)(const T* x, int64_t x_stride, T* y, int64_t y_stride, int64_t n, int64_t cols,
                          Softmax kind, T* held);
  void (*mask_scores)(T* scores, const uint8_t* keep, int64_t stride, int64_t n);
  RowStatistics<T> (*layer_norm)(const T* x, T* y, int64_t n, const T* weight, const T* bias, double eps);
  void (*standardise)(const T* const* operands, const int* steps, T* y, int64_t n);
  void (*lstm_cell)(const T* from_x, const T* from_h, T* h, T* c, int64_t n, DType dtype, T* saved);
  void (*gru_cell)(const T* from_x, const T* from_h, T* h, int64_t n, DType dtype, T* saved);
  void (*blending_gru_cell)(const T* from_x, const T* from_h, T* h, int64_t n, DType dtype);
  void (*lstm_cell_backward)(const T* saved, const T* dh, T* dc, T* d_gates, int64_t n);
  void (*gru_cell_backward)(const T* saved, T* dh, T* d_from_x, T* d_from_h, int64_t n);

  // adam.h
  void (*adam)(const AdamRates& rates, const T* grad, T* param, T* mean, T* square, int64_t n);

  // random.h
  void (*to_uniform)(const void* words, T* y, int64_t n);
  void (*to_normal)(const void* words, T* y, int64_t n);
  void (*to_first_normal)(const void* words, T* y, int64_t n);
};

struct KernelTable {
  Kernels<float> f32;
  Kernels<double> f64;
  void (*philox)(uint64_t key, const uint64_t* low, const uint64_t* high, void* out, int words, int64_t n);
};

}  // namespace sb
