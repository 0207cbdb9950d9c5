// The leaf loops of one instruction set, for one compute type T (float or double).
// Kernels neither allocate nor start threads, and they call no shared inline code: the linker could keep
// the copy that was compiled for a wider CPU.
#pragma once

#include <cstdint>

#include "kernels/types.h"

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

  // matmul.h
  void (*separate_chains)(const T* from, T* to, int64_t stride, int64_t n);
  void (*multiply)(const ProductBlock<T>& block);
  void (*multiply_thin)(const T* a, int64_t a_stride, int64_t rows, const Matrix& b, T* c, int64_t c_stride);

  // convolution.h
  void (*filter)(const T* x, const int64_t* offsets, const T* weights, int64_t taps, T* y, int64_t n);

  // reduce.h
  double (*sum)(const T* x, int64_t n, Term term, double centre);
  void (*add_terms)(const T* x, int64_t stride, int64_t rows, int64_t n, Term term, const double* centres,
                    double* sums);

  // softmax.h, norm.h, recurrent.h
  RowStatistics<T> (*softmax)(const T* x, T* y, int64_t n, Softmax kind);
  void (*mask_scores)(T* scores, const uint8_t* keep, int64_t stride, int64_t n);
  RowStatistics<T> (*layer_norm)(const T* x, T* y, int64_t n, const T* weight, const T* bias, double eps);
  RowStatistics<T> (*rms_norm)(const T* x, T* y, int64_t n, const T* weight, const T* bias, double eps);
  void (*standardise)(const T* const* operands, const int* steps, T* y, int64_t n);
  void (*lstm_cell)(const T* from_x, const T* from_h, T* h, T* c, int64_t n, DType dtype, T* saved);
  void (*gru_cell)(const T* from_x, const T* from_h, T* h, int64_t n, DType dtype, T* saved);
  void (*lstm_cell_backward)(const T* saved, const T* dh, T* dc, T* d_gates, int64_t n);
  void (*gru_cell_backward)(const T* saved, T* dh, T* d_from_x, T* d_from_h, int64_t n);

  // adam.h
  void (*adam)(const AdamRates& rates, const T* grad, T* param, T* mean, T* square, int64_t n);

  // random.h
  void (*to_uniform)(const void* words, T* y, int64_t n);
  void (*to_normal)(const void* words, T* y, int64_t n);
};

struct KernelTable {
  Kernels<float> f32;
  Kernels<double> f64;
  void (*philox)(uint64_t key, const uint64_t* low, const uint64_t* high, uint64_t* out, int64_t n);
};

}  // namespace sb
