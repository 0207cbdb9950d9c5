// The steps of math/cells.h, over the n hidden units of one row.
#pragma once

#include "cpu/kernels/elementwise.h"
#include "math/cells.h"

namespace sb::SB_ISA {

template <class T>
void lstm_cell(const T* from_x, const T* from_h, T* h, T* c, int64_t n, DType dtype, T* saved) {
  for_each_vector<T>(n, [=](int64_t i, auto at) SB_LAMBDA {
    lstm_memory(from_x + i, from_h + i, h + i, c + i, n, dtype, saved ? saved + i : nullptr, at);
  });
  // A second loop, so that the processor can overlap the long dependent chains of neighbouring vectors.
  for_each_vector<T>(n, [=](int64_t i, auto at) SB_LAMBDA {
    lstm_output(h + i, c + i, n, dtype, saved ? saved + i : nullptr, at);
  });
}

template <class T>
void gru_cell(const T* from_x, const T* from_h, T* h, int64_t n, DType dtype, T* saved) {
  for_each_vector<T>(n, [=](int64_t i, auto at) SB_LAMBDA {
    gru_step(from_x + i, from_h + i, h + i, n, dtype, saved ? saved + i : nullptr, at);
  });
}

template <class T>
void blending_gru_cell(const T* from_x, const T* from_h, T* h, int64_t n, DType dtype) {
  for_each_vector<T>(n, [=](int64_t i, auto at)
                            SB_LAMBDA { blending_gru_step(from_x + i, from_h + i, h + i, n, dtype, at); });
}

template <class T>
void lstm_cell_backward(const T* saved, const T* dh, T* dc, T* d_gates, int64_t n) {
  for_each_vector<T>(n, [=](int64_t i, auto at)
                            SB_LAMBDA { lstm_step_backward(saved + i, dh + i, dc + i, d_gates + i, n, at); });
}

template <class T>
void gru_cell_backward(const T* saved, T* dh, T* d_from_x, T* d_from_h, int64_t n) {
  for_each_vector<T>(n, [=](int64_t i, auto at) SB_LAMBDA {
    gru_step_backward(saved + i, dh + i, d_from_x + i, d_from_h + i, n, at);
  });
}

}  // namespace sb::SB_ISA
